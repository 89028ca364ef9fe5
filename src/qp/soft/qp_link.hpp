#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "memory/sg_cursor.hpp"
#include "qp/soft/key_table.hpp"
#include "transport/link_driver.hpp"

namespace verbline::detail {

/// One end of one of a queue pair's links.
class QpLink : public Counted, public LinkDriver, protected RxSink {
 public:
  using LinkDriver::LinkDriver;

  [[nodiscard]] bool is_private() const noexcept final { return true; }

  /// Leaves its queue pair. Not to be called while another link is being polled.
  void drop() noexcept { hang_up(); }

 protected:
  /// Keeps memory from going away while the link may be borrowing it.
  Bytes lend(PinnedSpan span) {
    if (span.pin) {
      lent_.push_back(std::move(span.pin));
    }
    return span.bytes;
  }

  /// The same between a `space` and its `placed`.
  MutableBytes hold(PinnedSpan span, bool continues) noexcept {
    is_room_checked_ = span.needs_check(
        copy_policy(), {.size = span.bytes.size(), .writes = true, .continues = continues});
    cqes_ = std::move(span.pin);
    return span.bytes;
  }
  void let_go() noexcept {
    cqes_ = AccessRight::Pin();
    is_room_checked_ = false;
  }

  virtual void on_lost(const Error& cause) = 0;

  /// A batch lasts for up to a tick of the loop, since one request may be all that a turn has.
  CopyPolicy& copy_policy() noexcept {
    if (batch_ != loop().event_polls()) [[unlikely]] {
      batch_ = loop().event_polls();
      copy_policy_.end_batch();
    }
    return copy_policy_;
  }

 private:
  void on_flushed(bool /*drained*/) final { lent_.clear(); }
  bool work() final { return false; }
  void on_broken(const Error& cause) final {
    loop().log().write(cause.code() == Errc::protocol_error ? LogLevel::warning : LogLevel::info,
                       "a queue pair's link has ended: {}", cause.what());
    hang_up();
    let_go();
    lent_.clear();
    on_lost(cause);
  }

  std::vector<AccessRight::Pin> lent_;
  AccessRight::Pin cqes_;
  CopyPolicy copy_policy_;
  std::uint64_t batch_ = 0;
};

}  // namespace verbline::detail
