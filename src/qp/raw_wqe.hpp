#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>
#include <verbline/work_request.hpp>

// Decodes send WQEs in the format of mlx5, in which every number is big-endian.

namespace verbline::detail {

/// The offset of the flags byte in the control segment, and two of its bits.
inline constexpr std::size_t wqe_flags_offset = 11;
inline constexpr std::byte wqe_signalled{0x08};
inline constexpr std::byte wqe_small_fence{0x20};

/// On a DC initiator, an address vector follows the control segment. Its first 12 bytes hold the DC
/// key and the target's number, and the rest describes the path to the target.
inline constexpr std::size_t wqe_address_offset = 16;
inline constexpr std::size_t wqe_address_size = 48;
inline constexpr std::size_t wqe_path_offset = wqe_address_offset + 12;

/// The attributes of the QP that a WQE is checked against.
struct WqeRules {
  std::uint32_t queue_pair = 0;
  std::uint32_t max_buffers = 0;
  std::uint32_t max_inline = 0;
  bool is_dc = false;
};

struct DecodedWqe {
  /// The WQE, cut to the size that its control segment gives. Empty if the input is shorter than
  /// that size, or if the size is too large for the QP.
  Bytes bytes;
  /// Why software cannot execute the WQE. Empty if it can.
  std::string fault;

  /// The opcode is `no_operation` for a NOP. `request.local` is not set; see `buffers`.
  RequestFields request;
  /// Inline buffers point into the WQE.
  std::vector<LocalBuffer> buffers;
  std::uint64_t dc_key = 0;
  std::uint32_t dc_number = 0;
};

/// Accepts any input. A malformed WQE is reported in `DecodedWqe::fault`.
DecodedWqe decode_wqe(Bytes wqe, const WqeRules& rules);

}  // namespace verbline::detail
