#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <verbline/active_message.hpp>

#include "async/loop.hpp"

// Active messages that have arrived, and the receives that wait for them.

namespace verbline::detail {

/// One active message. Its header follows it in memory, and then its payload unless that has only
/// been announced. Until a receive has it, there is no share in it.
class alignas(16) Letter final : public Counted,
                                 public Hook<>,
                                 public Hook<Letter>,
                                 public Hook<Connection> {
 public:
  /// `bytes` are copied.
  static Letter& create(Connection& from, AmId id, Bytes bytes, std::size_t header_size);

  /// An empty one that can be used again and again, for the messages that fit in its `room`.
  static Letter& create_reusable(Hub& hub);
  [[nodiscard]] MutableBytes room() noexcept {
    return {reinterpret_cast<std::byte*>(this) + sizeof(Letter), reusable_room};
  }

  /// Says whose message it holds. `size` includes the header.
  void label(PeerId of, AmId to, std::size_t size, std::size_t header_size) noexcept {
    sender = of;
    id = to;
    payload_size = size - header_size;
    header_size_ = static_cast<std::uint16_t>(header_size);
    size_ = static_cast<std::uint32_t>(size);
  }

  [[nodiscard]] Bytes bytes() const noexcept {
    return {reinterpret_cast<const std::byte*>(this) + sizeof(Letter), size_};
  }
  [[nodiscard]] Bytes header() const noexcept { return bytes().first(header_size_); }
  [[nodiscard]] bool is_announced() const noexcept { return send_id != 0; }

  /// What it takes of its sender's credit.
  [[nodiscard]] std::size_t cost() const noexcept;

  /// The connection of its sender, or null if that has been forgotten. It needs the baton.
  [[nodiscard]] Connection* connection() const noexcept;

  /// Gives up a payload that has been neither fetched nor declined.
  void decline();

  /// Destroys one that is waiting, and frees its credit.
  void drop();

  /// Destroys one in which there is no share.
  void discard() noexcept;

  Hub* hub = nullptr;
  /// Set once the program has it.
  Ref<Hub> share_in_hub;
  PeerId sender = PeerId::none;
  std::uint64_t payload_size = 0;
  /// The sender's name for an announced payload.
  std::uint64_t send_id = 0;
  /// Set only while it waits.
  Connection* from = nullptr;
  AmId id = 0;
  bool is_settled = false;

 private:
  static constexpr std::size_t reusable_room = 256;

  void destroy() noexcept override;

  bool is_reusable_ = false;
  std::uint16_t header_size_ = 0;
  std::uint32_t size_ = 0;
};

/// One peer's queue for each id that its endpoint has ever received on. Its letters are in the
/// worker's queues as well.
class PeerBoxes {
 private:
  friend class LetterBoxes;

  /// One of the two is empty.
  struct Box {
    List<Letter, Connection> letters;
    List<ActiveReceiveRequest> receives;
  };

  Box* find(AmId id) noexcept {
    if (boxes_.empty()) [[likely]] {
      return nullptr;
    }
    const auto found = boxes_.find(id);
    return found != boxes_.end() ? &found->second : nullptr;
  }

  [[nodiscard]] bool awaits(AmId id) noexcept {
    const Box* box = find(id);
    return box != nullptr && !box->receives.empty();
  }

  std::unordered_map<AmId, Box> boxes_;
};

/// A worker's queue for each id. Use it under the baton.
class LetterBoxes : Pinned {
 public:
  explicit LetterBoxes(Loop& loop) noexcept : loop_(&loop) {}
  ~LetterBoxes();

  [[nodiscard]] bool is_awaited(AmId id, PeerBoxes& from) {
    return !box_of(id).receives.empty() || !for_any_id_.empty() || from.awaits(id);
  }

  /// Whether a new letter with this id would go to `receive`, were that posted on the worker now.
  [[nodiscard]] bool is_next_for(const ActiveReceiveRequest& receive, AmId id, PeerBoxes& from) {
    if (receive.id && *receive.id != id) {
      return false;
    }
    const Box& box = box_of(id);
    return box.receives.empty() && !from.awaits(id) &&
           (receive.id ? box.letters.empty() : by_arrival_.empty() && for_any_id_.empty());
  }

  /// Gives a new letter, whose cost has been spent, to the oldest receive for its sender and id, or
  /// else for its id, or else for any id; or has it wait.
  void deliver(Letter& letter);

  /// Gives `receive` the oldest letter, or has it wait.
  void post(ActiveReceiveRequest& receive);

  /// The same for a receive that is tied to `sender`.
  void post(ActiveReceiveRequest& receive, Connection& sender);

  /// Fails the receives that wait for a connection that has ended.
  void fail_tied(Connection& sender);

  /// Drops the letters, and fails the receives.
  void shut_down();

  // One reusable letter is kept at hand, so a task that drops each message before it receives the
  // next needs no other. Only the worker's thread uses these three, so they need no baton.

  Letter& spare(Hub& hub) {
    if (spare_ == nullptr) [[unlikely]] {
      spare_ = &Letter::create_reusable(hub);
    }
    return *spare_;
  }
  void use_spare() noexcept { spare_ = nullptr; }

  /// False if there is one already.
  bool keep_as_spare(Letter& letter) noexcept {
    if (spare_ != nullptr) {
      return false;
    }
    spare_ = &letter;
    return true;
  }

 private:
  /// One of the two is empty.
  struct Box {
    List<Letter> letters;
    List<ActiveReceiveRequest> receives;
  };

  Box& box_of(AmId id) {
    if (last_box_ == nullptr || id != last_id_) [[unlikely]] {
      last_box_ = &boxes_[id];
      last_id_ = id;
    }
    return *last_box_;
  }

  void hand_over_waiting(Letter& letter, ActiveReceiveRequest& receive);
  void hand_over(Letter& letter, ActiveReceiveRequest& receive) noexcept;

  Loop* loop_;
  std::unordered_map<AmId, Box> boxes_;
  List<Letter, Letter> by_arrival_;
  List<ActiveReceiveRequest> for_any_id_;
  Letter* spare_ = nullptr;
  Box* last_box_ = nullptr;
  AmId last_id_ = 0;
};

}  // namespace verbline::detail
