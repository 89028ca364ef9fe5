#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>
#include <verbline/work_request.hpp>

// The send queue entries of mlx5, in which every number is big-endian.

namespace verbline::detail {

/// Where the flags are, and two of them.
inline constexpr std::size_t wqe_flags_offset = 11;
inline constexpr std::byte wqe_signalled{0x08};
inline constexpr std::byte wqe_small_fence{0x20};

/// On a DC initiator an address follows the control segment. Its first 12 bytes name the key and
/// the target, and the rest the way there.
inline constexpr std::size_t wqe_address_offset = 16;
inline constexpr std::size_t wqe_address_size = 48;
inline constexpr std::size_t wqe_path_offset = wqe_address_offset + 12;

/// What a queue pair allows.
struct WqeRules {
  std::uint32_t queue_pair = 0;
  std::uint32_t max_buffers = 0;
  std::uint32_t max_inline = 0;
  bool is_dc = false;
};

struct DecodedWqe {
  /// As many bytes as it says that it has. None unless they are there, and fit the queue pair.
  Bytes bytes;
  /// Why software cannot carry it out, if it cannot.
  std::string fault;

  /// Its opcode is `raw_wqe` for a NOP, and it lacks `local`.
  RequestFields request;
  /// Those that are inline point into the WQE.
  std::vector<LocalBuffer> buffers;
  std::uint64_t dc_key = 0;
  std::uint32_t dc_number = 0;
};

/// It takes any bytes at all.
DecodedWqe decode_wqe(Bytes wqe, const WqeRules& rules);

}  // namespace verbline::detail
