#include <utility>

#include "qp/hw/hw_qp.hpp"
#include "qp/hw/mlx5_mkey.hpp"
#include "qp/local_wqe.hpp"
#include "util/errors.hpp"

// Which offloads go to the card, and how the processor does the others in step with it.

namespace verbline::detail::hw {

void HwQp::validate(const Wqe& wqe) const {
  if (wqe.details->target && mlx5_ != nullptr) {
    mlx5_->prepare_for(*wqe.details->target);
  }
  const MkeyChange* change = change_of(wqe);
  if (change == nullptr || keys_->is_emulated(wqe.remote.key)) {
    return;
  }
  if (dc()) {
    throw Error(Errc::unsupported,
                "a card's DC initiator cannot configure or invalidate an mkey; use a queue pair");
  }
  prepare_device_for(keys_, change->settings());
}

bool HwQp::passes_through(const Wqe& wqe) const noexcept {
  return mlx5_ != nullptr && wqe.details != nullptr && !wqe.details->wqe.empty() &&
         !Staged::is_needed(*keys_, wqe);
}

bool HwQp::is_for_processor(const Wqe& wqe) const noexcept {
  if (const MkeyChange* change = change_of(wqe)) {
    // Any configuration would revive on the card what it remembers from before an invalidation. And
    // the number of an mkey that is gone may be another's.
    return keys_->mlx5_mkey(wqe.remote.key) == nullptr || !change->affects_usable_mkey() ||
           keys_->find_mkey(wqe.remote.key).get() != &change->mkey();
  }
  if (wqe.opcode == Opcode::copy) {
    // The driver puts every copy on stream 0.
    return wqe.length > card().port().offloads.max_copy || wqe.stream != 0 ||
           Staged::is_needed(*keys_, wqe) || keys_->is_emulated(wqe.remote.key);
  }
  return wqe.opcode == no_operation && !passes_through(wqe);
}

bool HwQp::needs_earlier_change(const Wqe& wqe) {
  const MkeyChange* own = change_of(wqe);
  bool needs = false;
  if (own != nullptr || Staged::is_needed(*keys_, wqe)) {
    sends().in_flight().for_each([&](const Wqe& earlier) {
      const MkeyChange* other = change_of(earlier);
      needs |= other != nullptr && (own == nullptr || &other->mkey() == &own->mkey());
    });
  }
  return needs;
}

bool HwQp::waits_here(const Wqe& wqe, std::uint64_t number) {
  if (mlx5_ != nullptr && needs_earlier_change(wqe)) [[unlikely]] {
    return true;
  }
  if (!wqe.options.fence) [[likely]] {
    return false;
  }
  return oldest_ < fence_until_ || (must_drain() && (oldest_ != number || stops_before(wqe)));
}

bool HwQp::run_on_processor(const Wqe& wqe) {
  if (oldest_ != next_ || stops_before(wqe)) {
    return false;
  }
  if (streams_in_error_.contains(wqe.stream)) {
    const std::string why = fmt::format("stream {} is in error", wqe.stream);
    complete_send(sends().take_oldest(), Status::flushed, why);
    return true;
  }
  const WcStatus ending = run_offload(*this, wqe);
  ending.status == Status::success ? complete_send(sends().take_oldest(), ending.status)
                                   : fail_oldest(ending.status, ending.why);
  return true;
}

WcStatus HwQp::stage_mkeys(Wqe& wqe) {
  try {
    Staged& staged = Staged::attach(keys_, wqe);
    if (!carries_data(wqe.opcode)) {
      return {};
    }
    const MkeyStatus mkey_status = staged.transfer(wqe, TransformDirection::to_wire, wqe.length);
    if (staged.has_signature_error()) {
      note_signature_error();
    }
    return status_for(mkey_status);
  } catch (const Error& error) {
    return {.status = Status::local_operation_error, .why = error.what()};
  }
}

WcStatus HwQp::conclude_offloads(const Wqe& wqe) {
  if (MkeyChange* change = change_of(wqe)) {
    // The card has done it, and an mkey that has been destroyed since changes nothing about that.
    const WcStatus ending = status_of(*change, &MkeyChange::apply);
    return ending.status == Status::local_protection_error ? WcStatus() : ending;
  }
  Staged* staged = Staged::of(wqe);
  if (staged == nullptr || !wqe.fetches()) {
    return {};
  }
  const MkeyStatus mkey_status = staged->transfer(wqe, TransformDirection::to_memory, wqe.length);
  if (staged->has_signature_error()) {
    note_signature_error();
  }
  return status_for(mkey_status);
}

std::size_t HwQp::cancel_sent(std::uint64_t id) {
  std::size_t count = 0;
  std::uint64_t number = oldest_;
  sends().in_flight().for_each([&](Wqe& wqe) {
    if (flush_state_.device_is_drained && wqe.is_posted_as(id) && mlx5_->cancel(send_id(number))) {
      wqe.cancel();
      ++count;
    }
    ++number;
  });
  return count;
}

void HwQp::on_resumed() {
  if (flush_state_.device_is_drained) {
    pair_->resume();
    flush_state_.device_is_drained = false;
    send_poller_->wake();
  }
}

bool HwQp::fails_stream_alone(Status status) {
  if (!dc() || !dc()->streams || state_ == QueuePairState::error || pair_->is_in_error()) {
    return false;
  }
  const Wqe& wqe = *sends().oldest_in_flight();
  const std::string why =
      status == Status::flushed ? fmt::format("stream {} is in error", wqe.stream) : "";
  streams_in_error_.insert(wqe.stream);
  note_ended(wqe);
  complete_send(sends().take_oldest(), status, why);
  advance();
  return true;
}

void HwQp::reset_stream(std::uint16_t id) {
  if (!streams_in_error_.contains(id)) {
    throw stream_not_in_error(id);
  }
  // The manual asks that all of its requests have been flushed first.
  bool is_busy = false;
  sends().in_flight().for_each([&](const Wqe& wqe) { is_busy |= wqe.stream == id; });
  if (is_busy) {
    throw system_error(fmt::format("stream {} has requests that are still to be flushed", id),
                       EBUSY);
  }
  mlx5_->reset_stream(id);
  streams_in_error_.erase(id);
}

}  // namespace verbline::detail::hw
