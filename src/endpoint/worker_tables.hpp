#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>
#include <verbline/detail/requests.hpp>

#include "endpoint/am/am_queues.hpp"
#include "endpoint/connection.hpp"
#include "endpoint/flow/credit_pool.hpp"
#include "endpoint/tag/posted_receives.hpp"
#include "runtime/loop.hpp"

namespace verbline::detail {

/// What a caller with a grant's descriptor must know, and may do.
struct GrantPass {
  Secret secret{};
  bool allow_messages = false;
};

/// What a worker's connections share: the matcher, the budget and the grants. Use it under the
/// worker lock.
class WorkerTables final : public Counted {
 public:
  WorkerTables(Loop& loop, std::size_t budget, Clock::duration keep_alive)
      : loop_(loop),
        budget_(budget),
        tagged_(budget_),
        am_(loop, budget_),
        keep_alive_(keep_alive) {}

  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }
  [[nodiscard]] const CreditPools& budget() const noexcept { return budget_; }
  CreditPools& budget() noexcept { return budget_; }
  CreditPools& budget_for(Transport transport) noexcept {
    return transport == Transport::ucx ? unlimited_budget_ : budget_;
  }
  [[nodiscard]] Clock::duration keep_alive() const noexcept { return keep_alive_; }

  /// Aborts the connections, closes the grants and fails every operation.
  void shut_down() noexcept;
  void reopen() noexcept { shut_down_ = false; }
  [[nodiscard]] bool is_shut_down() const noexcept { return shut_down_; }

  // Connections. One is known until it has ended and none of its messages or notices waits.

  Ref<Connection> adopt(EstablishedLink established_link, const Session& session);

  /// Gives a stand-in for a connection that has been destroyed.
  Ref<Connection> find(PeerId id);

  /// The connection that keeps a message which a receive gives back, or null if that is dropped.
  Ref<Connection> find_keeper(PeerId id);

  /// The same for the messages whose senders UCX does not name. Its id is `PeerId::none`.
  void adopt_anonymous(EstablishedLink established_link, const Session& session);

  /// Null if it is not known. This touches no share.
  [[nodiscard]] Connection* known(PeerId id) const noexcept;

  /// Keeps the counters of one that is ending.
  void note_ended(const Connection& connection, bool lost) noexcept;
  [[nodiscard]] WorkerCounters counters() const noexcept;

  void remember(Connection& connection);
  void forget(PeerId id);
  void note_destroyed(const Connection& connection) noexcept;

  /// Called under the worker lock for each connection that is forgotten, if it is set.
  std::function<void(PeerId)> on_forgotten;

  [[nodiscard]] std::vector<Ref<Connection>> connections() const;

  // Grants. One is known until it is revoked.

  std::uint64_t add_grant(GrantState& grant);
  void remove_grant(std::uint64_t id) noexcept;
  [[nodiscard]] GrantState* find_grant(std::uint64_t id) const noexcept;

  /// This one needs no worker lock.
  [[nodiscard]] std::optional<GrantPass> pass_for(std::uint64_t grant_id) const;

  // Messages

  PostedReceives& posted() noexcept { return posted_; }
  PostedReceives& probes() noexcept { return probes_; }
  AmQueues& am() noexcept { return am_; }
  UnexpectedQueue& tagged() noexcept { return tagged_; }
  UnexpectedQueue& queue_of(const UnexpectedMsg& message) noexcept {
    return message.is_active ? am_.waiting() : tagged_;
  }

  /// The stalled connections whose messages have receives.
  List<MessageReceiver, Stalled>& stalled() noexcept { return stalled_; }

  /// Gives queued messages the receives that wait for stalled peers.
  void yield_stalled_receives() {
    stalled().for_each([](MessageReceiver& each) { each.yield_receives(); });
  }

  /// Numbers a message that has just come.
  std::uint64_t next_arrival() noexcept { return ++arrivals_; }

  /// The connection that last left a message in its link for want of a receive, or null; see
  /// `RecvInPlace`.
  Connection* paused_connection = nullptr;

  /// Gives a numbered receive the oldest message that fits, or has it wait.
  void post(ReceiveRequest& receive);
  void probe(ProbeRequest& probe);
  [[nodiscard]] std::optional<TagInfo> peek(const TagFilter& filter);

  /// Has a message wait, and tells the probes.
  void enqueue(TagDesc& desc);

  /// These end a receive that is not posted, or a probe.
  void finish(TagRequest& request, const TagInfo& info) noexcept {
    request.Hook<InOrder>::unlink();
    request.info = info;
    loop_->finish(request);
  }
  void fail(TagRequest& request, Error error);

  /// Fails the receives and probes that wait for a connection that has ended.
  void fail_source_matched(Connection& connection);

 private:
  Ref<Connection> adopt_as(PeerId id, EstablishedLink established_link, const Session& session);
  TagDesc* find_tagged(const TagFilter& filter);
  TagDesc* find_tagged(const TagRequest& request);

  Ref<Loop> loop_;
  PostedReceives posted_;
  std::uint64_t arrivals_ = 0;
  CreditPools budget_;
  /// UCX cannot hold a sender back, so its peers draw on one without an end.
  CreditPools unlimited_budget_{CreditPools::endless};
  UnexpectedQueue tagged_;
  PostedReceives probes_;
  AmQueues am_;
  List<MessageReceiver, Stalled> stalled_;
  Clock::duration keep_alive_;
  bool shut_down_ = false;

  std::map<PeerId, Ref<Connection>> known_;
  /// Changing it takes both the worker lock and the mutex.
  std::unordered_map<std::uint64_t, GrantState*> grants_;
  mutable std::mutex grants_mutex_;
  /// All that point to this hub, known or not.
  List<Connection, WorkerTables> attached_connections_;
  std::unordered_map<PeerId, Connection*> attached_by_id_;
  List<GrantState, WorkerTables> attached_grants_;
  EndpointCounters of_ended_;
  std::uint64_t connections_lost_ = 0;
  std::uint64_t last_peer_ = 0;
  std::uint64_t last_grant_ = 0;
};

}  // namespace verbline::detail
