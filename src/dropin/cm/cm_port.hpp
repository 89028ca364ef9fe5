#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "dropin/cm/cm_link.hpp"
#include "dropin/device/fabric.hpp"

namespace verbline::detail::dropin {

class CmId;

/// A port of one rdma_cm port space that this process has claimed. Several ids may be bound to it,
/// at different addresses. It gives each incoming request to the id that listens at its address.
class CmPort final : CmLink::Handler, NonMovable {
 public:
  explicit CmPort(std::unique_ptr<Fabric::Claim> claim) noexcept : claim_(std::move(claim)) {}

  /// Throws `EADDRINUSE` if `id` cannot have `address` on this port, or cannot listen there.
  void check_free(const CmId& id, const IpAddress& address, bool listens) const;
  void add(CmId& id) { ids_.push_back(&id); }
  void remove(const CmId& id) noexcept { std::erase(ids_, &id); }

  /// Throws `EADDRINUSE` if no TCP port is left for it.
  void listen();

 private:
  void on_message(CmLink& link, CmMessageType type, const CmMessage& message) override;
  void on_link_closed(CmLink& link, const Error& /*cause*/) override { links_.erase(&link); }

  std::unique_ptr<Fabric::Claim> claim_;
  std::vector<CmId*> ids_;
  /// The links that no id has taken.
  std::map<const CmLink*, std::unique_ptr<CmLink>> links_;
};

}  // namespace verbline::detail::dropin
