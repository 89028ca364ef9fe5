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

// The memory that the two ends of a link share. Fresh pages are zero, which is the starting state,
// and pages that are never used take no room. Changing the layout changes the wire version.

namespace verbline::detail::shm {

using Word = std::atomic<std::uint64_t>;
static_assert(Word::is_always_lock_free);

/// Words that different sides write are this far apart, since processors fetch lines in pairs.
inline constexpr std::size_t apart = 2 * cache_line;

/// One frame's header, and its payload if that fits.
struct alignas(cache_line) Slot {
  /// The first half of the `FrameHeader`, with the number of the ring's lap in its spare bits.
  Word head;
  Word word;
  std::array<std::byte, cache_line - (2 * sizeof(Word))> payload;
};

inline constexpr std::size_t slot_count = 2048;
inline constexpr std::size_t data_size = 256 * kib;
/// The most ranges that one kernel copy takes.
inline constexpr std::size_t max_kernel_ranges = 256;
inline constexpr std::size_t key_count = 16384;
static_assert(key_count <= AccessHazard::max_entries);

/// What one side says of itself, once, before the other looks.
struct Greeting {
  /// Whether it issues heavy barriers and is reached by them.
  Word uses_barriers;
  /// Whether it takes part in direct access.
  Word direct;
  /// Where it has mapped `pid`, for the other side to try a kernel copy on.
  Word probe_address;
  Word pid;
};

/// What one side is doing to the other's memory.
struct KeysInUse {
  /// An `AccessHazard`.
  Word mapped_key;
  Word kernel_key;
  Word thread;
  std::array<iovec, max_kernel_ranges> ranges;
};

/// Bits of `Control::sleep`.
inline constexpr std::uint64_t wake_for_frames = 1;
inline constexpr std::uint64_t wake_for_room = 2;
/// The side may fall asleep without a heavy barrier, so the other must fence.
inline constexpr std::uint64_t light_sleeper = 4;

/// The small words of one side, which share a page.
struct Control {
  alignas(apart) Greeting greeting;
  alignas(apart) Word sleep;
  /// How far it has read in the other side's rings.
  alignas(apart) Word slots_read;
  Word data_read;
  alignas(apart) KeysInUse in_use;
};

/// The frames of one side. Payloads that do not fit their slot follow each other in `data`.
struct Rings {
  std::array<Slot, slot_count> slots;
  std::array<std::byte, data_size> data;
};

/// The keys of one side, which the other maps read-only. An entry holds its key while that is open.
/// Entry 0 is no key's: it is set when all are closed.
using KeyTable = std::array<Word, key_count>;

struct Layout {
  std::array<KeyTable, 2> keys;
  std::array<Rings, 2> rings;
  std::array<std::array<Word, key_count>, 2> counters;
  std::array<Control, 2> control;
};
static_assert(sizeof(KeyTable) % (64 * kib) == 0, "a key table must be whole pages of any size");

/// One side's view of the shared memory.
class Segment {
 public:
  /// For the side that connects. It passes `file` to the other.
  static Segment create(Fd& file);

  /// For the side that accepts. Throws if the file is not safe to map.
  static Segment open(const Fd& file);

  [[nodiscard]] Control& own() const noexcept { return layout().control[side_]; }
  [[nodiscard]] Control& peer() const noexcept { return layout().control[1 - side_]; }
  [[nodiscard]] Rings& outgoing() const noexcept { return layout().rings[side_]; }
  [[nodiscard]] const Rings& incoming() const noexcept { return layout().rings[1 - side_]; }
  [[nodiscard]] KeyTable& own_keys() const noexcept { return layout().keys[side_]; }
  [[nodiscard]] const KeyTable& peer_keys() const noexcept { return layout().keys[1 - side_]; }
  [[nodiscard]] auto& own_counters() const noexcept { return layout().counters[side_]; }
  [[nodiscard]] auto& peer_counters() const noexcept { return layout().counters[1 - side_]; }

 private:
  Segment(const Fd& file, std::size_t side);

  [[nodiscard]] Layout& layout() const noexcept {
    return *reinterpret_cast<Layout*>(mapping_.data());
  }

  Mapping mapping_;
  std::size_t side_;
};

}  // namespace verbline::detail::shm
