#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/work_request.hpp>

#include "support/data.hpp"

namespace verbline::test {

/// Builds a work queue entry in the byte layout of mlx5, segment by segment.
class Wqe {
 public:
  enum Code : std::uint8_t {
    nop = 0x00,
    write = 0x08,
    write_with_immediate = 0x09,
    send = 0x0a,
    send_with_immediate = 0x0b,
    read = 0x10,
    compare_swap = 0x11,
    fetch_add = 0x12,
  };
  static constexpr std::uint8_t signalled = 0x08;

  Wqe(std::uint8_t code, std::uint32_t queue_pair, std::uint8_t flags = signalled,
      std::uint32_t immediate = 0, std::uint16_t stream = 0) {
    add(code, 4).add(queue_pair << 8U, 4).add(stream, 3).add(flags, 1).add(immediate, 4).close();
  }

  Wqe& dc_address(std::uint64_t key, std::uint32_t number) {
    add(key, 8).add(0x8000'0000U | number, 4);
    bytes.resize(bytes.size() + 36);
    return close();
  }
  Wqe& remote(RemoteAddress at) { return add(at.address, 8).add(at.key, 4).close(); }
  Wqe& operands(std::uint64_t value, std::uint64_t expected) {
    return add(value, 8).add(expected, 8).close();
  }
  Wqe& pointer(LocalBuffer to) {
    return add(to.length, 4).add(to.key, 4).add(to.address, 8).close();
  }
  Wqe& inline_data(Bytes data) {
    add(0x8000'0000U + data.size(), 4);
    bytes.insert(bytes.end(), data.begin(), data.end());
    return close();
  }

  [[nodiscard]] WorkRequest request(std::uint64_t id = 0) const {
    return WorkRequest::raw_wqe(bytes, id);
  }

  Buffer bytes;

 private:
  Wqe& add(std::uint64_t value, std::size_t size) {
    for (; size > 0; --size) {
      bytes.push_back(static_cast<std::byte>(value >> (8 * (size - 1))));
    }
    return *this;
  }

  /// Pads the last segment, and counts it.
  Wqe& close() {
    bytes.resize((bytes.size() + 15) / 16 * 16);
    bytes[7] = static_cast<std::byte>(bytes.size() / 16);
    return *this;
  }
};

}  // namespace verbline::test
