#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "memory/last_word.hpp"
#include "memory/sg_sink.hpp"
#include "memory/sg_source.hpp"
#include "qp/soft/frames.hpp"
#include "qp/soft/keys/qp_key_scope.hpp"
#include "transport/link_driver.hpp"

namespace verbline::detail {

using QpSource = SgSource<QpKeyScope>;
using QpSink = SgSink<QpKeyScope>;

/// One end of a link between two software QPs, and the base of `Requester` and `Responder`. It
/// moves the payload of frames between the link and registered memory.
class QpLink : public Counted, public LinkDriver, protected RxSink {
 public:
  QpLink(Loop& loop, EstablishedLink& established_link);
  ~QpLink() override { close_bulk_paths(); }

  [[nodiscard]] bool is_private() const noexcept final { return true; }

  /// Closes the link. Must not be called while another link is being polled.
  void drop() noexcept {
    close_bulk_paths();
    hang_up();
  }

  /// Sends the next bytes of `source`, from up to `max_parts` of its entries, as one frame. Returns
  /// false if the link has no room, or if `source` has failed.
  template <std::size_t max_parts>
  [[gnu::always_inline]] bool send_from(QpSource& source, soft::FrameType type,
                                        std::uint64_t word) {
    std::array<Bytes, max_parts> parts;
    const BorrowedParts borrowed = source.borrow(parts, traits().max_frame, tx_pins_);
    if (borrowed.count == 0) [[unlikely]] {
      return send_copy(source, type, word, borrowed.needs_check);
    }
    if (!tx_queue().gather(frame(type, word, borrowed.size), {parts.data(), borrowed.count})) {
      return false;
    }
    source.consume(borrowed);
    return true;
  }

 protected:
  /// The link has broken, and has been closed.
  virtual void on_lost(const Error& cause) = 0;

  /// Once this returns, the peer touches no memory of this side.
  void close_bulk_paths() noexcept { std::exchange(bulk_paths_, {}).close(); }

  /// The path for a direct request with `key`, or null.
  [[nodiscard]] BulkPath* direct_path(RemoteKey key) const;

  BulkPaths bulk_paths_;
  CopyPolicy copy_policy_;
  /// Receives the payload of the frames for which this object is the `RxSink`.
  QpSink sink_;
  /// Set while the last word of `sink_`'s message must be stored after all other bytes.
  bool stores_last_word_last_ = false;

  /// The part of `room`, which is from `sink_`, that may be filled in one step.
  [[nodiscard]] MutableBytes in_order(MutableBytes room) const noexcept {
    return stores_last_word_last_ && room.size() == sink_.remaining() ? before_last_word(room)
                                                                      : room;
  }

 private:
  /// `send_from` for bytes that the link must not read itself: they need a checked copy, or come
  /// through an mkey.
  bool send_copy(QpSource& source, soft::FrameType type, std::uint64_t word, bool needs_check);

  MutableBytes space() final;
  void placed(std::size_t count) final { sink_.placed(count); }
  bool on_fault() final;

  void on_flushed(bool /*drained*/) final { tx_pins_.clear(); }
  bool work() final { return false; }
  void on_broken(const Error& cause) final;

  /// Keep memory registered until the link has been flushed, since the link may still read it.
  std::vector<AccessRight::Pin> tx_pins_;
};

}  // namespace verbline::detail
