#include "connect/listen_sockets.hpp"

#include <algorithm>
#include <optional>

#include "descriptor/transport_bits.hpp"
#include "net/tcp_socket.hpp"
#include "net/unix_socket.hpp"

namespace verbline::detail {
namespace {

using Family = IpAddress::Family;

/// The addresses at which other hosts may find this one, as many as a descriptor has room for.
std::vector<IpAddress> outward_addresses(const Settings& settings) {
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

ListenSockets::ListenSockets(const LocalInfo& local_info) {
  const Settings& settings = *local_info.settings;
  address_.worker_id = local_info.worker_id;
  address_.network_id = local_info.place.network_id;
  std::optional<Error> failure;
  // The handshake of verbs goes over TCP, so the two share their ports.
  for (const Transport transport : all_transports) {
    if (!settings.transports.contains(transport)) {
      continue;
    }
    try {
      if (transport == Transport::shm) {
        unix_ = listen_unix(local_info.worker_id, Files::refused);
      } else if (tcp_.empty()) {
        settings.interfaces.empty() ? open_everywhere(settings) : open_on_each(settings);
      }
      address_.transports.insert(transport);
    } catch (const Error& error) {
      // The address is for good, so a passing shortage must not narrow it.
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
  return local_address(tcp_.emplace_back(detail::listen_tcp(address)));
}

void ListenSockets::open_everywhere(const Settings& settings) {
  IpAddress bound;
  try {
    bound = open_tcp(IpAddress::wildcard(Family::v6));
  } catch (const Error&) {
    bound = open_tcp(IpAddress::wildcard(Family::v4));
  }
  address_.addresses = {IpAddress::loopback(Family::v4)};
  for (const IpAddress& address : outward_addresses(settings)) {
    if (address.family == Family::v4 || bound.family == Family::v6) {
      address_.addresses.push_back(address);
    }
  }
  for (IpAddress& address : address_.addresses) {
    address.port = bound.port;
  }
}

void ListenSockets::open_on_each(const Settings& settings) {
  address_.addresses = {open_tcp(IpAddress::loopback(Family::v4))};
  for (const IpAddress& address : outward_addresses(settings)) {
    try {
      address_.addresses.push_back(open_tcp(address));
    } catch (const Error& error) {
      settings.logger.write(LogLevel::warning, "an address is left out: {}", error.what());
    }
  }
}

void ListenSockets::serve_through(Acceptor& acceptor) const {
  if (unix_) {
    acceptor.serve(unix_, Transport::shm);
  }
  for (const Fd& socket : tcp_) {
    acceptor.serve(socket, Transport::tcp);
  }
}

}  // namespace verbline::detail
