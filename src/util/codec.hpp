#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>
#include <verbline/bytes.hpp>

namespace verbline::detail {

// Frames are sent as raw structs, and the wire format, like this codec, is little-endian.
static_assert(std::endian::native == std::endian::little && sizeof(void*) == 8,
              "Verbline needs a little-endian 64-bit machine");

/// Appends fields to a growing buffer.
class Encoder {
 public:
  template <std::unsigned_integral T>
  void number(T value) {
    bytes(bytes_of(value));
  }

  void bytes(Bytes data) {
    // Without this, g++ 16 warns of an impossible length in `resize`.
    if (data.empty()) {
      return;
    }
    const std::size_t at = buffer_.size();
    buffer_.resize(at + data.size());
    std::ranges::copy(data, buffer_.data() + at);
  }

  /// Appends a length byte and up to 255 characters. Longer text is truncated.
  void text(std::string_view characters) {
    characters = characters.substr(0, UINT8_MAX);
    number(static_cast<std::uint8_t>(characters.size()));
    bytes(bytes_of(characters));
  }

  [[nodiscard]] Bytes view() const noexcept { return buffer_; }

 private:
  std::vector<std::byte> buffer_;
};

/// Reads fields from untrusted bytes. A read past the end returns zeros, and makes `ok` false
/// permanently.
class Decoder {
 public:
  explicit Decoder(Bytes data) noexcept : rest_(data) {}

  template <std::unsigned_integral T>
  T number() noexcept {
    return std::bit_cast<T>(array<sizeof(T)>());
  }

  template <std::size_t size>
  std::array<std::byte, size> array() noexcept {
    std::array<std::byte, size> value{};
    std::ranges::copy(bytes(size), value.begin());
    return value;
  }

  Bytes bytes(std::size_t size) noexcept {
    if (size > rest_.size()) {
      ok_ = false;
      rest_ = {};
      return {};
    }
    const Bytes taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  std::string text() { return std::string(text_of(bytes(number<std::uint8_t>()))); }

  /// Marks the input as invalid, so that `ok` is false.
  void reject() noexcept { ok_ = false; }

  [[nodiscard]] bool ok() const noexcept { return ok_; }
  [[nodiscard]] Bytes rest() const noexcept { return rest_; }

 private:
  Bytes rest_;
  bool ok_ = true;
};

}  // namespace verbline::detail
