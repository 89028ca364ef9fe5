#include "connect/connection_manager.hpp"

#include <utility>
#include <verbline/combinators.hpp>

namespace verbline::detail {

ConnectionManager::ConnectionManager(Loop& loop, LocalInfo local, const WorkerOptions& options,
                                     PortSettings port_settings, Handler& handler)
    : local_(std::move(local)),
      port_settings_(std::move(port_settings)),
      loop_(&loop),
      handler_(&handler),
      faults_(options.faults),
      wants_progress_thread_(options.agent),
      connects_(loop) {}

ConnectionManager::~ConnectionManager() {
  if (progress_thread_) {
    progress_thread_->stop();
  }
  // Discard the callbacks that have not run, because they refer to this object.
  loop_->take_callbacks();
}

DescriptorData ConnectionManager::address() {
  if (!listen_sockets_) {
    listen_sockets_.emplace(local_, port_settings_, [this](const ServerHandshake& client) {
      return is_for_this_worker(client.identity());
    });
    make_acceptor(acceptor_, *loop_);
    listen_sockets_->serve_with(*acceptor_);
  }
  for (const Fd* socket : listen_sockets_->refresh()) {
    serve(*socket, SocketKind::network);
  }
  return {
      .kind = Descriptor::Kind::worker, .worker = listen_sockets_->address(), .secret = secret_};
}

DescriptorData ConnectionManager::served_address() {
  DescriptorData data = address();
  start_progress_thread();
  if (progress_thread_ && !are_handshakes_on_progress_thread_) {
    progress_thread_->check_often();
    move_handshakes_to_progress_thread();
  }
  return data;
}

void ConnectionManager::keep_reading(const Link& link) {
  // Where threads are forbidden, one warning is enough for any number of peers.
  if (link.traits().loses_unread && !has_progress_thread_failed_) {
    start_progress_thread();
  }
}

void ConnectionManager::make_acceptor(std::optional<Acceptor>& acceptor, Loop& loop) {
  Acceptor::Handlers handlers{
      .policy_for = [this](const ServerHandshake& client) { return policy_for(client.identity()); },
      .on_authenticated =
          [this, &loop](std::unique_ptr<ServerHandshake> handshake) {
            return accept(loop, std::move(handshake));
          }};
  acceptor.emplace(loop, local_, std::move(handlers), listen_sockets_->share());
}

void ConnectionManager::serve(const Fd& socket, SocketKind kind) {
  if (!are_handshakes_on_progress_thread_) {
    acceptor_->serve(socket, kind);
    return;
  }
  progress_thread_->loop().mailbox().post(
      [this, &socket, kind] { progress_acceptor_->serve(socket, kind); });
}

void ConnectionManager::start_progress_thread() {
  if (!wants_progress_thread_ || progress_thread_) {
    return;
  }
  try {
    progress_thread_.emplace(*loop_).start();
  } catch (const Error& error) {
    progress_thread_.reset();
    has_progress_thread_failed_ = true;
    loop_->log().write(LogLevel::warning,
                       "the worker has no agent, so peers have to wait for its progress: {}",
                       error.what());
  }
}

void ConnectionManager::move_handshakes_to_progress_thread() {
  are_handshakes_on_progress_thread_ = true;
  acceptor_->stop_accepting();
  Loop& loop = progress_thread_->loop();
  loop.mailbox().post([this, &loop] { make_acceptor(progress_acceptor_, loop); });
  for (const auto& [socket, kind] : listen_sockets_->sockets()) {
    serve(*socket, kind);
  }
}

bool ConnectionManager::is_for_this_worker(const Identity& identity) const {
  // A queue pair's raw parameters have no room for the worker's id.
  if (identity.credential != Credential::raw_queue_pair) {
    return identity.worker_id == local_.worker_id;
  }
  try {
    static_cast<void>(handler_->policy_for(identity));
    return true;
  } catch (const Error&) {
    return false;
  }
}

AuthPolicy ConnectionManager::policy_for(const Identity& identity) const {
  if (identity.credential == Credential::listener) {
    throw make_error(Errc::unreachable, "that port is no listener's; it takes descriptors alone");
  }
  if (identity.credential == Credential::device) {
    throw make_error(Errc::unreachable, "that port is a worker's, and not one of `verbline run`");
  }
  if (identity.credential != Credential::raw_queue_pair && !is_for_this_worker(identity)) {
    throw make_error(Errc::unreachable, "the worker is gone, and another has its port");
  }
  if (identity.credential == Credential::worker) {
    return {.key = psk_of(secret_)};
  }
  return handler_->policy_for(identity);
}

Task<> ConnectionManager::accept(Loop& loop, std::unique_ptr<ServerHandshake> handshake) {
  HandshakeResult accepted = co_await handshake->accept(local_);
  const auto result = std::make_shared<HandshakeResult>(std::move(accepted));
  run_locked(loop, [this, result, identity = handshake->identity()] {
    inject_faults(result->link);
    handler_->on_accepted(identity, std::move(*result));
  });
}

void ConnectionManager::connect_in_background(std::stop_token stop, Connect connect,
                                              OnConnected on_connected) {
  if (!are_handshakes_on_progress_thread_) {
    connects_.spawn(
        run_connect(*loop_, std::move(stop), std::move(connect), std::move(on_connected)));
    return;
  }
  progress_thread_->spawn([this, stop = std::move(stop), connect = std::move(connect),
                           on_connected = std::move(on_connected)] {
    return run_connect(progress_thread_->loop(), stop, connect, on_connected);
  });
}

Task<> ConnectionManager::run_connect(Loop& loop, std::stop_token stop, Connect connect,
                                      OnConnected on_connected) {
  Task<HandshakeResult> attempt = connect(local_);
  Result<HandshakeResult> outcome = co_await as_result(until_stopped(stop, std::move(attempt)));
  const auto result = std::make_shared<Result<HandshakeResult>>(std::move(outcome));
  run_locked(loop, [this, stop, result, on_connected = std::move(on_connected)] {
    if (stop.stop_requested()) {
      return;
    }
    if (*result) {
      inject_faults(result->value().link);
    }
    on_connected(*result);
  });
}

void ConnectionManager::run_locked(const Loop& from, std::function<void()> callback) {
  if (&from == loop_) {
    const WorkerGuard locked(*loop_);
    callback();
  } else {
    loop_->post_locked(std::move(callback));
  }
}

}  // namespace verbline::detail
