#include "engine/soft_queue.hpp"

#include <algorithm>
#include <utility>

#include "queues/local_work.hpp"

namespace verbline::detail {

SoftQueue::SoftQueue(SoftDevice& device, std::uint32_t domain, const QueuePairOptions& options,
                     const Attachments& attachments)
    : Queue(device, device.free_queue_number(), options, attachments,
            attachments.shared_receives
                ? attachments.shared_receives
                : Ref<Receives>(make_ref<LinkedReceives>(device, SoftKeys(device.keys(), domain),
                                                         options.receive_capacity,
                                                         options.max_buffers, false))),
      keys_(device.keys(), domain) {}

const Secret& SoftQueue::open(bool raw) {
  if (raw) {
    pass_.raw_psn = psn();
  }
  soft_device().set_pass(number(), pass_);
  return pass_.secret;
}

Ending SoftQueue::run_local(const Work& work) {
  KeyTable& table = keys_.table();
  bool done = false;
  if (work.opcode == Opcode::bind_window) {
    done = work.length != 0 && table.bind(keys_.domain(), windows_, work.remote.key,
                                          work.buffers().front(), work.access);
  } else if (work.opcode == Opcode::local_invalidate && change_of(work) == nullptr) {
    done = table.invalidate(windows_, work.remote.key);
  } else {
    return run_offload(*this, work);
  }
  return {.status = done ? Status::success : Status::window_bind_error};
}

bool SoftQueue::invalidate_for_peer(std::uint32_t key) noexcept {
  const std::shared_ptr<MkeyState> mkey = keys_.find_mkey(key);
  if (mkey == nullptr) {
    return keys_.table().invalidate(windows_, key);
  }
  if (mkey->options().remote_invalidate) {
    mkey->invalidate();
  }
  return mkey->options().remote_invalidate;
}

void SoftQueue::on_refused(Status status, Work::Owner receive, Status receive_status,
                           std::string_view why) {
  if (receive != nullptr) {
    fail_receive(std::move(receive), receive_status, why);
  } else {
    enter_error(fmt::format("it refused the peer's request with {}{}{}", to_string(status),
                            why.empty() ? "" : ": ", why));
  }
}

void SoftQueue::flush_receive_of(Responder& responder) {
  if (Work::Owner receive = responder.abandon()) {
    complete_receive(std::move(receive), {.status = Status::flushed, .opcode = Opcode::receive},
                     false);
  }
}

void SoftQueue::drop_responder(Responder& responder) noexcept {
  responder.drop();
  if (Work::Owner receive = responder.abandon()) {
    receives().put_back(std::move(receive));
  }
  const auto place = std::ranges::find(responders_, &responder, &Ref<Responder>::get);
  loop().release_later(Ref<Counted>(std::move(*place)));
  responders_.erase(place);
}

void SoftQueue::drop_responders() noexcept {
  while (!responders_.empty()) {
    drop_responder(*responders_.back());
  }
}

void SoftQueue::on_worker_stopped() noexcept {
  Queue::on_worker_stopped();
  drop_responders();
  pass_ = {.secret = random_value<Secret>(), .raw_psn = std::nullopt};
}

void SoftQueue::on_destroyed() noexcept {
  drop_responders();
  windows_.for_each([](KeyEntry& window) { window.unbind(); });
}

}  // namespace verbline::detail
