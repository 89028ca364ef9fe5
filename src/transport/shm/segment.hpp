#pragma once

#include <sys/uio.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "transport/mapped_key.hpp"
#include "util/iovec.hpp"
#include "util/os/fd.hpp"
#include "util/os/mapping.hpp"
#include "util/units.hpp"

// The layout of the memory that the two ends of a link share. New pages are zero, which is the
// initial state, and pages that are never touched use no memory. A change to the layout requires a
// new wire version.

namespace verbline::detail::shm {

using Word = std::atomic<std::uint64_t>;
static_assert(Word::is_always_lock_free);

/// The distance between words that different sides write. It is two cache lines, because processors
/// fetch cache lines in pairs.
inline constexpr std::size_t false_sharing_distance = 2 * cache_line;

/// One frame's header, and its payload if that fits.
struct alignas(cache_line) Slot {
  /// The first half of the `FrameHeader`, with the ring's lap number in its `reserved` field.
  Word head;
  Word word;
  std::array<std::byte, cache_line - (2 * sizeof(Word))> payload;
};

inline constexpr std::size_t slot_count = 2048;
inline constexpr std::size_t data_size = 256 * kib;
/// The maximum number of ranges in one kernel copy.
inline constexpr std::size_t max_kernel_ranges = 256;
inline constexpr std::size_t bounce_size = 256 * kib;
inline constexpr std::size_t key_count = 16384;
static_assert(key_count <= AccessHazard::max_entries);

/// The capabilities of one side. That side writes them once, before the other side reads them.
struct Capabilities {
  /// Whether this side has registered for `membarrier`.
  Word uses_barriers;
  /// Whether this side allows direct access.
  Word direct;
  /// The address of `pid` in this side's process, which the other side reads to test kernel copies.
  Word probe_address;
  Word pid;
};

/// The accesses that one side is now making to the other side's memory. These words work like
/// hazard pointers: see `ShmKeys`.
struct KeysInUse {
  /// An `AccessHazard`.
  Word mapped_key;
  Word kernel_key;
  Word thread;
  std::array<iovec, max_kernel_ranges> ranges;
};

/// One side, the initiator, asks the owner of some memory to help with a copy. See
/// `AssistInitiator`.
struct AssistRequest {
  /// The phases of a request, in the low bits of `state`.
  static constexpr std::uint64_t posted = 1;
  static constexpr std::uint64_t accepted = 2;
  static constexpr std::uint64_t declined = 3;
  static constexpr std::uint64_t phases = 4;

  enum class Kind : std::uint8_t {
    bounce_read = 1,  ///< The owner copies its ranges into the initiator's bounce buffer.
    kernel_read,      ///< The owner has the kernel copy its ranges to the initiator's ranges.
    kernel_write,     ///< The same in the other direction.
  };

  struct Range {
    Word address;
    Word size;
  };
  using Ranges = std::array<Range, max_kernel_ranges>;

  /// The request's *start* times `phases`, plus its phase. Zero if it has been cancelled. The start
  /// is the total size of all earlier requests.
  Word state;
  Word key;
  Word kind;
  Word size;
  Ranges owner_ranges;
  Ranges initiator_ranges;
  /// The start, plus the bytes that each side has copied.
  alignas(false_sharing_distance) Word initiator_position;
  alignas(false_sharing_distance) Word owner_position;
};

/// Bits of `Control::sleep`.
inline constexpr std::uint64_t wake_for_frames = 1;
inline constexpr std::uint64_t wake_for_room = 2;
/// This side may go to sleep without calling `heavy_barrier`, so the other side must use a real
/// fence before it checks whether to wake this side.
inline constexpr std::uint64_t peer_must_fence = 4;

/// The control words of one side.
struct Control {
  alignas(false_sharing_distance) Capabilities capabilities;
  alignas(false_sharing_distance) Word sleep;
  /// How far this side has read in the other side's rings.
  alignas(false_sharing_distance) Word slots_read;
  Word data_read;
  /// This side's last frame from `Link::put_latest`: its word times 256, plus its type.
  alignas(false_sharing_distance) Word latest_frame;
  alignas(false_sharing_distance) KeysInUse in_use;
};

/// The frames that one side sends. Payloads that do not fit in their slot are stored in `data`, in
/// order.
struct Rings {
  std::array<Slot, slot_count> slots;
  std::array<std::byte, data_size> data;
};

/// The keys of one side, which the other side maps read-only. An entry holds its key while the key
/// is open. Entry 0 is not a key: it is set when all keys have been closed.
using KeyTable = std::array<Word, key_count>;

struct Layout {
  std::array<KeyTable, 2> keys;
  std::array<Rings, 2> rings;
  std::array<std::array<Word, key_count>, 2> counters;
  std::array<std::array<std::byte, bounce_size>, 2> bounce_buffers;
  std::array<Control, 2> control;
  std::array<AssistRequest, 2> assist_requests;
};
static_assert(sizeof(KeyTable) % (64 * kib) == 0, "a key table must be whole pages of any size");

/// One side's view of the shared memory.
class Segment {
 public:
  /// For the client, which then passes `file` to the server.
  static Segment create(Fd& file);

  /// For the server. Throws if the file is not safe to map.
  static Segment open(const Fd& file);

  [[nodiscard]] Control& own() const noexcept { return layout().control[side_]; }
  [[nodiscard]] Control& peer() const noexcept { return layout().control[1 - side_]; }
  [[nodiscard]] Rings& outgoing() const noexcept { return layout().rings[side_]; }
  [[nodiscard]] const Rings& incoming() const noexcept { return layout().rings[1 - side_]; }
  [[nodiscard]] KeyTable& own_keys() const noexcept { return layout().keys[side_]; }
  [[nodiscard]] const KeyTable& peer_keys() const noexcept { return layout().keys[1 - side_]; }
  [[nodiscard]] auto& own_counters() const noexcept { return layout().counters[side_]; }
  [[nodiscard]] auto& peer_counters() const noexcept { return layout().counters[1 - side_]; }
  [[nodiscard]] auto& own_bounce_buffer() const noexcept { return layout().bounce_buffers[side_]; }
  [[nodiscard]] auto& peer_bounce_buffer() const noexcept {
    return layout().bounce_buffers[1 - side_];
  }
  [[nodiscard]] AssistRequest& own_request() const noexcept {
    return layout().assist_requests[side_];
  }
  [[nodiscard]] AssistRequest& peer_request() const noexcept {
    return layout().assist_requests[1 - side_];
  }

 private:
  Segment(const Fd& file, std::size_t side);

  [[nodiscard]] Layout& layout() const noexcept {
    return *reinterpret_cast<Layout*>(mapping_.data());
  }

  Mapping mapping_;
  std::size_t side_;
};

}  // namespace verbline::detail::shm
