#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <verbline/queue_pair.hpp>

#include "queues/completions.hpp"
#include "queues/work.hpp"

namespace verbline::detail {

/// A queue pair's requests: those that are out, then those that are not, and the places they take.
class SendQueue : Pinned {
 public:
  explicit SendQueue(const QueuePairOptions& options) noexcept : options_(&options) {}

  /// All or none.
  void post(std::span<const WorkRequest> requests);
  void post(AwaitedWork& awaited);

  [[nodiscard]] Work* oldest_out() const noexcept { return out_.first(); }
  [[nodiscard]] Work* next_to_send() const noexcept { return unsent_.first(); }
  [[nodiscard]] Work* after(const Work& unsent) const noexcept { return unsent_.after(unsent); }
  void note_sent() noexcept { out_.push_back(*unsent_.pop_front()); }

  /// Has all that are out sent again.
  void rewind() noexcept {
    out_.splice(unsent_);
    unsent_.splice(out_);
  }

  /// Null if it is empty.
  Work::Owner take_oldest() noexcept { return take_first(out_.empty() ? unsent_ : out_); }

  // A request that has ended keeps its place until a completion is polled or given to a task.
  void note_ended() noexcept { ++ended_; }
  Completions::Places places_of_ended() noexcept {
    return {.taken = &taken_, .count = std::exchange(ended_, 0)};
  }

  /// It is empty, and no completion refers to it any more.
  void free_places() noexcept { taken_ = ended_ = 0; }

 private:
  void check(const WorkRequest::Fields& request) const;

  const QueuePairOptions* options_;
  List<Work> out_;
  List<Work> unsent_;
  std::uint32_t taken_ = 0;
  std::uint32_t ended_ = 0;
};

}  // namespace verbline::detail
