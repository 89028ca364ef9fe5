#pragma once

#include <memory>
#include <span>
#include <string>
#include <verbline/lease.hpp>

#include "descriptor/descriptor_data.hpp"
#include "endpoint/grant/grant_base.hpp"

namespace verbline::detail {

/// The state behind a `Grant`: its secret and its leases. It needs the worker lock.
class GrantState final : public GrantBase, RemoteCall {
 public:
  /// `data` lacks only the grant's id.
  GrantState(WorkerTables& tables, std::shared_ptr<AccessRight> right,
             std::vector<GrantedRegion> regions, DescriptorData data, std::string name);

  [[nodiscard]] const DescriptorData& data() const noexcept { return data_; }
  [[nodiscard]] const std::string& name() const noexcept { return name_; }

  /// As `Grant::lease`.
  Ref<LeaseState> lease(Connection& peer, std::span<const ByteRange> ranges, Access rights,
                        const LeaseOptions& options);

 private:
  void check_lease(const Connection& peer, std::span<const ByteRange> ranges, Access rights) const;
  void on_ended(Errc why) override;
  void on_closing() noexcept override;

  /// A region was destroyed, perhaps on another thread.
  void call() override { revoke(); }

  DescriptorData data_;
  std::string name_;
  /// Those that have not ended.
  List<LeaseState, GrantState> leases_;
};

}  // namespace verbline::detail
