#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <verbline/detail/requests.hpp>

#include "endpoint/grant/grant_memory.hpp"
#include "runtime/worker_lock.hpp"
#include "util/recycler.hpp"

namespace verbline::detail {

class GrantTable;

/// A peer that copies to or from a grant's memory by itself, and so sends notices that get no
/// response. Its hook is linked until the grant has collected the last of those notices.
struct DirectImporter : Hook<> {
  Connection* connection = nullptr;
  GrantBase* grant = nullptr;
};

/// What a grant and a lease have in common: an access right, its memory, and the notices. The
/// public functions take the worker lock themselves, except for `add`, `deliver` and `end`.
class GrantBase : public Counted, public Hook<GrantTable> {
 public:
  /// The id by which frames name the grant or the lease.
  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }
  [[nodiscard]] const std::shared_ptr<AccessRight>& right() const noexcept { return right_; }
  [[nodiscard]] const std::shared_ptr<GrantMemory>& memory() const noexcept { return memory_; }

  /// Null once this is closed.
  [[nodiscard]] WorkerLock* worker_lock() const noexcept;

  void add(DirectImporter& importer, Connection& connection) noexcept;

  /// Completes a waiting `next_notice`, or else queues the notice and charges it to the quota of
  /// `from`.
  void deliver(Notice notice, Connection& from);

  [[nodiscard]] bool has_unread() const noexcept { return !unread_.empty(); }

  std::optional<Notice> take_notice();
  void await_notice(NoticeRequest& request);
  void cancel(NoticeRequest& request, Errc why);

  /// Queues a notice again, because the result of the request that got it will never be taken.
  void take_back(NoticeRequest& request);

  /// Revokes the access right, and collects the notices of the accesses that have succeeded.
  /// Waiting requests then fail with `why`. Only the first call has an effect. The progress thread
  /// may call it, but no thread that holds a pin.
  void end(Errc why);

  /// `end`, for the program.
  void revoke();

  /// Revokes the access right, drops the notices and detaches this from the worker's tables.
  /// Waiting requests fail with `why`.
  void close(Errc why) noexcept;

 protected:
  GrantBase(WorkerTables& tables, std::uint64_t id, std::shared_ptr<AccessRight> right,
            std::shared_ptr<GrantMemory> memory);

  /// Valid until `close` has returned.
  [[nodiscard]] WorkerTables& tables() const noexcept { return *tables_; }

  /// No byte moves any more, and the notices have been collected.
  virtual void on_ended(Errc why) = 0;
  virtual void on_closing() noexcept {}
  [[nodiscard]] virtual Error no_more_notices(Errc why) const;

 private:
  struct Unread {
    Notice notice;
    Connection* from = nullptr;
    std::uint64_t arrival = 0;
  };

  void complete_or_queue(Unread unread);
  Unread pop_oldest();
  void check_revoked();

  /// Null once this is closed.
  WorkerTables* tables_;
  std::uint64_t id_;
  std::shared_ptr<AccessRight> right_;
  std::shared_ptr<GrantMemory> memory_;
  std::deque<Unread, RecyclingAllocator<Unread>> unread_;
  std::uint64_t arrivals_ = 0;
  List<NoticeRequest> waits_;
  List<DirectImporter> direct_importers_;
  Errc ended_by_ = no_error;
};

}  // namespace verbline::detail
