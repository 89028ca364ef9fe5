#include "connect/listen_sockets.hpp"

#include <utility>

#include "net/unix_socket.hpp"

namespace verbline::detail {

ListenSockets::ListenSockets(const LocalInfo& local, const PortSettings& port_settings,
                             PortShare::Claims claims) {
  const Settings& settings = *local.settings;
  address_.worker_id = local.worker_id;
  address_.network_id = local.namespaces.network_id;
  if (port_settings.port != 0) {
    share_ = std::make_unique<PortShare>(local, port_settings.port, PortShare::Kind::worker,
                                         std::move(claims));
  }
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
      } else if (!port_) {
        open_tcp(local, port_settings);
      }
      address_.transports.insert(transport);
    } catch (const Error& error) {
      // The worker's transports never change, so a transient shortage must not remove one.
      if (error.code() == std::errc::too_many_files_open) {
        throw;
      }
      if (share_ != nullptr && slot.provider->socket_kind() == SocketKind::network) {
        throw in_context("the worker's port (`port` or VERBLINE_TCP_PORT)", error);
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

void ListenSockets::open_tcp(const LocalInfo& local, const PortSettings& port_settings) {
  address_.addresses = port_.emplace(local.settings, port_settings.port, share_.get()).addresses();
  for (const SocketAddress& each : port_settings.advertised) {
    address_.addresses.resize(1);
    address_.advertised.emplace_back(
        each.host(), each.port() != 0 ? each.port() : address_.addresses.front().port);
  }
}

std::vector<const Fd*> ListenSockets::refresh() {
  std::vector<const Fd*> added;
  if (!port_) {
    return added;
  }
  const std::size_t known = port_->sockets().size();
  port_->refresh();
  for (std::size_t index = known; index < port_->sockets().size(); ++index) {
    added.push_back(&port_->sockets()[index]);
  }
  if (address_.advertised.empty()) {
    address_.addresses = port_->addresses();
  }
  return added;
}

std::vector<std::pair<const Fd*, SocketKind>> ListenSockets::sockets() const {
  std::vector<std::pair<const Fd*, SocketKind>> all;
  if (local_socket_) {
    all.emplace_back(&local_socket_, SocketKind::local);
  }
  if (port_) {
    for (const Fd& socket : port_->sockets()) {
      all.emplace_back(&socket, SocketKind::network);
    }
  }
  return all;
}

void ListenSockets::serve_with(Acceptor& acceptor) const {
  for (const auto& [socket, kind] : sockets()) {
    acceptor.serve(*socket, kind);
  }
}

}  // namespace verbline::detail
