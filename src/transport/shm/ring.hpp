#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "transport/link.hpp"
#include "transport/shm/segment.hpp"
#include "util/cpu.hpp"

// A ring of frames with one writer and one reader. The reader detects a new frame by the lap number
// in its slot, so a small frame costs a single cache line. The writer reads the reader's position
// only when the ring seems full. Each end keeps its position in private memory, so no value that
// the other end writes can cause an access out of bounds.

namespace verbline::detail::shm {

inline constexpr std::size_t max_frame = 32 * kib;
inline constexpr std::size_t inline_limit = sizeof(Slot::payload);

constexpr std::uint16_t lap_of(std::uint64_t slot) noexcept {
  return static_cast<std::uint16_t>((slot / slot_count) + 1);
}

/// The position of a payload in the data ring. Positions keep growing and do not wrap. A payload
/// that would cross the end of the ring starts at the beginning instead.
constexpr std::uint64_t payload_start(std::uint64_t position, std::size_t size) noexcept {
  return (position % data_size) + size > data_size ? round_up(position, data_size) : position;
}

constexpr std::uint64_t payload_end(std::uint64_t position, std::size_t size) noexcept {
  return payload_start(position, size) + round_up(size, cache_line);
}

/// A `FrameHeader` as the two words of a slot.
using HeaderWords = std::array<std::uint64_t, 2>;

class RingWriter {
 public:
  explicit RingWriter(const Segment& segment) noexcept
      : rings_(&segment.outgoing()), reader_(&segment.peer()) {}

  bool has_room(std::size_t size) noexcept {
    if (slot_ - slots_read_ >= slot_count) [[unlikely]] {
      slots_read_ = reader_->slots_read.load(std::memory_order_acquire);
      if (slot_ - slots_read_ >= slot_count) {
        return false;
      }
    }
    if (size > inline_limit && payload_end(data_, size) - data_read_ > data_size) {
      data_read_ = reader_->data_read.load(std::memory_order_acquire);
      return payload_end(data_, size) - data_read_ <= data_size;
    }
    return true;
  }

  [[nodiscard]] std::byte* space(std::size_t size) const noexcept {
    return size <= inline_limit ? rings_->slots[slot_ % slot_count].payload.data()
                                : &rings_->data[payload_start(data_, size) % data_size];
  }

  /// Whether a frame that needs only a slot is known to fit, without reading the reader's position.
  [[nodiscard]] bool has_slot() const noexcept { return slot_ - slots_read_ < slot_count; }

  void commit(FrameHeader header) noexcept {
    if (header.size > inline_limit) {
      data_ = payload_end(data_, header.size);
    }
    header.reserved = lap_of(slot_);
    const auto words = std::bit_cast<HeaderWords>(header);
    Slot& slot = rings_->slots[slot_++ % slot_count];
    slot.word.store(words[1], std::memory_order_relaxed);
    slot.head.store(words[0], std::memory_order_release);
  }

  /// Once in every `batch` frames, takes ownership of the cache lines of the batch after the next,
  /// by storing to its free slots. Some processors ignore a prefetch of a cache line that another
  /// core also holds, but consecutive stores wait for their cache lines in parallel.
  void pretouch(std::size_t batch) const noexcept {
    if (slot_ % batch != 0) [[likely]] {
      return;
    }
    const std::uint64_t end = std::min(slot_ + (2 * batch), slots_read_ + slot_count);
    for (std::uint64_t each = slot_ + batch; each < end; ++each) {
      rings_->slots[each % slot_count].word.store(0, std::memory_order_relaxed);
    }
  }

  /// Takes ownership of the cache lines that a next payload of `size` bytes would use, if they are
  /// free. `size` is more than `inline_limit`.
  void pretouch_data(std::size_t size) noexcept {
    if (!has_room(size)) {
      return;
    }
    volatile std::byte* next = space(size);
    for (std::size_t offset = 0; offset < size; offset += cache_line) {
      next[offset] = std::byte();
    }
    touched_ = std::max(touched_, size);
  }

  /// Prefetches for writing the slot that is `ahead` slots after the next slot.
  void prefetch(std::size_t ahead) const noexcept {
    prefetch_for_write(&rings_->slots[(slot_ + ahead) % slot_count]);
  }

  /// Prefetches for writing `size` bytes of the data ring, `ahead` bytes after the next payload, if
  /// those bytes are free.
  void prefetch_data(std::size_t ahead, std::size_t size) const noexcept {
    if (data_ + ahead + size - data_read_ > data_size) {
      return;
    }
    for (std::size_t offset = 0; offset < size; offset += cache_line) {
      prefetch_for_write(&rings_->data[(data_ + ahead + offset) % data_size]);
    }
  }

  /// How many bytes of the rings have been written since the last `trim`.
  [[nodiscard]] std::uint64_t growth() const noexcept {
    return position() - trimmed_at_ + touched_;
  }

  /// Frees the pages that hold no unread data.
  void trim() noexcept {
    trimmed_at_ = position();
    touched_ = 0;
    discard_read(rings_->data, reader_->data_read.load(), data_);
    // Freed slots read as zeros, so they must not be freed if this lap or the next has the number
    // 0.
    if (lap_of(slot_) != 0 && lap_of(slot_ + slot_count) != 0) {
      discard_read(std::as_writable_bytes(std::span(rings_->slots)),
                   reader_->slots_read.load() * sizeof(Slot), slot_ * sizeof(Slot));
    }
  }

 private:
  [[nodiscard]] std::uint64_t position() const noexcept { return (slot_ * sizeof(Slot)) + data_; }

  static void discard_read(MutableBytes ring, std::uint64_t read, std::uint64_t written) noexcept {
    const std::size_t free = ring.size() - std::min(written - read, ring.size());
    const MutableBytes ahead = ring.subspan(written % ring.size());
    discard_shared(ahead.first(std::min(free, ahead.size())));
    discard_shared(ring.first(free - std::min(free, ahead.size())));
  }

  Rings* rings_;
  const Control* reader_;
  std::uint64_t slot_ = 0;
  std::uint64_t data_ = 0;
  std::uint64_t slots_read_ = 0;
  std::uint64_t data_read_ = 0;
  std::uint64_t trimmed_at_ = 0;
  /// The most that `pretouch_data` has written since the last `trim`.
  std::size_t touched_ = 0;
};

class RingReader {
 public:
  explicit RingReader(const Segment& segment) noexcept
      : rings_(&segment.incoming()), own_(&segment.own()) {}

  /// Reads the next frame's header, and returns false if that frame has not arrived.
  bool peek(FrameHeader& header) const noexcept {
    const Slot& slot = rings_->slots[slot_ % slot_count];
    const std::uint64_t head = slot.head.load(std::memory_order_acquire);
    header =
        std::bit_cast<FrameHeader>(HeaderWords{head, slot.word.load(std::memory_order_relaxed)});
    return header.reserved == lap_of(slot_);
  }

  /// `size` is at most `max_frame`.
  [[nodiscard]] Bytes payload(std::size_t size) const noexcept {
    return {size <= inline_limit ? rings_->slots[slot_ % slot_count].payload.data()
                                 : &rings_->data[payload_start(data_, size) % data_size],
            size};
  }

  void prefetch(std::size_t ahead) const noexcept {
    prefetch_for_read(&rings_->slots[(slot_ + ahead) % slot_count]);
  }

  /// Prefetches `size` bytes of the data ring, `ahead` bytes after the start of the next payload.
  void prefetch_data(std::size_t ahead, std::size_t size) const noexcept {
    for (std::size_t offset = 0; offset < size; offset += cache_line) {
      prefetch_for_read(&rings_->data[(data_ + ahead + offset) % data_size]);
    }
  }

  void advance(std::size_t size) noexcept {
    ++slot_;
    if (size > inline_limit) {
      data_ = payload_end(data_, size);
    }
  }

  /// Lets the writer reuse the space that has been read, once that is an eighth of either ring, and
  /// returns whether it did. A writer that waits for room thus gets room in large blocks, far from
  /// the cache lines that the reader is using.
  bool release() noexcept {
    if (!is_release_due() && data_ - released_data_ < data_size / 8) {
      return false;
    }
    released_slot_ = slot_;
    released_data_ = data_;
    publish_position();
    return true;
  }

  /// Whether enough slots have been read for `release` to take effect.
  [[nodiscard]] bool is_release_due() const noexcept {
    return slot_ - released_slot_ >= slot_count / 8;
  }

  /// Publishes the read position to the writer, which also needs it for `RingWriter::trim`.
  void publish_position() noexcept {
    own_->data_read.store(data_, std::memory_order_release);
    own_->slots_read.store(slot_, std::memory_order_release);
  }

 private:
  // Space that has been read but not released must never keep the largest frame out of the ring.
  static_assert((data_size / 8) + (2 * max_frame) <= data_size);

  const Rings* rings_;
  Control* own_;
  std::uint64_t slot_ = 0;
  std::uint64_t data_ = 0;
  std::uint64_t released_slot_ = 0;
  std::uint64_t released_data_ = 0;
};

}  // namespace verbline::detail::shm
