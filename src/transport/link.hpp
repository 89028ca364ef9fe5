#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <verbline/bytes.hpp>
#include <verbline/detail/ref.hpp>
#include <verbline/transport.hpp>

#include "runtime/loop.hpp"
#include "transport/bulk_paths.hpp"
#include "util/errors.hpp"
#include "util/units.hpp"

namespace verbline::detail {

/// The header that precedes each frame's payload. A link interprets only `size`.
struct FrameHeader {
  std::uint32_t size = 0;
  std::uint8_t type = 0;
  std::uint8_t flags = 0;
  /// For the link's own use.
  std::uint16_t reserved = 0;
  std::uint64_t word = 0;
};
static_assert(sizeof(FrameHeader) == 16);

/// `Type` is the enum of whichever protocol the link carries.
template <class Type>
constexpr FrameHeader frame(Type type, std::uint64_t word = 0, std::size_t size = 0,
                            std::uint8_t flags = 0) noexcept {
  return {.size = static_cast<std::uint32_t>(size),
          .type = static_cast<std::uint8_t>(type),
          .flags = flags,
          .word = word};
}

/// Selects the frames whose type is `type`, whose word equals `word` in the bits of `mask`, and
/// which have at least `min_size` bytes.
struct FramePattern {
  [[nodiscard]] bool matches(const FrameHeader& header) const noexcept {
    return header.type == type && ((header.word ^ word) & mask) == 0 && header.size >= min_size;
  }

  std::uint8_t type = 0;
  std::uint16_t min_size = 0;
  std::uint64_t word = 0;
  std::uint64_t mask = 0;
};

/// The size and the header word of the frame that `Link::take` consumed. `size` is `nothing` if it
/// consumed no frame.
struct Taken {
  static constexpr std::uint64_t nothing = UINT64_MAX;

  std::uint64_t size = nothing;
  std::uint64_t word = 0;
};

/// Every link can carry a payload of this size, and delivers it in a single `on_frame` call.
inline constexpr std::size_t whole_frame_limit = 8 * kib;

/// An idle link may keep this much of each of its buffers resident. Memory beyond that is
/// trimmable.
inline constexpr std::size_t idle_slack = 4 * kib;

/// Receives the frames of a link. The peer may still be able to change the bytes that a sink is
/// shown, so a sink must copy them before it validates them. A sink throws to end the connection.
class FrameSink {
 public:
  virtual ~FrameSink() = default;

  /// Returns false to leave the frame in the link, so that the next poll delivers it again. For a
  /// frame larger than `whole_frame_limit`, `payload` may be only the first part.
  virtual bool on_frame(const FrameHeader& header, Bytes payload) = 0;

  /// Delivers the next part of the current frame's payload.
  virtual void on_payload(Bytes more) = 0;

  /// The destination of the next bytes of the current payload, so that a system call can receive
  /// directly into it. It may be empty. The link calls `on_placed` next, with any count up to its
  /// size.
  virtual MutableBytes payload_space() = 0;
  virtual void on_placed(std::size_t count) = 0;

  /// Whether only the kernel may write to the last `payload_space`, because it might fault.
  [[nodiscard]] virtual bool payload_space_may_fault() const noexcept { return false; }

  /// Follows `on_placed` if the kernel could not write to the payload space. Returns false to end
  /// the connection.
  virtual bool on_payload_fault() { return false; }

  /// The peer has acknowledged everything up to `number`; see `Link::awaited_ack`. This may be
  /// called outside `Link::poll`.
  virtual void on_acknowledged(std::uint64_t /*number*/) noexcept {}

  /// The link needs polling. Returns false if it was being polled anyway.
  virtual bool on_activity() noexcept = 0;

  /// On a link that two sinks share, the other sink's poll is delivering requests to this sink.
  virtual void on_requests_elsewhere() noexcept {}
};

struct LinkTraits {
  Transport transport{};
  /// The largest payload of one frame.
  std::size_t max_frame = 0;
  /// The largest payload that `Link::reserve` accepts. At least `whole_frame_limit`.
  std::size_t max_reserve = 0;
  /// The longest message that is sent eagerly. Longer messages use rendezvous.
  std::size_t eager_limit = 0;
  /// Whether frames stay in this process until `flush`.
  bool buffered = false;
  bool is_encrypted = false;
  /// Whether frames that have left the sender's process can be lost with its end of the link, for
  /// as long as this side does not read.
  bool loses_unread = false;
  /// See `Poller::poll_cost_`.
  std::uint32_t poll_cost = 1;
};

/// An ordered, reliable stream of frames to and from one peer. A link belongs to one worker.
/// Destroying the link disconnects the peer.
class Link : NonMovable {
 public:
  explicit Link(const LinkTraits& traits) noexcept : traits_(traits) {}
  virtual ~Link() = default;

  [[nodiscard]] const LinkTraits& traits() const noexcept { return traits_; }

  /// Called once, before any of the functions below.
  virtual void attach(Loop& loop, FrameSink& sink) = 0;

  /// Returns space for a payload, or null if the link is full. Call `commit` next, with the same
  /// size.
  virtual std::byte* reserve(std::size_t size) = 0;
  virtual void commit(FrameHeader header) = 0;

  /// Adds a frame with a copy of `payload`, or returns false if the link is full.
  virtual bool put(FrameHeader header, Bytes payload);

  /// Adds a frame whose payload is the concatenation of `parts`, or returns false if the link is
  /// full. The link may refer to the bytes of `parts` until the next `flush`.
  virtual bool gather(FrameHeader header, std::span<const Bytes> parts);

  /// Adds a frame without flags or a payload, whose word is below 2^56 and grows with each call. A
  /// link may drop such a frame for the next one, and may deliver it after later frames. Returns
  /// false, and does nothing, if the link has no faster way for this than `put`.
  virtual bool put_latest(FrameHeader /*header*/) noexcept { return false; }

  /// With false, nothing waits for the peer's `put_latest`, so the link may deliver those frames
  /// many polls later. That makes them cheaper for the peer.
  virtual void set_latest_urgent(bool /*is_urgent*/) noexcept {}

  /// The peer's last frame from `put_latest`, whether or not it has been delivered.
  [[nodiscard]] virtual std::optional<FrameHeader> latest() const noexcept { return std::nullopt; }

  /// Hints for a ping-pong that uses one link for each direction: a frame is about to be added, or
  /// has just been sent on the other link.
  virtual void prepare_to_put() noexcept {}
  virtual void expect_reply() noexcept {}

  /// Sends as much as possible, and keeps a copy of the remainder. Returns true if nothing remains.
  virtual bool flush() = 0;

  /// Zero if the frames that have been flushed have left this process. Otherwise they have left
  /// once `FrameSink::on_acknowledged` reports this number or a higher one.
  [[nodiscard]] virtual std::uint64_t awaited_ack() const noexcept { return 0; }

  /// Delivers a bounded batch of frames, and returns zero if none arrived. If the link has ended,
  /// this throws the reason, but only after everything that the peer sent has been delivered.
  virtual std::size_t poll() = 0;

  /// A fast path that bypasses `poll`. If the next frame has arrived completely, matches `pattern`
  /// and fits in `buffer`, this copies its payload to `buffer` and consumes it. A link may always
  /// decline.
  virtual Taken take(const FramePattern& /*pattern*/, MutableBytes /*buffer*/) noexcept {
    return {};
  }

  /// If this side has just answered a frame, and the loop has nothing else to do, waits about a
  /// microsecond for the next frame. Returns whether that has arrived. A link may always decline.
  virtual bool await_reply() noexcept { return false; }

  /// Visits the frames up to `whole_frame_limit` that the peer has sent and `poll` has not
  /// delivered, without consuming them. Only a link whose bulk paths have shared keys must
  /// implement this.
  virtual void scan(const std::function<void(const FrameHeader&, Bytes)>& /*visit*/) const {}

  /// As in `Poller`. With `wants_room`, the link also counts as having work once it can accept the
  /// frame that it last refused.
  virtual bool prepare_to_park(bool wants_room) = 0;
  virtual bool try_park(bool wants_room) = 0;

  /// Whether traffic has left much memory resident that an idle link does not need. `trim` releases
  /// that memory. Both are called only while the link is parked.
  [[nodiscard]] virtual bool has_trimmable_memory() const noexcept { return false; }
  virtual void trim() noexcept {}

  /// Called once. Without bulk paths, all bytes go in frames.
  [[nodiscard]] virtual BulkPaths make_bulk_paths() { return {}; }

  /// Passes a memfd to the peer. The peer's `take_file` returns it once any frame that was
  /// committed after this call has arrived.
  virtual bool send_file(const Fd& /*file*/) { return false; }
  virtual Fd take_file() { return {}; }

 private:
  LinkTraits traits_;
};

/// Passes the memfd of `region`, which must have one, as `Link::send_file` does.
bool send_memfd(Link& link, const RegionState& region, bool writable);

// Errors that all links share

[[gnu::cold]] inline Error hung_up() {
  return {Errc::peer_lost, "its process ended or dropped the connection"};
}

[[gnu::cold]] inline Error oversized_frame(std::size_t size, std::size_t limit) {
  return make_error(Errc::protocol_error, "it sent a frame of {} bytes, where the limit is {}",
                    size, limit);
}

}  // namespace verbline::detail
