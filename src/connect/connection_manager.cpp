#include "connect/connection_manager.hpp"

#include <utility>
#include <verbline/combinators.hpp>

#include "connect/client_handshake.hpp"
#include "transport/fault/faulty_link.hpp"

namespace verbline::detail {

Digest raw_key(std::uint32_t number, std::uint32_t psn) {
  const auto identity = soft::identity(number, psn);
  return sha256(bytes_of(identity));
}

ConnectionManager::ConnectionManager(LocalInfo local_info, WorkerTables& tables, SoftDevice* device,
                                     const WorkerOptions& options, OnArrival on_arrival)
    : local_info_(std::move(local_info)),
      tables_(&tables),
      device_(device),
      loop_(&tables.loop()),
      on_arrival_(std::move(on_arrival)),
      faults_(options.faults),
      wants_progress_thread_(options.agent),
      calls_(*loop_) {
  if (device_ != nullptr) {
    device_->connect_to_target = [this](RequesterState& sender, std::stop_token wanted,
                                        const Descriptor& target) {
      call_for(sender, std::move(wanted), [target](Loop& loop, const LocalInfo& own) {
        return connect_to(loop, own, target, {});
      });
    };
  }
}

ConnectionManager::~ConnectionManager() {
  if (progress_thread_) {
    progress_thread_->stop();
  }
  loop_->take_callbacks();
  if (device_ != nullptr) {
    device_->connect_to_target = nullptr;
  }
}

DescriptorData ConnectionManager::address() {
  if (!listen_sockets_) {
    listen_sockets_.emplace(local_info_);
    start_acceptor(acceptor_, *loop_);
  }
  return {
      .kind = Descriptor::Kind::worker, .worker = listen_sockets_->address(), .secret = secret_};
}

DescriptorData ConnectionManager::served_address() {
  DescriptorData data = address();
  if (wants_progress_thread_ && !progress_thread_) {
    start_progress_thread();
  }
  return data;
}

void ConnectionManager::start_acceptor(std::optional<Acceptor>& acceptor, Loop& loop) {
  listen_sockets_->serve_through(acceptor.emplace(
      loop, local_info_, [this](const Hello& hello) { return policy_for(hello); },
      [this, &loop](std::unique_ptr<ServerHandshake> caller) {
        return on_authenticated(loop, std::move(caller));
      }));
}

void ConnectionManager::start_progress_thread() {
  try {
    start_acceptor(progress_acceptor_, progress_thread_.emplace(*loop_).loop());
    progress_thread_->start();
    acceptor_->stop_taking();
  } catch (const Error& error) {
    progress_acceptor_.reset();
    progress_thread_.reset();
    loop_->log().write(LogLevel::warning,
                       "the worker has no agent, so peers have to wait for its progress: {}",
                       error.what());
  }
}

AuthPolicy ConnectionManager::policy_for(const Hello& hello) const {
  if (is_for_listener(hello.credential)) {
    throw make_error(Errc::unreachable, "that port is no listener's; it takes descriptors alone");
  }
  // Raw parameters have no room for the worker's id.
  if (hello.worker_id != local_info_.worker_id && hello.credential != Credential::raw_queue_pair) {
    throw make_error(Errc::unreachable, "the worker is gone, and another has its port");
  }
  if (hello.credential == Credential::worker) {
    return {.key = sha256(secret_)};
  }
  if (hello.credential != Credential::grant) {
    return policy_for_queue_pair(hello);
  }
  const std::optional<GrantPass> pass = tables_->pass_for(hello.object_id);
  if (!pass) {
    throw make_error(Errc::access_denied, "the grant is revoked");
  }
  return {.key = sha256(pass->secret), .may_send = pass->allow_messages};
}

AuthPolicy ConnectionManager::policy_for_queue_pair(const Hello& hello) const {
  const std::optional<QpCredentials> pass =
      device_ != nullptr ? device_->credentials_for(hello.object_id) : std::nullopt;
  if (hello.credential == Credential::queue_pair) {
    if (!pass) {
      throw make_error(Errc::unreachable, "the queue pair is gone");
    }
    return {.key = sha256(pass->secret)};
  }
  // A wrong number is refused as a wrong PSN is, so the two cannot be guessed one by one.
  return {.key = pass && pass->raw_psn
                     ? raw_key(static_cast<std::uint32_t>(hello.object_id), *pass->raw_psn)
                     : random_value<Digest>()};
}

Task<> ConnectionManager::on_authenticated(Loop& loop, std::unique_ptr<ServerHandshake> server) {
  HandshakeResult admitted = co_await server->admit();
  const auto established = std::make_shared<HandshakeResult>(std::move(admitted));
  const Hello& hello = server->hello();
  if (hello.credential == Credential::worker || hello.credential == Credential::grant) {
    hand_over(loop, [this, established] { on_arrival_(std::move(*established)); });
    co_return;
  }
  hand_over(loop, [this, established, number = static_cast<std::uint32_t>(hello.object_id)] {
    if (auto* queue = static_cast<SoftQp*>(device_->find(number))) {
      inject_faults(established->established_link);
      queue->attach_responder(std::move(established->established_link));
    }
  });
}

void ConnectionManager::call_for(RequesterState& sender, std::stop_token wanted,
                                 Connect connect_to) {
  if (!progress_thread_) {
    calls_.spawn(call(*loop_, &sender, std::move(wanted), std::move(connect_to)));
    return;
  }
  progress_thread_->spawn(
      [this, &sender, wanted = std::move(wanted), connect_to = std::move(connect_to)] {
        return call(progress_thread_->loop(), &sender, wanted, connect_to);
      });
}

Task<> ConnectionManager::call(Loop& loop, RequesterState* sender, std::stop_token wanted,
                               Connect connect_to) {
  Task<HandshakeResult> attempt = connect_to(loop, local_info_);
  Result<HandshakeResult> ended = co_await as_result(until_stopped(wanted, std::move(attempt)));
  const auto result = std::make_shared<Result<HandshakeResult>>(std::move(ended));
  hand_over(loop, [this, sender, wanted, result] {
    // The sender stops the token, under the worker lock, before it goes.
    if (wanted.stop_requested()) {
      return;
    }
    if (*result) {
      inject_faults(result->value().established_link);
      sender->attach_requester(std::move(result->value().established_link));
    } else {
      sender->lose_requester(result->error());
    }
  });
}

void ConnectionManager::hand_over(const Loop& from, std::function<void()> callback) {
  if (&from == loop_) {
    const WorkerGuard locked(*loop_);
    callback();
  } else {
    loop_->post_locked(std::move(callback));
  }
}

void ConnectionManager::inject_faults(EstablishedLink& established_link) {
  if (faults_.delay_chance > 0 || faults_.disconnect_chance > 0) {
    established_link.link =
        std::make_unique<FaultyLink>(std::move(established_link.link), faults_, faulty_links_++);
    established_link.reason += "; a fault plan is in force, so everything goes in frames";
  }
}

}  // namespace verbline::detail
