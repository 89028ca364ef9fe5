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

/// How a request ends that software has dealt with.
struct WcStatus {
  Status status = Status::success;
  /// More than the status says, or nothing.
  std::string why{};
};

/// What only some requests have.
struct WqeDetails {
  /// Something that a device keeps with a request.
  class DeviceState : NonMovable {
   public:
    virtual ~DeviceState() = default;
  };

  /// Of one that configures or invalidates an mkey.
  std::optional<MkeyChange> change;
  /// It came from `map_list` or `map_interleaved`.
  bool is_from_map_call = false;
  /// Of a raw WQE: its bytes if a card could take them, and what software makes of it.
  std::vector<std::byte> wqe;
  WcStatus fault;
  std::optional<DcAddress> target;
  std::unique_ptr<DeviceState> device_state;
};

/// Gives `wqe` details, if it has none yet.
WqeDetails& details_of(Wqe& wqe);

inline MkeyChange* change_of(const Wqe& wqe) noexcept {
  return wqe.details != nullptr && wqe.details->change ? &*wqe.details->change : nullptr;
}

}  // namespace verbline::detail
