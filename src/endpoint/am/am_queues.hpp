#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <verbline/active_message.hpp>

#include "endpoint/message/unexpected_queue.hpp"
#include "runtime/loop.hpp"
#include "util/with_payload.hpp"

// Active messages that have arrived, and the receives that wait for them.

namespace verbline::detail {

/// One active message. Its header follows it in memory, and then its payload unless that has only
/// been announced. Until a receive has it, there is no share in it.
class alignas(16) AmDesc final : public Counted, public UnexpectedMsg {
 public:
  /// The header and the payload are copied.
  static AmDesc& create(Connection& from, AmId id, std::uint64_t arrival, Bytes header,
                        Bytes payload);

  /// An empty one that can be used again and again, for the messages that fit in its `room`.
  static AmDesc& create_reusable(WorkerTables& tables);
  [[nodiscard]] MutableBytes room() noexcept { return {payload_behind(*this), reusable_room}; }

  /// Says whose message it holds. `size` includes the header.
  void label(PeerId of, AmId to, std::uint64_t number, std::size_t size,
             std::size_t header_size) noexcept {
    sender = of;
    tag = to;
    arrival = number;
    payload_size = size - header_size;
    header_size_ = static_cast<std::uint16_t>(header_size);
    size_ = static_cast<std::uint32_t>(size);
  }

  /// Makes it the AM descriptor of an announced payload.
  void stand_for(PendingRts& pending) noexcept;

  [[nodiscard]] AmId id() const noexcept { return static_cast<AmId>(tag); }
  [[nodiscard]] Bytes bytes() const noexcept { return {payload_behind(*this), size_}; }
  [[nodiscard]] Bytes header() const noexcept { return bytes().first(header_size_); }
  [[nodiscard]] bool is_rendezvous() const noexcept { return send_id != 0; }

  /// The connection of its sender, or null if that has been forgotten. It needs the worker lock.
  [[nodiscard]] Connection* connection() const noexcept;

  /// Gives up a payload that has been neither fetched nor declined.
  void decline();

  /// Destroys one that the program never got, without declining it.
  void drop();

  /// Destroys one in which there is no share.
  void discard() noexcept;

  WorkerTables* tables = nullptr;
  /// Set once the program has it.
  Ref<WorkerTables> tables_ref;
  PeerId sender = PeerId::none;
  std::uint64_t payload_size = 0;
  /// The sender's name for an announced payload.
  std::uint64_t send_id = 0;
  /// The payload, if a fetch got it and was then given up.
  std::unique_ptr<std::byte[]> fetched;  // NOLINT(*-avoid-c-arrays)
  bool is_settled = false;

 private:
  static constexpr std::size_t reusable_room = 256;

  void destroy() noexcept override;

  bool is_reusable_ = false;
  std::uint16_t header_size_ = 0;
  std::uint32_t size_ = 0;
};

/// The receives that wait for one peer alone, by id.
class EpAmQueues {
 private:
  friend class AmQueues;

  /// Null if none waits.
  List<ActiveReceiveRequest>* find(AmId id) noexcept {
    if (receives_.empty()) [[likely]] {
      return nullptr;
    }
    const auto found = receives_.find(id);
    return found != receives_.end() && !found->second.empty() ? &found->second : nullptr;
  }

  std::unordered_map<AmId, List<ActiveReceiveRequest>> receives_;
};

/// A worker's active messages, and its receives for them. Use it under the worker lock.
class AmQueues : NonMovable {
 public:
  AmQueues(Loop& loop, const CreditPools& budget) noexcept : loop_(&loop), waiting_(budget) {}
  ~AmQueues();

  UnexpectedQueue& waiting() noexcept { return waiting_; }

  [[nodiscard]] bool is_awaited(AmId id, EpAmQueues& from) {
    return !receives_for(id).empty() || !for_any_id_.empty() || from.find(id) != nullptr;
  }

  /// Whether a new AM descriptor with this id would go to `receive`, were that posted on the worker
  /// now.
  [[nodiscard]] bool is_next_for(const ActiveReceiveRequest& receive, AmId id, EpAmQueues& from) {
    if (receive.id && *receive.id != id) {
      return false;
    }
    return waiting_.empty() && receives_for(id).empty() && from.find(id) == nullptr &&
           (receive.id || for_any_id_.empty());
  }

  /// Gives an AM descriptor to the oldest receive for its sender and id, or else for its id, or
  /// else for any id; or has it wait.
  void deliver(AmDesc& desc);

  /// Gives `receive` the oldest AM descriptor, or has it wait.
  void post(ActiveReceiveRequest& receive);

  /// The same for a receive that is tied to `sender`.
  void post(ActiveReceiveRequest& receive, Connection& sender);

  /// Fails the receives that wait for a connection that has ended.
  void fail_source_matched(Connection& sender);

  /// Fails the receives.
  void shut_down();

  // One reusable AM descriptor is kept at hand, so a task that drops each message before it
  // receives the next needs no other. Only the worker's thread uses these three, so they need no
  // worker lock.

  AmDesc& spare(WorkerTables& tables) {
    if (spare_ == nullptr) [[unlikely]] {
      spare_ = &AmDesc::create_reusable(tables);
    }
    return *spare_;
  }
  void use_spare() noexcept { spare_ = nullptr; }

  /// False if there is one already.
  bool keep_as_spare(AmDesc& desc) noexcept {
    if (spare_ != nullptr) {
      return false;
    }
    spare_ = &desc;
    return true;
  }

 private:
  List<ActiveReceiveRequest>& receives_for(AmId id) {
    if (last_receives_ == nullptr || id != last_id_) [[unlikely]] {
      last_receives_ = &receives_[id];
      last_id_ = id;
    }
    return *last_receives_;
  }

  bool take_waiting(ActiveReceiveRequest& receive, PeerId sender);
  void hand_over(AmDesc& desc, ActiveReceiveRequest& receive);

  Loop* loop_;
  UnexpectedQueue waiting_;
  std::unordered_map<AmId, List<ActiveReceiveRequest>> receives_;
  List<ActiveReceiveRequest> for_any_id_;
  AmDesc* spare_ = nullptr;
  List<ActiveReceiveRequest>* last_receives_ = nullptr;
  AmId last_id_ = 0;
};

}  // namespace verbline::detail
