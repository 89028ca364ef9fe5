#pragma once

#include <cstdint>
#include <verbline/detail/message_requests.hpp>
#include <verbline/detail/promise.hpp>
#include <verbline/detail/requests.hpp>

#include "endpoint/frames.hpp"
#include "util/copy.hpp"

namespace verbline::detail {

/// What the first frame of a message carries besides the payload or the RTS.
struct Envelope {
  explicit Envelope(const SendRequest& send) noexcept
      : is_active(send.kind == Request::Kind::am_send), word(send.tag) {
    if (is_active) {
      const auto& active = static_cast<const ActiveSendRequest&>(send);
      header = active.header;
      call_id = bytes_of(active.call_id).first(call_id_size(active.role));
      word = ActiveWord(send.tag, header_size(), active.role).word();
    }
  }

  /// The size of the header on the wire.
  [[nodiscard]] std::size_t header_size() const noexcept { return header.size() + call_id.size(); }

  /// Copies the header as it is on the wire.
  void copy_header(std::byte* to) const noexcept {
    copy_bytes(to, header);
    copy_bytes(to + header.size(), call_id);
  }

  bool is_active;
  Bytes header;
  Bytes call_id;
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

  /// Sends or queues a call that is in the `RequestQueue`.
  void send_or_queue(CallRequest& call);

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
