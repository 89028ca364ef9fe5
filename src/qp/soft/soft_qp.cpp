#include "qp/soft/soft_qp.hpp"

#include <algorithm>
#include <utility>

#include "qp/local_wqe.hpp"

namespace verbline::detail {

SoftQp::SoftQp(SoftDevice& device, std::uint32_t domain, const QueuePairOptions& options,
               const QpResources& resources)
    : Qp(device, device.allocate_qp_number(), options, resources,
         resources.shared_receives ? resources.shared_receives
                                   : Ref<RecvQueue>(make_ref<SoftRecvQueue>(
                                         device, SoftKeys(device.keys(), domain),
                                         options.receive_capacity, options.max_buffers, false))),
      keys_(device.keys(), domain) {}

const Secret& SoftQp::allow_connections(bool raw) {
  if (raw) {
    credentials_.raw_psn = psn();
  }
  soft_device().set_credentials(number(), credentials_);
  return credentials_.secret;
}

WcStatus SoftQp::run_local(const Wqe& wqe) {
  KeyTable& table = keys_.table();
  std::optional<std::string> failure;
  if (wqe.opcode == Opcode::bind_window) {
    failure =
        table.bind(keys_.domain(), windows_, wqe.remote.key,
                   wqe.length != 0 ? wqe.buffers().front() : LocalBuffer(0, 0, 0), wqe.access);
  } else if (wqe.opcode != Opcode::local_invalidate || change_of(wqe) != nullptr) {
    return run_offload(*this, wqe);
  } else if (!table.invalidate(windows_, wqe.remote.key)) {
    failure = fmt::format("the key {:#x} is no type 2 window that this queue pair has bound",
                          wqe.remote.key);
  }
  return failure ? WcStatus{Status::window_bind_error, *std::move(failure)} : WcStatus();
}

bool SoftQp::invalidate_for_peer(std::uint32_t key) noexcept {
  const std::shared_ptr<MkeyState> mkey = keys_.find_mkey(key);
  if (mkey == nullptr) {
    return keys_.table().invalidate(windows_, key);
  }
  if (mkey->options().remote_invalidate) {
    mkey->invalidate();
  }
  return mkey->options().remote_invalidate;
}

void SoftQp::on_request_refused(Status status, Wqe::Owner receive, Status receive_status,
                                std::string_view why) {
  if (receive != nullptr) {
    fail_receive(std::move(receive), receive_status, why);
  } else {
    if (status == Status::remote_invalid_request && acts_as_card()) {
      device().report(invalid_request_event, number());
    }
    enter_error(fmt::format("it refused the peer's request with {}{}{}", to_string(status),
                            why.empty() ? "" : ": ", why));
  }
}

void SoftQp::flush_receive_of(Responder& responder) {
  if (Wqe::Owner receive = responder.abandon()) {
    complete_receive(std::move(receive), {.status = Status::flushed, .opcode = Opcode::receive},
                     false);
  }
}

void SoftQp::close_responder(Responder& responder) noexcept {
  responder.drop();
  responder.reverse_link() = {};
  if (Wqe::Owner receive = responder.abandon()) {
    receives().put_back(std::move(receive));
  }
  const auto position = std::ranges::find(responders_, &responder, &Ref<Responder>::get);
  loop().release_later(Ref<Counted>(std::move(*position)));
  responders_.erase(position);
}

void SoftQp::close_responders() noexcept {
  while (!responders_.empty()) {
    close_responder(*responders_.back());
  }
}

void SoftQp::on_worker_stopped() noexcept {
  Qp::on_worker_stopped();
  close_responders();
  credentials_ = {.secret = random_value<Secret>(), .raw_psn = std::nullopt};
}

void SoftQp::on_destroyed() noexcept {
  close_responders();
  windows_.for_each([](KeyEntry& window) { window.unbind(); });
}

}  // namespace verbline::detail
