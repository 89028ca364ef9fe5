#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "transport/verbs/verbs_iface.hpp"
#include "util/fifo.hpp"

namespace verbline::detail::verbs {

/// Packs frames into segments. A frame up to `whole_frame_limit` lies in one, and a longer one goes
/// on in the next.
class FramePacker : NonMovable {
 public:
  explicit FramePacker(VerbsIface& iface) noexcept : iface_(&iface) {}
  ~FramePacker() { clear(); }

  /// As in `Link`.
  std::byte* reserve(std::size_t size);
  void commit(FrameHeader header) noexcept;
  bool gather(FrameHeader header, std::span<const Bytes> parts);

  /// Whether a frame has been refused for want of segments since this was last asked.
  bool take_lacks_buffers() noexcept { return std::exchange(lacks_buffers_, false); }

  [[nodiscard]] bool empty() const noexcept { return packed_.empty(); }

  /// Gives the oldest segment up. No more is put into it.
  BounceBuffer& take() noexcept { return *packed_.pop_front(); }

  void clear() noexcept;

 private:
  [[nodiscard]] BounceBuffer& last() noexcept { return *packed_[packed_.size() - 1]; }

  /// Has the last segment hold the start of such a frame, and the pool the rest.
  bool make_room(std::size_t size);

  VerbsIface* iface_;
  Fifo<BounceBuffer*> packed_;
  bool lacks_buffers_ = false;
};

/// Takes them apart again.
class FrameUnpacker : NonMovable {
 public:
  explicit FrameUnpacker(VerbsIface& iface) noexcept : iface_(&iface) {}
  ~FrameUnpacker() { clear(); }

  void add(BounceBuffer& segment) { arrived_.push_back(&segment); }
  [[nodiscard]] bool empty() const noexcept { return arrived_.empty(); }

  /// Delivers the rest of the oldest segment. Returns false if the sink left a frame for later.
  bool deliver_oldest(FrameSink& sink);

  void clear() noexcept;

 private:
  VerbsIface* iface_;
  Fifo<BounceBuffer*> arrived_;
  std::size_t offset_ = 0;
  std::size_t payload_left_ = 0;
};

}  // namespace verbline::detail::verbs
