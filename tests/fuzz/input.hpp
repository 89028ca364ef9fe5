#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <iostream>

#include "support/data.hpp"
#include "util/codec.hpp"

namespace verbline::test {

/// A fuzzer's bytes, as choices. Past their end each choice is the first.
class Input : public detail::Decoder {
 public:
  Input(const std::uint8_t* data, std::size_t size)
      : Decoder(std::as_bytes(std::span(data, size))) {}

  std::uint8_t byte() { return number<std::uint8_t>(); }
  std::size_t below(std::size_t limit) { return byte() % limit; }
  Bytes up_to(std::size_t size) { return bytes(std::min(size, rest().size())); }
  [[nodiscard]] bool has_more() const { return !rest().empty(); }

  /// Mostly one of `telling` or a small number, since chance would seldom find those.
  std::uint64_t word(std::initializer_list<std::uint64_t> telling) {
    const std::size_t choice = below(telling.size() + 4);
    if (choice < telling.size()) {
      return std::data(telling)[choice];
    }
    switch (choice - telling.size()) {
      case 0:
        return byte();
      case 1:
        return number<std::uint16_t>();
      case 2:
        return 0 - std::uint64_t{number<std::uint16_t>()};
      default:
        return number<std::uint64_t>();
    }
  }
};

inline void require(const testing::AssertionResult& holds, const char* what) {
  if (!holds) {
    std::cerr << "FAILED: " << what << ": " << holds.message() << '\n';
    std::abort();
  }
}

inline void require(bool holds, const char* what) {
  require(testing::AssertionResult(holds), what);
}

inline bool is_printable(std::string_view text) {
  return std::ranges::all_of(text, [](char each) { return each >= ' ' && each <= '~'; });
}

}  // namespace verbline::test
