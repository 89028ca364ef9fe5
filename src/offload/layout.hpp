#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>
#include <verbline/work_request.hpp>

namespace verbline::detail {

/// Where the bytes of an mkey lie: its entries in turn, round after round. A list has one round.
class Layout {
 public:
  /// Bytes that lie together, under a region's key.
  struct Run {
    std::uint32_t key = 0;
    std::uint64_t address = 0;
    std::uint64_t length = 0;
  };

  /// A place in a layout, which outlives it.
  class Cursor {
   public:
    /// `offset` is within the layout.
    Cursor(const Layout& layout, std::uint64_t offset) noexcept;

    [[nodiscard]] const InterleavedEntry& entry() const noexcept {
      return layout_->entries_[index_];
    }

    /// The rest of the present entry in this round.
    [[nodiscard]] Run run() const noexcept;

    /// Moves on within that.
    void advance(std::uint64_t count) noexcept;

   private:
    const Layout* layout_;
    std::uint64_t round_;
    std::size_t index_ = 0;
    std::uint64_t offset_;
  };

  /// One without bytes.
  Layout() = default;

  /// These throw `invalid_argument`, naming the field.
  explicit Layout(std::span<const LocalBuffer> list);
  Layout(std::span<const InterleavedEntry> entries, std::uint32_t rounds);

  [[nodiscard]] bool is_interleaved() const noexcept { return interleaved_; }
  [[nodiscard]] const char* name() const noexcept { return interleaved_ ? "interleaved" : "list"; }
  [[nodiscard]] std::span<const InterleavedEntry> entries() const noexcept { return entries_; }
  [[nodiscard]] std::uint32_t rounds() const noexcept { return rounds_; }
  [[nodiscard]] std::uint64_t size() const noexcept { return rounds_ * round_size_; }

  /// From an entry's first byte to its last, with the gaps.
  [[nodiscard]] Run extent_of(const InterleavedEntry& entry) const noexcept;

 private:
  void add(const InterleavedEntry& entry);

  std::vector<InterleavedEntry> entries_;
  std::uint32_t rounds_ = 1;
  std::uint64_t round_size_ = 0;
  bool interleaved_ = false;
};

}  // namespace verbline::detail
