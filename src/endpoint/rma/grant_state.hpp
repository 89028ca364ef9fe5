#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <verbline/detail/requests.hpp>

#include "descriptor/descriptor_data.hpp"
#include "memory/access_right.hpp"
#include "runtime/worker_lock.hpp"
#include "util/recycler.hpp"

namespace verbline::detail {

class GrantTable;

/// A peer that copies to or from a grant's memory by itself, and so sends notices that get no
/// response. Its hook is linked until the grant has collected the last of those notices.
struct DirectImporter : Hook<> {
  Connection* connection = nullptr;
  GrantState* grant = nullptr;
};

/// The state behind a `Grant`: its access right, its secret and its notices. The functions take the
/// worker lock themselves, except for `add`, `deliver` and the constructor.
class GrantState final : public Counted, public Hook<GrantTable>, RemoteCall {
 public:
  /// `data` lacks only the grant's id.
  GrantState(WorkerTables& tables, std::shared_ptr<AccessRight> right, DescriptorData data);

  [[nodiscard]] const DescriptorData& data() const noexcept { return data_; }
  [[nodiscard]] const std::shared_ptr<AccessRight>& right() const noexcept { return right_; }

  void add(DirectImporter& importer, Connection& connection) noexcept;

  /// Completes a waiting `next_notice`, or else queues the notice and charges it to the quota of
  /// `from`.
  void deliver(const Notice& notice, Connection& from);

  [[nodiscard]] bool has_unread() const noexcept { return !unread_.empty(); }

  std::optional<Notice> take_notice();
  void await_notice(NoticeRequest& request);
  void cancel(NoticeRequest& request, Errc why);

  /// Queues a notice again, because the result of the request that got it will never be taken.
  void take_back(const NoticeRequest& request);

  /// Revokes the access right, and collects the notices of the accesses that have succeeded.
  void revoke();

  /// Revokes the grant, drops its notices and detaches it from the worker's tables. Waiting
  /// requests fail with `why`.
  void close(Errc why) noexcept;

 private:
  struct Unread {
    Notice notice;
    Connection* from = nullptr;
    std::uint64_t arrival = 0;
  };

  void complete_or_queue(const Unread& unread);
  Unread pop_oldest();
  void check_revoked();

  /// The region was destroyed, perhaps on another thread.
  void call() override { revoke(); }

  [[nodiscard]] WorkerLock* worker_lock() const noexcept;
  [[nodiscard]] Error no_more_notices() const;

  /// Null once the grant is closed.
  WorkerTables* tables_;
  std::shared_ptr<AccessRight> right_;
  DescriptorData data_;
  std::deque<Unread, RecyclingAllocator<Unread>> unread_;
  std::uint64_t arrivals_ = 0;
  List<NoticeRequest> waits_;
  List<DirectImporter> direct_importers_;
  Errc ended_by_ = Errc::revoked;
};

}  // namespace verbline::detail
