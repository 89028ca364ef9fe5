#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>
#include <verbline/work_request.hpp>

namespace verbline::detail {

/// Maps the bytes of an mkey to ranges of regions. Each round takes bytes from every entry in
/// order. An interleaved layout can have many rounds, and a list layout has one.
class Layout {
 public:
  /// A contiguous range of memory, with the key of its region.
  struct Run {
    std::uint32_t key = 0;
    std::uint64_t address = 0;
    std::uint64_t length = 0;
  };

  /// A position in a layout. The layout must outlive the cursor.
  class Cursor {
   public:
    /// `offset` is within the layout.
    Cursor(const Layout& layout, std::uint64_t offset) noexcept;

    [[nodiscard]] const InterleavedEntry& entry() const noexcept {
      return layout_->entries_[index_];
    }

    /// The rest of the current entry in the current round.
    [[nodiscard]] Run run() const noexcept;

    /// Advances by `count` bytes, which are no more than the length of `run()`.
    void advance(std::uint64_t count) noexcept;

   private:
    const Layout* layout_;
    std::uint64_t round_;
    std::size_t index_ = 0;
    std::uint64_t offset_;
  };

  /// An empty layout.
  Layout() = default;

  /// These throw `invalid_argument`, naming the field.
  explicit Layout(std::span<const LocalBuffer> list);
  Layout(std::span<const InterleavedEntry> entries, std::uint32_t rounds);

  [[nodiscard]] bool is_interleaved() const noexcept { return interleaved_; }
  [[nodiscard]] const char* name() const noexcept { return interleaved_ ? "interleaved" : "list"; }
  [[nodiscard]] std::span<const InterleavedEntry> entries() const noexcept { return entries_; }
  [[nodiscard]] std::uint32_t rounds() const noexcept { return rounds_; }
  [[nodiscard]] std::uint64_t size() const noexcept { return rounds_ * round_size_; }

  /// The range from an entry's first byte in the first round to its last byte in the last round,
  /// including the gaps.
  [[nodiscard]] Run extent_of(const InterleavedEntry& entry) const noexcept;

 private:
  void add(const InterleavedEntry& entry);

  std::vector<InterleavedEntry> entries_;
  std::uint32_t rounds_ = 1;
  std::uint64_t round_size_ = 0;
  bool interleaved_ = false;
};

}  // namespace verbline::detail
