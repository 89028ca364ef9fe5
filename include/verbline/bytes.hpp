#pragma once

#include <cstddef>
#include <cstring>
#include <optional>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>

namespace verbline {

/// A read-only view of a buffer. It does not own the memory.
using Bytes = std::span<const std::byte>;

/// A writable view of a buffer. It does not own the memory.
using MutableBytes = std::span<std::byte>;

namespace detail {

/// True for pointers and views. Their bytes are an address, which means nothing to a peer.
template <class T>
inline constexpr bool is_reference_like = std::is_pointer_v<T> || std::ranges::borrowed_range<T>;
template <class T>
inline constexpr bool is_reference_like<std::optional<T>> = is_reference_like<T>;

template <class T>
constexpr void require_plain() noexcept {
  static_assert(std::is_trivially_copyable_v<T>, "only a trivially copyable type is its bytes");
  static_assert(!is_reference_like<std::remove_cv_t<T>>,
                "these are the bytes of a pointer or a view; pass what it refers to");
}

template <class T>
auto elements_of(T&& data) noexcept {
  static_assert(std::is_lvalue_reference_v<T> || std::ranges::borrowed_range<T>,
                "the bytes of a temporary would dangle; name it first");
  if constexpr (std::ranges::contiguous_range<T>) {
    require_plain<std::ranges::range_value_t<T>>();
    return std::span(std::ranges::data(data), std::ranges::size(data));
  } else {
    require_plain<std::remove_reference_t<T>>();
    return std::span(&data, 1);
  }
}

[[noreturn]] void throw_wrong_size(std::size_t given, std::size_t wanted);

}  // namespace detail

/// The bytes of a contiguous range's elements, or of one trivially copyable object. The bytes of a
/// string literal include its terminating zero; the bytes of a `std::string_view` do not.
template <class T>
Bytes bytes_of(T&& data) noexcept {
  return std::as_bytes(detail::elements_of(static_cast<T&&>(data)));
}

/// Like `bytes_of`, but the view is writable.
template <class T>
MutableBytes mutable_bytes_of(T&& data) noexcept {
  return std::as_writable_bytes(detail::elements_of(static_cast<T&&>(data)));
}

/// Copies an object out of `bytes`, which need not be aligned. Throws `invalid_argument` unless
/// their size is `sizeof(T)`. For bytes from a peer, use only types for which every bit pattern is
/// a valid value, which excludes `bool`.
template <class T>
T value_of(Bytes bytes) {
  detail::require_plain<T>();
  if (bytes.size() != sizeof(T)) {
    detail::throw_wrong_size(bytes.size(), sizeof(T));
  }
  T value{};
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

/// Views the same memory as characters.
inline std::string_view text_of(Bytes bytes) noexcept {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace verbline
