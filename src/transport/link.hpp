#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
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

/// What precedes each frame's payload. A link reads only `size`.
struct FrameHeader {
  std::uint32_t size = 0;
  std::uint8_t type = 0;
  std::uint8_t flags = 0;
  /// A link's own.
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

/// The frames whose type is `type`, whose word equals `word` in the bits of `mask`, and which have
/// at least `min_size` bytes.
struct FramePattern {
  [[nodiscard]] bool fits(const FrameHeader& header) const noexcept {
    return header.type == type && ((header.word ^ word) & mask) == 0 && header.size >= min_size;
  }

  std::uint8_t type = 0;
  std::uint16_t min_size = 0;
  std::uint64_t word = 0;
  std::uint64_t mask = 0;
};

/// What `Link::take` took.
struct Taken {
  static constexpr std::uint64_t nothing = UINT64_MAX;

  std::uint64_t size = nothing;
  std::uint64_t word = 0;
};

/// Every link carries frames of this size, and hands them over in one piece.
inline constexpr std::size_t whole_frame_limit = 8 * kib;

/// How much of each of its buffers a link may have touched without being swollen.
inline constexpr std::size_t idle_slack = 4 * kib;

/// Where a link delivers. The peer may still be able to change the bytes that a sink is shown, so
/// it copies before it checks. A sink throws to end the connection.
class FrameSink {
 public:
  virtual ~FrameSink() = default;

  /// Returns false to have the frame offered again by the next poll. Of a frame larger than
  /// `whole_frame_limit`, `payload` may be only the start.
  virtual bool on_frame(const FrameHeader& header, Bytes payload) = 0;

  /// More of that payload.
  virtual void on_payload(Bytes more) = 0;

  /// Where the next bytes of that payload belong, so that a system call can put them there. It
  /// may be empty. The link calls `on_placed` next, with any count that fits.
  virtual MutableBytes payload_space() = 0;
  virtual void on_placed(std::size_t count) = 0;

  /// Follows `on_placed` if the kernel could not write there. Returns false to end the connection.
  virtual bool on_payload_fault() { return false; }

  /// The link needs polling. Returns false if it was being polled anyway.
  virtual bool on_activity() noexcept = 0;
};

struct LinkTraits {
  Transport transport{};
  /// The largest payload of one frame.
  std::size_t max_frame = 0;
  /// The largest payload that `Link::reserve` has room for. At least `whole_frame_limit`.
  std::size_t max_reserve = 0;
  /// The longest message that is best sent without asking the receiver first.
  std::size_t eager_limit = 0;
  /// Whether frames stay in this process until `flush`.
  bool buffered = false;
  /// See `Poller::poll_cost_`.
  std::uint32_t poll_cost = 1;
};

/// An ordered, reliable stream of frames to and from one peer. It belongs to one worker, and
/// destroying it hangs up.
class Link : NonMovable {
 public:
  explicit Link(const LinkTraits& traits) noexcept : traits_(traits) {}
  virtual ~Link() = default;

  [[nodiscard]] const LinkTraits& traits() const noexcept { return traits_; }

  /// Called once, before anything below.
  virtual void attach(Loop& loop, FrameSink& sink) = 0;

  /// Room for a payload, or null if there is none now. `commit` comes next, with the same size.
  virtual std::byte* reserve(std::size_t size) = 0;
  virtual void commit(FrameHeader header) = 0;

  /// Adds a frame with a copy of `payload`, or returns false if there is no room now.
  virtual bool put(FrameHeader header, Bytes payload);

  /// Adds a frame whose payload is `parts`, joined, or returns false if there is no room now. The
  /// link may borrow their bytes until the next `flush`.
  virtual bool gather(FrameHeader header, std::span<const Bytes> parts);

  /// Writes what it can, and keeps a copy of the rest. Returns true if nothing is left.
  virtual bool flush() = 0;

  /// Delivers a bounded batch, and returns zero if nothing came. Once everything that the peer sent
  /// has been delivered, and only then, it throws the reason why the link has ended.
  virtual std::size_t poll() = 0;

  /// A short cut round `poll`, which a link may always decline. If the next frame is here in full,
  /// fits `pattern` and has room in `buffer`, it is consumed into that.
  virtual Taken take(const FramePattern& /*pattern*/, MutableBytes /*buffer*/) noexcept {
    return {};
  }

  /// Shows the small frames that the peer has sent and `poll` has not delivered, and consumes none.
  /// Only a link whose bulk paths have shared keys must implement this.
  virtual void scan(const std::function<void(const FrameHeader&, Bytes)>& /*visit*/) const {}

  /// As in `Poller`. With `wants_room`, room for the frame that was last refused counts as work.
  virtual bool prepare_to_park(bool wants_room) = 0;
  virtual bool try_park(bool wants_room) = 0;

  /// Whether traffic has left it with much memory that an idle link does not need, and how to give
  /// that back. It is parked for both.
  [[nodiscard]] virtual bool has_trimmable_memory() const noexcept { return false; }
  virtual void trim() noexcept {}

  /// Called once. Without bulk paths, all bytes go in frames.
  [[nodiscard]] virtual BulkPaths make_bulk_paths() { return {}; }

  /// Passes a memfd to the peer. It can be taken once any frame committed after this has arrived.
  virtual bool send_file(const Fd& /*file*/) { return false; }
  virtual Fd take_file() { return {}; }

 private:
  LinkTraits traits_;
};

// What every link throws alike

[[gnu::cold]] inline Error hung_up() {
  return {Errc::peer_lost, "its process ended or dropped the connection"};
}

[[gnu::cold]] inline Error oversized_frame(std::size_t size, std::size_t limit) {
  return make_error(Errc::protocol_error, "it sent a frame of {} bytes, where the limit is {}",
                    size, limit);
}

}  // namespace verbline::detail
