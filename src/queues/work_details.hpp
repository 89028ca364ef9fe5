#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <verbline/dc.hpp>

#include "memory/mkey_state.hpp"
#include "queues/work.hpp"

namespace verbline::detail {

/// How a request ends that software has dealt with.
struct Ending {
  Status status = Status::success;
  /// More than the status says, or nothing.
  std::string why{};
};

/// What only some requests have.
struct WorkDetails {
  /// Something that a device keeps with a request.
  class Baggage : Pinned {
   public:
    virtual ~Baggage() = default;
  };

  /// Of one that configures or invalidates an mkey.
  std::optional<MkeyChange> change;
  /// It came from `map_list` or `map_interleaved`.
  bool is_one_call = false;
  /// Of a raw WQE: its bytes if a card could take them, and what software makes of it.
  std::vector<std::byte> wqe;
  Ending fault;
  std::optional<DcAddress> target;
  std::unique_ptr<Baggage> baggage;
};

/// Gives `work` details, if it has none yet.
WorkDetails& details_of(Work& work);

inline MkeyChange* change_of(const Work& work) noexcept {
  return work.details != nullptr && work.details->change ? &*work.details->change : nullptr;
}

}  // namespace verbline::detail
