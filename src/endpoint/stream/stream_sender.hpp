#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/detail/message_requests.hpp>

namespace verbline::detail {

/// The sending side of one connection's byte stream.
class StreamSender : NonMovable {
 public:
  explicit StreamSender(Connection& connection) noexcept : connection_(&connection) {}

  void start(StreamSendRequest& send);

  /// Removes a request that is about to fail. If it was partly sent, that breaks the stream.
  void withdraw(StreamSendRequest& send);

  [[nodiscard]] bool is_broken() const noexcept { return state_ == State::broken; }
  [[nodiscard]] static bool is_fully_sent(const StreamSendRequest& send) noexcept {
    return send.has_begun && send.rest.empty();
  }

  void produce();

 private:
  enum class State : std::uint8_t { open, shut_down, broken };

  bool send_at_once(StreamSendRequest& send);
  bool send_part(StreamSendRequest& send);
  bool send_end();
  void note_sent(std::size_t size) noexcept;

  Connection* connection_;
  List<Request, InQueue> queued_;
  bool is_stalled_ = false;
  /// The state according to the frames that have been sent, not the requests that are queued.
  State state_ = State::open;
};

}  // namespace verbline::detail
