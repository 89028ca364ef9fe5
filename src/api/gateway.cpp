#include "api/gateway.hpp"

#include <utility>
#include <verbline/combinators.hpp>

#include "api/dial.hpp"
#include "transport/faulty_link.hpp"

namespace verbline::detail {

Digest raw_key(std::uint32_t number, std::uint32_t psn) {
  const auto identity = engine::identity(number, psn);
  return sha256(bytes_of(identity));
}

Gateway::Gateway(Party party, Hub& hub, SoftDevice* device, const WorkerOptions& options,
                 OnArrival on_arrival)
    : party_(std::move(party)),
      hub_(&hub),
      device_(device),
      loop_(&hub.loop()),
      on_arrival_(std::move(on_arrival)),
      faults_(options.faults),
      wants_agent_(options.agent),
      calls_(*loop_) {
  if (device_ != nullptr) {
    device_->call = [this](Sender& sender, std::stop_token wanted, const Descriptor& target) {
      call_for(sender, std::move(wanted),
               [target](Loop& loop, const Party& own) { return dial(loop, own, target, {}); });
    };
  }
}

Gateway::~Gateway() {
  if (agent_) {
    agent_->stop();
  }
  loop_->take_chores();
  if (device_ != nullptr) {
    device_->call = nullptr;
  }
}

DescriptorData Gateway::address() {
  if (!ports_) {
    ports_.emplace(party_);
    open_door(door_, *loop_);
  }
  return {.kind = Descriptor::Kind::worker, .worker = ports_->address(), .secret = secret_};
}

DescriptorData Gateway::served_address() {
  DescriptorData data = address();
  if (wants_agent_ && !agent_) {
    start_agent();
  }
  return data;
}

void Gateway::open_door(std::optional<Door>& door, Loop& loop) {
  ports_->serve_through(door.emplace(
      loop, party_, [this](const Hello& hello) { return terms_for(hello); },
      [this, &loop](std::unique_ptr<Applicant> caller) {
        return welcome(loop, std::move(caller));
      }));
}

void Gateway::start_agent() {
  try {
    open_door(agents_door_, agent_.emplace(*loop_).loop());
    agent_->start();
    door_->stop_taking();
  } catch (const Error& error) {
    agents_door_.reset();
    agent_.reset();
    loop_->log().write(LogLevel::warning,
                       "the worker has no agent, so peers have to wait for its progress: {}",
                       error.what());
  }
}

Terms Gateway::terms_for(const Hello& hello) const {
  if (is_for_listener(hello.credential)) {
    throw make_error(Errc::unreachable, "that port is no listener's; it takes descriptors alone");
  }
  // Raw parameters have no room for the worker's id.
  if (hello.worker_id != party_.worker_id && hello.credential != Credential::raw_queue_pair) {
    throw make_error(Errc::unreachable, "the worker is gone, and another has its port");
  }
  if (hello.credential == Credential::worker) {
    return {.key = sha256(secret_)};
  }
  if (hello.credential != Credential::grant) {
    return terms_for_queue_pair(hello);
  }
  const std::optional<GrantPass> pass = hub_->pass_for(hello.object_id);
  if (!pass) {
    throw make_error(Errc::access_denied, "the grant is revoked");
  }
  return {.key = sha256(pass->secret), .may_send = pass->allow_messages};
}

Terms Gateway::terms_for_queue_pair(const Hello& hello) const {
  const std::optional<QueuePass> pass =
      device_ != nullptr ? device_->pass_for(hello.object_id) : std::nullopt;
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

Task<> Gateway::welcome(Loop& loop, std::unique_ptr<Applicant> applicant) {
  Agreement admitted = co_await applicant->admit();
  const auto agreement = std::make_shared<Agreement>(std::move(admitted));
  const Hello& hello = applicant->hello();
  if (hello.credential == Credential::worker || hello.credential == Credential::grant) {
    hand_over(loop, [this, agreement] { on_arrival_(std::move(*agreement)); });
    co_return;
  }
  hand_over(loop, [this, agreement, number = static_cast<std::uint32_t>(hello.object_id)] {
    if (auto* queue = static_cast<SoftQueue*>(device_->find(number))) {
      disturb(agreement->wire);
      queue->attach_responder(std::move(agreement->wire));
    }
  });
}

void Gateway::call_for(Sender& sender, std::stop_token wanted, Dial dial) {
  if (!agent_) {
    calls_.spawn(call(*loop_, &sender, std::move(wanted), std::move(dial)));
    return;
  }
  agent_->spawn([this, &sender, wanted = std::move(wanted), dial = std::move(dial)] {
    return call(agent_->loop(), &sender, wanted, dial);
  });
}

Task<> Gateway::call(Loop& loop, Sender* sender, std::stop_token wanted, Dial dial) {
  Task<Agreement> attempt = dial(loop, party_);
  Result<Agreement> ended = co_await as_result(until_stopped(wanted, std::move(attempt)));
  const auto result = std::make_shared<Result<Agreement>>(std::move(ended));
  hand_over(loop, [this, sender, wanted, result] {
    // The sender stops the token, under the baton, before it goes.
    if (wanted.stop_requested()) {
      return;
    }
    if (*result) {
      disturb(result->value().wire);
      sender->attach_requester(std::move(result->value().wire));
    } else {
      sender->lose_requester(result->error());
    }
  });
}

void Gateway::hand_over(const Loop& from, std::function<void()> chore) {
  if (&from == loop_) {
    const Entry entry(*loop_);
    chore();
  } else {
    loop_->hand_in(std::move(chore));
  }
}

void Gateway::disturb(Wire& wire) {
  if (faults_.delay_chance > 0 || faults_.disconnect_chance > 0) {
    wire.link = std::make_unique<FaultyLink>(std::move(wire.link), faults_, disturbed_++);
    wire.reason += "; a fault plan is in force, so everything goes in frames";
  }
}

}  // namespace verbline::detail
