#pragma once

#include <cstdint>
#include <ranges>
#include <span>
#include <type_traits>
#include <verbline/bytes.hpp>

/// \file
/// Types with which work requests refer to memory, by an address and a key.

namespace verbline {

/// The rights of a region, a window, an mkey or a queue pair. Combine them with `|`.
enum class MemoryAccess : std::uint8_t {
  none = 0,  ///< Local reading, which is always allowed.
  local_write = 1,
  remote_write = 2,
  remote_read = 4,
  remote_atomic = 8,
  bind_window = 16,  ///< For a region: memory windows may be bound to it.
  zero_based = 32,   ///< For a memory window: its first byte has the address zero.
};

constexpr MemoryAccess operator|(MemoryAccess left, MemoryAccess right) noexcept {
  return static_cast<MemoryAccess>(static_cast<unsigned>(left) | static_cast<unsigned>(right));
}
constexpr bool allows(MemoryAccess rights, MemoryAccess wanted) noexcept {
  return (rights | wanted) == rights;
}

/// One entry of a scatter-gather list, like `ibv_sge`. Get one from `MemoryRegion::local` or
/// `Mkey::local`.
struct LocalBuffer {
  constexpr LocalBuffer(std::uint64_t start, std::uint32_t size, std::uint32_t local_key) noexcept
      : address(start), length(size), key(local_key) {}

  /// Memory without a key, which only an inline request can use.
  static LocalBuffer unregistered(Bytes bytes);

  std::uint64_t address;
  std::uint32_t length;
  std::uint32_t key;
};

/// One entry of an interleaved layout. In the first round the entry supplies the bytes of `first`.
/// After each round its address advances by `first.length + skip`, which is at most 65535.
struct InterleavedEntry {
  LocalBuffer first;
  std::uint32_t skip = 0;
};

/// An address and an rkey in the peer's memory. The owner gets one from `MemoryRegion::remote`, and
/// may send its bytes to the peer by any means.
struct RemoteAddress {
  /// An empty address, into which the bytes of an address can be received.
  explicit constexpr RemoteAddress() = default;
  constexpr RemoteAddress(std::uint64_t start, std::uint32_t remote_key) noexcept
      : address(start), key(remote_key) {}

  constexpr RemoteAddress operator+(std::uint64_t offset) const noexcept {
    return {address + offset, key};
  }

  bool operator==(const RemoteAddress&) const = default;

  std::uint64_t address = 0;
  std::uint32_t key = 0;
  /// Replaces padding, so that sending the struct leaks no uninitialised bytes.
  std::uint32_t reserved = 0;
};
static_assert(std::has_unique_object_representations_v<RemoteAddress>);

/// No buffer, one buffer, or a view of a list of buffers. A list must stay valid until its request
/// has been posted or has started.
class BufferList {
 public:
  constexpr BufferList() = default;
  constexpr BufferList(LocalBuffer buffer) noexcept : one_(buffer) {}
  template <class List>
    requires std::is_convertible_v<const List&, std::span<const LocalBuffer>>
  constexpr BufferList(const List& buffers) noexcept : many_(buffers) {}

  /// A temporary list could be destroyed before the request is posted.
  template <std::ranges::range List>
    requires(!std::ranges::borrowed_range<List>)
  BufferList(List&& buffers) = delete;

  [[nodiscard]] constexpr std::span<const LocalBuffer> list() const noexcept {
    return one_.length != 0 ? std::span(&one_, 1) : many_;
  }

 private:
  LocalBuffer one_{0, 0, 0};
  std::span<const LocalBuffer> many_;
};

}  // namespace verbline
