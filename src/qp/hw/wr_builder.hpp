#pragma once

#include <cstdint>
#include <optional>

#include "ib/wr_list.hpp"
#include "qp/hw/offload_emulator.hpp"

namespace verbline::detail::hw {

/// Translates a QP's WQEs into `ibv_send_wr`s, and decides which of them are signalled.
class WrBuilder : NonMovable {
 public:
  /// `depth` is the most WQEs that are posted at a time.
  WrBuilder(const Qp& qp, HwKeyTable& keys, OffloadEmulator& offloads, std::uint32_t depth) noexcept
      : qp_(&qp), keys_(&keys), port_(&keys.pd().port()), offloads_(&offloads), depth_(depth) {}

  /// Appends a request for `wqe`, which will be posted with the sequence `number`, or returns why
  /// `wqe` is invalid. A WQE that only `Mlx5Poster` can build gets the opcode `IBV_WR_DRIVER1`.
  WcStatus add(Wqe& wqe, std::uint64_t number, ib::SendList& list);

  /// A fenced WQE must not be built until the WQEs before this number have completed. They include
  /// reads whose data the CPU may have to copy, which the device's fence does not wait for.
  [[nodiscard]] std::uint64_t fence_until() const noexcept { return fence_until_; }

  /// The device's send queue is empty, and the next WQE will have `number`.
  void restart_at(std::uint64_t number) noexcept { last_signalled_ = number; }

  /// Call this once the QP has been destroyed.
  void release_buffers() noexcept { inline_copies_.reset(); }

 private:
  unsigned send_flags(const Wqe& wqe, std::uint64_t number, bool is_inline) noexcept;
  LocalBuffer copy_inline_data(const Wqe& wqe, std::uint64_t number);

  const Qp* qp_;
  HwKeyTable* keys_;
  const ib::Port* port_;
  OffloadEmulator* offloads_;
  std::uint32_t depth_;
  std::uint64_t last_signalled_ = 0;
  std::uint64_t fence_until_ = 0;
  /// Holds inline data that exceeds the device's inline limit, in one slot for each posted WQE.
  std::optional<ib::RegisteredBuffer> inline_copies_;
};

}  // namespace verbline::detail::hw
