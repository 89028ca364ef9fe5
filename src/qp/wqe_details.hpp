#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <verbline/dc.hpp>

#include "memory/mkey_state.hpp"
#include "qp/wqe.hpp"

namespace verbline::detail {

/// The completion status of a WQE that software has executed or rejected.
struct WcStatus {
  Status status = Status::success;
  /// An explanation for the error message, or empty for the status's default explanation.
  std::string why{};
};

/// The fields that only a few WQEs need, such as those of offloads and DC. They are kept apart so
/// that `Wqe` stays small.
struct WqeDetails {
  /// A base for state that a device attaches to a WQE, such as a staging buffer.
  class DeviceState : NonMovable {
   public:
    virtual ~DeviceState() = default;
  };

  /// Set if the WQE configures or invalidates an mkey.
  std::optional<MkeyChange> change;
  /// Whether `change` comes from `map_list` or `map_interleaved`.
  bool is_from_map_call = false;
  /// For a raw WQE: its bytes, if a card could take them, and the status with which software
  /// completes the WQE when it cannot execute it.
  std::vector<std::byte> wqe;
  WcStatus fault;
  std::optional<DcAddress> target;
  std::unique_ptr<DeviceState> device_state;
};

/// Returns the details of `wqe`, and creates them if necessary.
WqeDetails& details_of(Wqe& wqe);

inline MkeyChange* change_of(const Wqe& wqe) noexcept {
  return wqe.details != nullptr && wqe.details->change ? &*wqe.details->change : nullptr;
}

}  // namespace verbline::detail
