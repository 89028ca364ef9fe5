#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <verbline/bytes.hpp>
#include <verbline/detail/message_requests.hpp>
#include <verbline/peer_id.hpp>
#include <verbline/task.hpp>

namespace verbline {

/// Names one of a worker's queues of active messages.
using AmId = std::uint16_t;

/// The maximum size of an active message's header, in bytes.
inline constexpr std::size_t max_am_header = 4096;

using AmSend = Awaitable<detail::ActiveSendRequest>;
using AmReceive = Awaitable<detail::ActiveReceiveRequest>;
using AmFetch = Awaitable<detail::FetchRequest>;

/// An active message that `am_recv` has received, or `Endpoint::call` has returned. Use it on its
/// worker's thread.
///
/// A short payload arrives with the message. A long payload stays with the sender, whose send waits
/// until the payload is fetched or declined. Destroying the message declines the payload.
class ActiveMessage {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  ActiveMessage() = default;
  ActiveMessage(ActiveMessage&&) noexcept = default;
  ActiveMessage& operator=(ActiveMessage&&) noexcept = default;
  ActiveMessage(const ActiveMessage&) = delete;
  ActiveMessage& operator=(const ActiveMessage&) = delete;
  ~ActiveMessage() = default;

  [[nodiscard]] AmId id() const;

  /// `PeerId::none` for a UCX peer that has not asked for a reply.
  [[nodiscard]] PeerId sender() const;

  /// The header is valid as long as the message, and is aligned for any scalar type. Only a header
  /// from a UCX peer can be longer than `max_am_header`.
  [[nodiscard]] Bytes header() const&;
  void header() const&& = delete;

  [[nodiscard]] std::uint64_t payload_size() const;

  /// The payload, if it arrived with the message. It is valid as long as the message.
  [[nodiscard]] std::optional<Bytes> payload() const&;
  void payload() const&& = delete;

  /// Copies the payload, short or long, to the start of `buffer`, which must outlive the operation.
  /// If `buffer` is too small, the fetch fails with `truncated` and can be tried again. A cancelled
  /// fetch consumes nothing, and can also be tried again. Otherwise, a long payload can be fetched
  /// only once.
  AmFetch fetch(MutableBytes buffer);

  /// Completes the send of a long payload successfully, without transferring the payload. The
  /// header stays valid.
  void decline();

  /// Calls `Endpoint::am_send` on the connection to the sender. `header` and `payload` must outlive
  /// the operation. This message need not, unless they point into it. Fails with `unsupported` if
  /// `sender()` is `PeerId::none`.
  AmSend reply(AmId id, Bytes header, Bytes payload = {}) const;

  /// Whether the message is the request of an `Endpoint::call`.
  [[nodiscard]] bool is_call() const;

  /// Sends the response for which that call waits. It is sent as `reply` sends a message, and
  /// succeeds even if the call has ended meanwhile. Only the first response to a call counts. Fetch
  /// a long payload first, because the response cancels its send. Throws `invalid_argument` unless
  /// `is_call()`.
  AmSend respond(Bytes header, Bytes payload = {}) const;

 private:
  friend detail::ActiveReceiveRequest;
  friend detail::CallRequest;

  explicit ActiveMessage(detail::Ref<detail::AmDesc> desc) noexcept : desc_(std::move(desc)) {}

  detail::Ref<detail::AmDesc> desc_;
};

/// @cond
inline ActiveMessage detail::ActiveReceiveRequest::take() noexcept {
  if (tables) {
    pass_tables_to_desc();
  }
  return ActiveMessage(std::move(desc));
}
/// @endcond

}  // namespace verbline
