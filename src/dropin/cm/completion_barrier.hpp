#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "qp/cq.hpp"

namespace verbline::detail::dropin {

/// Delays the report that a peer has disconnected until the program has polled the completions that
/// came before, for a limited time. libfabric destroys its QP at that report, which removes the
/// completions. With a card they have been polled by then, because the peer's teardown is slow.
class CompletionBarrier : NonMovable {
 public:
  CompletionBarrier(Loop& loop, std::function<void()> on_passed) noexcept;

  /// Waits for the completions of the QP with the number `queue_pair`, which need not exist.
  void start(std::uint32_t queue_pair);
  /// Calls `on_passed` now, if that is still due.
  void stop_waiting();

 private:
  struct Mark {
    Ref<Cq> cq;
    std::uint64_t added = 0;
  };

  void check();
  void pass();
  [[nodiscard]] std::vector<Mark> make_marks() const;

  std::function<void()> on_passed_;
  std::uint32_t queue_pair_ = 0;
  Clock::time_point deadline_;
  std::optional<std::vector<Mark>> marks_;
  MemberTimer<CompletionBarrier, &CompletionBarrier::check> timer_;
};

}  // namespace verbline::detail::dropin
