#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <verbline/bytes.hpp>

#include "util/os/close_on_fork.hpp"
#include "util/os/fd.hpp"

namespace verbline::detail {

std::size_t page_size() noexcept;

/// Owns a memory mapping.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept
      : bytes_(std::exchange(other.bytes_, {})), in_child_(other.in_child_) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(in_child_, other.in_child_);
    return *this;
  }
  Mapping(const Mapping&) = delete;
  ~Mapping();

  /// Maps part of a file, shared. `offset` is a multiple of the page size.
  static Mapping shared(const Fd& file, std::uint64_t offset, std::size_t size, bool writable,
                        InChild in_child);

  /// Private zeroed memory, which uses no physical memory until it is touched.
  static Mapping anonymous(std::size_t size);

  [[nodiscard]] std::byte* data() const noexcept { return bytes_.data(); }
  [[nodiscard]] std::size_t size() const noexcept { return bytes_.size(); }

  /// Frees the pages of an anonymous mapping, which then reads as zeros.
  void discard() const noexcept;

 private:
  Mapping(int fd, std::uint64_t offset, std::size_t size, int protection, int flags);

  MutableBytes bytes_;
  InChild in_child_ = InChild::kept;
};

/// Frees the whole pages within a range of a shared mapping, for every process that maps them. The
/// pages then read as zeros. If the kernel does not overcommit, this does nothing, because the
/// pages would lose their reservation.
void discard_shared(MutableBytes bytes) noexcept;

/// Creates a memfd whose size nobody can change, so that touching its mapping raises no SIGBUS.
Fd create_sealed_memfd(const char* name, std::size_t size);

/// Allocates the file's pages now, so that a lack of memory is an error here and not a SIGBUS
/// later.
void reserve_pages(const Fd& file, std::size_t size);

/// Whether the kernel overcommits memory. If it does not, the first touch of a shared page that has
/// not been reserved can raise SIGBUS.
bool kernel_overcommits();

/// Whether a peer's `file` is a sealed memfd, of at least `size` bytes.
bool is_sealed_memfd(const Fd& file, std::uint64_t size) noexcept;

}  // namespace verbline::detail
