#pragma once

#include <cstddef>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>

namespace verbline {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

/// The bytes of a contiguous range's elements, or of one trivially copyable object. Those of a
/// string literal include its final zero; those of a `std::string_view` do not.
template <class T>
Bytes bytes_of(const T& data) noexcept {
  if constexpr (std::ranges::contiguous_range<const T>) {
    static_assert(std::is_trivially_copyable_v<std::ranges::range_value_t<const T>>);
    return std::as_bytes(std::span(data));
  } else {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>);
    return std::as_bytes(std::span(&data, 1));
  }
}

/// The same, to be written.
template <class T>
MutableBytes mutable_bytes_of(T& data) noexcept {
  if constexpr (std::ranges::contiguous_range<T>) {
    static_assert(std::is_trivially_copyable_v<std::ranges::range_value_t<T>>);
    return std::as_writable_bytes(std::span(data));
  } else {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>);
    return std::as_writable_bytes(std::span(&data, 1));
  }
}

inline std::string_view text_of(Bytes bytes) noexcept {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace verbline
