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
