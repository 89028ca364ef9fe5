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

/// The most bytes in the header of an active message.
inline constexpr std::size_t max_am_header = 4096;

using AmSend = Awaitable<detail::ActiveSendRequest>;
using AmReceive = Awaitable<detail::ActiveReceiveRequest>;
using AmFetch = Awaitable<detail::FetchRequest>;

/// What `am_recv` gives. Use it on its worker's thread.
///
/// A short payload comes with it. A long one stays with its sender, which waits, until it is
/// fetched or declined. Destroying the message declines it.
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

  /// It lasts as long as the message, and is aligned for any scalar. Only a UCX peer's can be
  /// longer than `max_am_header`.
  [[nodiscard]] Bytes header() const&;
  void header() const&& = delete;

  [[nodiscard]] std::uint64_t payload_size() const;

  /// The payload, if it came along. It lasts as long as the message.
  [[nodiscard]] std::optional<Bytes> payload() const&;
  void payload() const&& = delete;

  /// Puts the payload, wherever it is, at the start of `buffer`, which must outlive the operation.
  /// If that is too small it fails with `truncated`, and can be tried again. Otherwise a long
  /// payload can be fetched once. Cancelling consumes nothing, so it can be tried again then too.
  AmFetch fetch(MutableBytes buffer);

  /// Lets the send of a long payload succeed without moving it. The header stays.
  void decline();

  /// `Endpoint::am_send` to the sender. `header` and `payload` must outlive the operation, and this
  /// message need not unless they lie in it. Fails with `unsupported` if there is no sender.
  AmSend reply(AmId id, Bytes header, Bytes payload = {}) const;

 private:
  friend detail::ActiveReceiveRequest;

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
