#pragma once

#include <cstdint>
#include <verbline/detail/message_requests.hpp>
#include <verbline/detail/promise.hpp>
#include <verbline/detail/requests.hpp>

#include "endpoint/frames.hpp"

namespace verbline::detail {

/// What the first frame of a message carries besides the payload or the RTS.
struct Envelope {
  explicit Envelope(const SendRequest& send) noexcept
      : is_active(send.kind == Request::Kind::am_send),
        header(is_active ? static_cast<const ActiveSendRequest&>(send).header : Bytes()),
        word(is_active ? ActiveWord(send.tag, header.size()).word() : send.tag) {}

  bool is_active;
  Bytes header;
  std::uint64_t word;
};

/// The sending side of tagged and active messages on one connection.
///
/// A short message is sent eagerly, in one frame. A long or synchronous message uses rendezvous:
/// this class sends the RTS, and `RndvSender` does the rest. A short message that is refused credit
/// uses rendezvous too, so that later messages can still be matched.
class MessageSender : NonMovable {
 public:
  explicit MessageSender(Connection& connection) noexcept : connection_(&connection) {}

  /// Puts a short message directly into a link that is being polled. Returns false if earlier sends
  /// are queued, or if credit or room is lacking.
  bool send_at_once(SendRequest& send);
  bool send_at_once(ActiveSendRequest& send);

  /// Takes the worker lock, and then sends, queues or fails any send.
  static void start_slow_path(SendRequest& send);

  /// Calls `send_at_once` if the fast path of the worker lock is available.
  template <class Send>
  static bool try_fast_send(Send& send);

  /// Removes a send that is about to fail. Nothing touches its buffers afterwards.
  void withdraw(SendRequest& send);

  void produce();

 private:
  bool send_eagerly(SendRequest& send, std::uint64_t length);
  bool send_rts(SendRequest& send, std::uint64_t length, bool is_overflow);
  [[nodiscard]] bool is_short(const SendRequest& send, std::uint64_t size) const noexcept;
  void request_rts_credit(std::size_t cost);
  [[nodiscard]] bool may_send_at_once(Connection& connection, std::size_t cost) const noexcept;
  static bool put_message(const SendRequest& send, FrameType type, std::uint64_t word,
                          Bytes message);
  static bool put_joined(const ActiveSendRequest& send);

  Connection* connection_;
  List<Request, InQueue> queued_;
};

}  // namespace verbline::detail
