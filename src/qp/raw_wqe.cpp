#include "qp/raw_wqe.hpp"

#include <algorithm>
#include <array>
#include <concepts>
#include <utility>

#include "qp/wqe.hpp"
#include "util/errors.hpp"
#include "util/units.hpp"

namespace verbline::detail {
namespace {

constexpr std::size_t segment_size = 16;
constexpr std::uint32_t top_bit = 0x8000'0000;

constexpr std::array<std::pair<std::uint8_t, Opcode>, 8> opcodes{{
    {0x00, no_operation},
    {0x08, Opcode::write},
    {0x09, Opcode::write_with_immediate},
    {0x0a, Opcode::send},
    {0x0b, Opcode::send_with_immediate},
    {0x10, Opcode::read},
    {0x11, Opcode::compare_swap},
    {0x12, Opcode::fetch_add},
}};

template <class... Args>
[[noreturn]] void malformed(fmt::format_string<Args...> format, Args&&... args) {
  throw make_error(Errc::invalid_argument, format, std::forward<Args>(args)...);
}

template <std::unsigned_integral T>
T number_at(Bytes segment, std::size_t offset) noexcept {
  std::uint64_t value = 0;
  for (const std::byte byte : segment.subspan(offset, sizeof(T))) {
    value = (value << 8U) | std::to_integer<std::uint64_t>(byte);
  }
  return static_cast<T>(value);
}

Bytes take(Bytes& rest, std::size_t size, const char* what) {
  if (rest.size() < size) {
    malformed("its size leaves no room for {}", what);
  }
  const Bytes segment = rest.first(size);
  rest = rest.subspan(size);
  return segment;
}

/// Reads the fields of the control segment that are the same for every opcode, known or not.
void read_control(Bytes wqe, const WqeRules& rules, DecodedWqe& decoded) {
  if (wqe.size() < segment_size) {
    malformed("it has {} bytes, and a control segment has 16", wqe.size());
  }
  const auto flags = number_at<std::uint8_t>(wqe, wqe_flags_offset);
  decoded.request.options = {.signalled = (flags & 0x08U) != 0,
                             .solicited = (flags & 0x02U) != 0,
                             .fence = (flags & (0x80U | 0x20U)) != 0};
  decoded.request.stream = rules.is_dc ? number_at<std::uint16_t>(wqe, 9) : std::uint16_t{0};
  const std::size_t size = (number_at<std::uint8_t>(wqe, 7) & 0x3fU) * segment_size;
  if (size == 0 || size > wqe.size()) {
    malformed("it says that it has {} bytes, and has {}", size, wqe.size());
  }
  const std::size_t max_size = (3 * segment_size) + (rules.is_dc ? wqe_address_size : 0) +
                               std::max(rules.max_buffers * segment_size,
                                        round_up(std::size_t{rules.max_inline} + 4, segment_size));
  if (size > max_size) {
    malformed("it has {} bytes, and max_buffers and max_inline allow {}", size, max_size);
  }
  decoded.bytes = wqe.first(size);
}

void read_data(Bytes rest, const WqeRules& rules, DecodedWqe& decoded) {
  RequestOptions& options = decoded.request.options;
  options.inline_data = !rest.empty() && (number_at<std::uint32_t>(rest, 0) & top_bit) != 0;
  while (!rest.empty()) {
    const auto head = number_at<std::uint32_t>(rest, 0);
    if (((head & top_bit) != 0) != options.inline_data) {
      malformed("it has both pointers and inline data");
    }
    if (options.inline_data) {
      const std::size_t length = head & ~top_bit;
      const Bytes segment = take(rest, round_up(length + 4, segment_size), "its inline data");
      decoded.buffers.push_back(LocalBuffer::unregistered(segment.subspan(4, length)));
    } else {
      const Bytes segment = take(rest, segment_size, "a pointer");
      decoded.buffers.emplace_back(number_at<std::uint64_t>(segment, 8), head != 0 ? head : top_bit,
                                   number_at<std::uint32_t>(segment, 4));
    }
  }
  const Opcode opcode = decoded.request.opcode;
  const std::uint64_t length = length_of(decoded.buffers);
  if (options.inline_data && (!carries_data(opcode) || length > rules.max_inline)) {
    malformed("it is a {} with {} bytes inline; sends and writes may have {}", to_string(opcode),
              length, rules.max_inline);
  }
  if (!options.inline_data && decoded.buffers.size() > rules.max_buffers) {
    malformed("it has {} pointers, and max_buffers is {}", decoded.buffers.size(),
              rules.max_buffers);
  }
  if (is_atomic(opcode) && (decoded.buffers.size() != 1 || length != sizeof(std::uint64_t))) {
    malformed("an atomic has one pointer, to 8 bytes");
  }
}

void read_request(const WqeRules& rules, DecodedWqe& decoded) {
  Bytes rest = decoded.bytes;
  const Bytes control = take(rest, segment_size, "the control segment");
  const auto code = number_at<std::uint8_t>(control, 3);
  const auto* known = std::ranges::find(opcodes, code, &std::pair<std::uint8_t, Opcode>::first);
  if (known == opcodes.end() || control[0] != std::byte{0}) {
    malformed("the opcode {:#x} with the modifier {:#x} is not known", code,
              number_at<std::uint8_t>(control, 0));
  }
  if (const std::uint32_t number = number_at<std::uint32_t>(control, 4) >> 8U;
      number != rules.queue_pair) {
    malformed("it names the queue pair {:#x}", number);
  }
  RequestFields& request = decoded.request;
  request.opcode = known->second;
  if (request.opcode == no_operation) {
    return;
  }
  request.immediate = number_at<std::uint32_t>(control, 12);
  if (rules.is_dc) {
    const Bytes address = take(rest, wqe_address_size, "the DC address");
    const auto number = number_at<std::uint32_t>(address, 8);
    if ((number & top_bit) == 0) {
      malformed("the top bit of its DC target's number is clear");
    }
    decoded.dc_key = number_at<std::uint64_t>(address, 0);
    decoded.dc_number = number & ~top_bit;
  }
  if (!is_send(request.opcode)) {
    const Bytes remote = take(rest, segment_size, "the remote address");
    request.remote = {number_at<std::uint64_t>(remote, 0), number_at<std::uint32_t>(remote, 8)};
  }
  if (is_atomic(request.opcode)) {
    const Bytes operands = take(rest, segment_size, "the operands");
    request.operand = number_at<std::uint64_t>(operands, 0);
    request.expected = number_at<std::uint64_t>(operands, 8);
  }
  read_data(rest, rules, decoded);
}

}  // namespace

DecodedWqe decode_wqe(Bytes wqe, const WqeRules& rules) {
  DecodedWqe decoded;
  try {
    read_control(wqe, rules, decoded);
    read_request(rules, decoded);
  } catch (const Error& error) {
    decoded.fault = fmt::format("the WQE is malformed: {}", error.what());
    decoded.request.opcode = no_operation;
    decoded.request.options.inline_data = false;
    decoded.buffers.clear();
  }
  return decoded;
}

}  // namespace verbline::detail
