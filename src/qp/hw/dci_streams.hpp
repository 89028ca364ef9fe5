#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "ib/mlx5/mlx5_qp.hpp"
#include "qp/send_queue.hpp"

namespace verbline::detail::hw {

/// The streams of a DC initiator that are in error. The device flushes the WQEs of such a stream,
/// and continues with the other streams.
class DciStreams {
 public:
  /// The explanation for a WQE that is flushed because of its stream.
  static std::string flush_reason(std::uint16_t id) {
    return fmt::format("stream {} is in error", id);
  }

  [[nodiscard]] bool is_in_error(std::uint16_t id) const { return in_error_.contains(id); }
  void set_error(std::uint16_t id) { in_error_.insert(id); }
  void clear() noexcept { in_error_.clear(); }

  /// Takes a stream out of error. `wqes` is the send queue of `qp`.
  void reset(std::uint16_t id, const WqeList& wqes, ib::Mlx5QpEx& qp) {
    // mlx5dv_dci_stream_id_reset(3) requires that all WQEs of the stream have been flushed.
    bool is_busy = false;
    wqes.in_flight().for_each([&](const Wqe& wqe) { is_busy |= wqe.stream == id; });
    if (is_busy) {
      throw system_error(fmt::format("stream {} has requests that are still to be flushed", id),
                         EBUSY);
    }
    qp.reset_stream(id);
    in_error_.erase(id);
  }

 private:
  std::set<std::uint16_t> in_error_;
};

}  // namespace verbline::detail::hw
