#include <utility>

#include "backends/verbs/card_queue.hpp"
#include "backends/verbs/mlx5_mkey.hpp"
#include "base/errors.hpp"
#include "queues/local_work.hpp"

// Which offloads go to the card, and how the processor does the others in step with it.

namespace verbline::detail::verbs {

void CardQueue::vet(const Work& work) const {
  if (work.details->target && mlx5_ != nullptr) {
    mlx5_->prepare_for(*work.details->target);
  }
  const MkeyChange* change = change_of(work);
  if (change == nullptr || keys_->is_emulated(work.remote.key)) {
    return;
  }
  if (dc()) {
    throw Error(Errc::unsupported,
                "a card's DC initiator cannot configure or invalidate an mkey; use a queue pair");
  }
  prepare_card_for(keys_, change->settings());
}

bool CardQueue::passes_through(const Work& work) const noexcept {
  return mlx5_ != nullptr && work.details != nullptr && !work.details->wqe.empty() &&
         !Staged::is_needed(*keys_, work);
}

bool CardQueue::is_for_processor(const Work& work) const noexcept {
  if (const MkeyChange* change = change_of(work)) {
    // Any configuration would revive on the card what it remembers from before an invalidation. And
    // the number of an mkey that is gone may be another's.
    return keys_->card_mkey(work.remote.key) == nullptr || !change->concerns_usable() ||
           keys_->find_mkey(work.remote.key).get() != &change->mkey();
  }
  if (work.opcode == Opcode::copy) {
    // The driver puts every copy on stream 0.
    return work.length > card().port().offloads.longest_copy || work.stream != 0 ||
           Staged::is_needed(*keys_, work) || keys_->is_emulated(work.remote.key);
  }
  return work.opcode == no_operation && !passes_through(work);
}

bool CardQueue::needs_earlier_change(const Work& work) {
  const MkeyChange* own = change_of(work);
  bool needs = false;
  if (own != nullptr || Staged::is_needed(*keys_, work)) {
    sends().out().for_each([&](const Work& earlier) {
      const MkeyChange* other = change_of(earlier);
      needs |= other != nullptr && (own == nullptr || &other->mkey() == &own->mkey());
    });
  }
  return needs;
}

bool CardQueue::waits_here(const Work& work, std::uint64_t number) {
  if (mlx5_ != nullptr && needs_earlier_change(work)) [[unlikely]] {
    return true;
  }
  if (!work.options.fence) [[likely]] {
    return false;
  }
  return oldest_ < fence_until_ || (must_drain() && (oldest_ != number || stops_before(work)));
}

bool CardQueue::run_on_processor(const Work& work) {
  if (oldest_ != next_ || stops_before(work)) {
    return false;
  }
  if (streams_in_error_.contains(work.stream)) {
    const std::string why = fmt::format("stream {} is in error", work.stream);
    complete_send(sends().take_oldest(), Status::flushed, why);
    return true;
  }
  const Ending ending = run_offload(*this, work);
  ending.status == Status::success ? complete_send(sends().take_oldest(), ending.status)
                                   : fail_oldest(ending.status, ending.why);
  return true;
}

Ending CardQueue::stage_mkeys(Work& work) {
  try {
    Staged& staged = Staged::attach(keys_, work);
    if (!carries_data(work.opcode)) {
      return {};
    }
    const Obstacle obstacle = staged.transfer(work, Way::to_wire, work.length);
    if (staged.has_signature_error()) {
      note_signature_error();
    }
    return ending_for(obstacle);
  } catch (const Error& error) {
    return {.status = Status::local_operation_error, .why = error.what()};
  }
}

Ending CardQueue::conclude_offloads(const Work& work) {
  if (MkeyChange* change = change_of(work)) {
    // The card has done it, and an mkey that has been destroyed since changes nothing about that.
    const Ending ending = ending_of(*change, &MkeyChange::apply);
    return ending.status == Status::local_protection_error ? Ending() : ending;
  }
  Staged* staged = Staged::of(work);
  if (staged == nullptr || !work.fetches()) {
    return {};
  }
  const Obstacle obstacle = staged->transfer(work, Way::to_memory, work.length);
  if (staged->has_signature_error()) {
    note_signature_error();
  }
  return ending_for(obstacle);
}

std::size_t CardQueue::cancel_sent(std::uint64_t id) {
  std::size_t count = 0;
  std::uint64_t number = oldest_;
  sends().out().for_each([&](Work& work) {
    if (course_.card_is_drained && work.is_posted_as(id) && mlx5_->cancel(send_id(number))) {
      work.cancel();
      ++count;
    }
    ++number;
  });
  return count;
}

void CardQueue::on_resumed() {
  if (course_.card_is_drained) {
    pair_->resume();
    course_.card_is_drained = false;
    send_pump_->wake();
  }
}

bool CardQueue::fails_stream_alone(Status status) {
  if (!dc() || !dc()->streams || state_ == QueuePairState::error || pair_->is_in_error()) {
    return false;
  }
  const Work& work = *sends().oldest_out();
  const std::string why =
      status == Status::flushed ? fmt::format("stream {} is in error", work.stream) : "";
  streams_in_error_.insert(work.stream);
  note_ended(work);
  complete_send(sends().take_oldest(), status, why);
  advance();
  return true;
}

void CardQueue::reset_stream(std::uint16_t id) {
  if (!streams_in_error_.contains(id)) {
    throw healthy_stream(id);
  }
  // The manual asks that all of its requests have been flushed first.
  bool is_busy = false;
  sends().out().for_each([&](const Work& work) { is_busy |= work.stream == id; });
  if (is_busy) {
    throw system_error(fmt::format("stream {} has requests that are still to be flushed", id),
                       EBUSY);
  }
  mlx5_->reset_stream(id);
  streams_in_error_.erase(id);
}

}  // namespace verbline::detail::verbs
