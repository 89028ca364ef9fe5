#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <verbline/active_message.hpp>

#include "endpoint/frames.hpp"
#include "endpoint/message/unexpected_queue.hpp"
#include "runtime/loop.hpp"
#include "util/with_payload.hpp"

// Active messages that have arrived, and the receives that wait for them.

namespace verbline::detail {

/// The descriptor of one received active message. The header follows the descriptor in memory, and
/// then the payload, unless the message uses rendezvous. The reference count is zero until a
/// receive takes the descriptor.
class alignas(16) AmDesc final : public Counted, public UnexpectedMsg {
 public:
  /// `start` and `rest` are the header and, if it has arrived, the payload. They are copied.
  static AmDesc& create(Connection& from, ActiveWord word, std::uint64_t arrival, Bytes start,
                        Bytes rest = {});

  /// Makes an empty descriptor that can be reused for any message that fits in its `room`.
  static AmDesc& create_reusable(WorkerTables& tables);
  [[nodiscard]] MutableBytes room() noexcept { return {payload_behind(*this), reusable_room}; }

  /// Records the sender, id, arrival number and sizes of the message. `size` includes the header.
  void set_envelope(PeerId peer, ActiveWord word, std::uint64_t number, std::size_t size) noexcept {
    sender = peer;
    tag = word.id;
    role = word.role;
    arrival = number;
    payload_size = size - word.header_size;
    header_size_ = word.header_size;
    size_ = static_cast<std::uint32_t>(size);
  }

  /// Makes this the descriptor of a rendezvous message, whose payload is still at the sender.
  void attach_rts(PendingRts& rts) noexcept;

  [[nodiscard]] AmId id() const noexcept { return static_cast<AmId>(tag); }
  [[nodiscard]] Bytes bytes() const noexcept { return {payload_behind(*this), size_}; }
  [[nodiscard]] ActiveWord word() const noexcept { return {tag, header_size_, role}; }
  /// The program's header, without the id of a call.
  [[nodiscard]] Bytes header() const noexcept {
    return bytes().first(header_size_ - call_id_size(role));
  }
  /// For a call or a response.
  [[nodiscard]] std::uint64_t call_id() const {
    return value_of<std::uint64_t>(bytes().first(header_size_).last(call_id_size(role)));
  }
  [[nodiscard]] bool is_rendezvous() const noexcept { return send_id != 0; }

  /// The connection of the sender, or null if that is no longer listed. It needs the worker lock.
  [[nodiscard]] Connection* connection() const noexcept;

  /// Declines a rendezvous payload, unless it has been fetched or declined already.
  void decline();

  /// Destroys a descriptor that the program never got, without declining its payload.
  void drop();

  /// Destroys a descriptor that has no references.
  void discard() noexcept;

  WorkerTables* tables = nullptr;
  /// Keeps the tables alive once the program has the descriptor.
  Ref<WorkerTables> tables_ref;
  PeerId sender = PeerId::none;
  std::uint64_t payload_size = 0;
  /// The send id from the RTS. Zero for an eager message.
  std::uint64_t send_id = 0;
  /// A copy of the payload, if a fetch completed but its result was never taken.
  std::unique_ptr<std::byte[]> fetched;  // NOLINT(*-avoid-c-arrays)
  bool is_settled = false;

 private:
  static constexpr std::size_t reusable_room = 256;

  void destroy() noexcept override;

  bool is_reusable_ = false;
  std::uint16_t header_size_ = 0;
  std::uint32_t size_ = 0;
};

/// The active-message receives that wait for one particular peer, by id.
class EpAmQueues {
 private:
  friend class AmQueues;

  /// Null if no receive waits for `id`.
  List<ActiveReceiveRequest>* find(AmId id) noexcept {
    if (receives_.empty()) [[likely]] {
      return nullptr;
    }
    const auto found = receives_.find(id);
    return found != receives_.end() && !found->second.empty() ? &found->second : nullptr;
  }

  std::unordered_map<AmId, List<ActiveReceiveRequest>> receives_;
};

/// The unexpected active messages of a worker, and its posted receives. It needs the worker lock.
class AmQueues : NonMovable {
 public:
  AmQueues(Loop& loop, const CreditPools& budget) noexcept : loop_(&loop), unexpected_(budget) {}
  ~AmQueues();

  UnexpectedQueue& unexpected() noexcept { return unexpected_; }

  [[nodiscard]] bool is_awaited(AmId id, EpAmQueues& from) {
    return !receives_for(id).empty() || !for_any_id_.empty() || from.find(id) != nullptr;
  }

  /// Whether a new message with this id would go to `receive`, if `receive` were posted on the
  /// worker now.
  [[nodiscard]] bool is_next_for(const ActiveReceiveRequest& receive, AmId id, EpAmQueues& from) {
    if (receive.id && *receive.id != id) {
      return false;
    }
    return unexpected_.empty() && receives_for(id).empty() && from.find(id) == nullptr &&
           (receive.id || for_any_id_.empty());
  }

  /// Gives a message to the oldest receive for its sender and id, or else for its id, or else for
  /// any id. If there is no such receive, the message is queued as unexpected. A response goes to
  /// its call instead.
  void deliver(AmDesc& desc);

  /// Gives `receive` the oldest unexpected message that matches, or posts the receive.
  void post(ActiveReceiveRequest& receive);

  /// The same for a receive that accepts messages only from `sender`.
  void post(ActiveReceiveRequest& receive, Connection& sender);

  /// Fails the receives that wait for a connection that has ended.
  void fail_source_matched(Connection& sender);

  /// Fails every posted receive.
  void shut_down();

  // One reusable descriptor is cached, so a task that drops each message before it receives the
  // next allocates none. Only the worker's thread calls the next three functions, so they need no
  // worker lock.

  AmDesc& spare(WorkerTables& tables) {
    if (spare_ == nullptr) [[unlikely]] {
      spare_ = &AmDesc::create_reusable(tables);
    }
    return *spare_;
  }
  void use_spare() noexcept { spare_ = nullptr; }

  /// Returns false if a descriptor is cached already.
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

  bool take_unexpected(ActiveReceiveRequest& receive, PeerId sender);
  void complete_receive(AmDesc& desc, ActiveReceiveRequest& receive);

  Loop* loop_;
  UnexpectedQueue unexpected_;
  std::unordered_map<AmId, List<ActiveReceiveRequest>> receives_;
  List<ActiveReceiveRequest> for_any_id_;
  AmDesc* spare_ = nullptr;
  List<ActiveReceiveRequest>* last_receives_ = nullptr;
  AmId last_id_ = 0;
};

}  // namespace verbline::detail
