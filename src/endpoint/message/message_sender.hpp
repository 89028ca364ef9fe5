#pragma once

#include <cstdint>
#include <verbline/detail/message_requests.hpp>
#include <verbline/detail/promise.hpp>
#include <verbline/detail/requests.hpp>

#include "endpoint/frames.hpp"
#include "util/slot_table.hpp"

namespace verbline::detail {

/// The sending half of tagged and active messages on one connection.
///
/// A short message goes whole, in an `eager` frame. A long or synchronous one is announced, and
/// stays in its buffer until a receive matches it. The receiver then copies it, or asks for frames.
/// A short one that is refused credit is announced too, so that later ones can still be matched.
class MessageSender : NonMovable {
 public:
  explicit MessageSender(Connection& connection) noexcept : connection_(&connection) {}

  /// Puts a short message straight into a link that is being polled, if nothing is in its way.
  bool send_at_once(SendRequest& send);
  bool send_at_once(ActiveSendRequest& send);

  /// Enters the worker lock and takes on any send, or fails it.
  static void take_on(SendRequest& send);

  /// `send_at_once`, if the worker lock is at hand too.
  template <class Send>
  static bool sends_quickly(Send& send);

  /// Forgets a send that is about to fail. Nothing touches its buffers afterwards.
  void withdraw(SendRequest& send);

  void produce_messages();
  void produce_data();

  /// Helps the receiver with one piece. Returns false if there is nothing to help with.
  bool work();

  void on_cts(std::uint64_t id);
  void on_put_assist(std::uint64_t id, RemoteKey target);
  void on_pause(std::uint64_t id);
  void on_ats(std::uint64_t id);

  /// Gives its memory back. Every send has been withdrawn.
  void close() noexcept { pending_ = {}; }

 private:
  /// An announced message. Its hook is in `streaming_` or `assisting_`, or in neither.
  struct Outbound : Hook<>, Recycled {
    SendRequest* send = nullptr;
    std::uint64_t length = 0;
    std::uint64_t key = 0;
    RemoteKey target;
    Cursor cursor;
    std::uint64_t sent = 0;
    bool is_asked_for = false;
  };

  bool send_eagerly(SendRequest& send, std::uint64_t length);
  bool rts(SendRequest& send, std::uint64_t length, bool is_overflow);
  [[nodiscard]] bool is_short(const SendRequest& send, std::uint64_t size) const noexcept;
  void request_rts_credit(std::size_t cost);
  [[nodiscard]] bool may_send_at_once(Connection& connection, std::size_t cost) const noexcept;
  static bool put_message(const SendRequest& send, FrameType type, std::uint64_t word,
                          Bytes message);
  static bool put_joined(const ActiveSendRequest& send);
  void release(Outbound& outbound) noexcept;

  Connection* connection_;
  List<Request, InQueue> queued_;
  SlotTable<Outbound> pending_;
  List<Outbound> streaming_;
  List<Outbound> assisting_;
};

}  // namespace verbline::detail
