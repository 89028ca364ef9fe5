#include "connect/listen_sockets.hpp"

#include <algorithm>
#include <optional>

#include "net/tcp_socket.hpp"
#include "net/unix_socket.hpp"

namespace verbline::detail {
namespace {

using Family = IpAddress::Family;

/// The addresses at which other hosts may reach this host, as many as a descriptor has room for.
std::vector<IpAddress> external_addresses(const Settings& settings) {
  std::vector<IpAddress> addresses;
  for (const Interface& interface : settings.usable_interfaces()) {
    std::ranges::copy_if(
        interface.addresses, std::back_inserter(addresses),
        [](const IpAddress& each) { return !each.is_loopback() && !each.is_link_local(); });
  }
  addresses.resize(std::min(addresses.size(), WorkerAddress::max_addresses - 1));
  return addresses;
}

}  // namespace

ListenSockets::ListenSockets(const LocalInfo& local) {
  const Settings& settings = *local.settings;
  address_.worker_id = local.worker_id;
  address_.network_id = local.namespaces.network_id;
  std::optional<Error> failure;
  // The transports that need the same kind of socket share the listening sockets.
  for (const ProviderSlot& slot : settings.providers) {
    const Transport transport = slot.id;
    if (!settings.transports.contains(transport)) {
      continue;
    }
    try {
      if (slot.provider->socket_kind() == SocketKind::local) {
        if (!local_socket_) {
          local_socket_ = listen_unix(local.worker_id, Files::refused);
        }
      } else if (network_sockets_.empty()) {
        settings.interfaces.empty() ? listen_on_wildcard(settings)
                                    : listen_on_each_address(settings);
      }
      address_.transports.insert(transport);
    } catch (const Error& error) {
      // The worker's address never changes, so a transient shortage must not remove a transport.
      if (error.code() == std::errc::too_many_files_open) {
        throw;
      }
      settings.logger.write(LogLevel::warning, "this worker cannot be reached over {}: {}",
                            to_string(transport), error.what());
      failure = error;
    }
  }
  if (failure && address_.transports.empty()) {
    throw Error(*failure);
  }
}

IpAddress ListenSockets::open_tcp(const IpAddress& address) {
  return local_address(network_sockets_.emplace_back(detail::listen_tcp(address)));
}

void ListenSockets::listen_on_wildcard(const Settings& settings) {
  IpAddress bound;
  try {
    bound = open_tcp(IpAddress::wildcard(Family::v6));
  } catch (const Error&) {
    bound = open_tcp(IpAddress::wildcard(Family::v4));
  }
  address_.addresses = {IpAddress::loopback(Family::v4)};
  for (const IpAddress& address : external_addresses(settings)) {
    if (address.family == Family::v4 || bound.family == Family::v6) {
      address_.addresses.push_back(address);
    }
  }
  for (IpAddress& address : address_.addresses) {
    address.port = bound.port;
  }
}

void ListenSockets::listen_on_each_address(const Settings& settings) {
  address_.addresses = {open_tcp(IpAddress::loopback(Family::v4))};
  for (const IpAddress& address : external_addresses(settings)) {
    try {
      address_.addresses.push_back(open_tcp(address));
    } catch (const Error& error) {
      settings.logger.write(LogLevel::warning, "an address is left out: {}", error.what());
    }
  }
}

void ListenSockets::serve_with(Acceptor& acceptor) const {
  if (local_socket_) {
    acceptor.serve(local_socket_, SocketKind::local);
  }
  for (const Fd& socket : network_sockets_) {
    acceptor.serve(socket, SocketKind::network);
  }
}

}  // namespace verbline::detail
