#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <verbline/detail/requests.hpp>

namespace verbline::detail {

/// The disconnect handshake of one connection, and the requests that wait for its outcome.
///
/// Each side sends one `fin`, with the number of counted frames that it has received. A side that
/// closes gracefully goes on reading until the peer's `fin`, which the peer sends as soon as it has
/// read this side's. A `fin_ack` then confirms the frames that arrived between the two.
class Disconnect : NonMovable {
 public:
  struct Fin {
    bool graceful = false;
    /// The sender may drop messages that `received` includes.
    bool drops_unread = false;
    std::uint64_t received = 0;
  };

  explicit Disconnect(Connection& connection) noexcept : connection_(&connection) {}

  [[nodiscard]] bool has_peer_fin() const noexcept { return peer_fin_.has_value(); }
  [[nodiscard]] bool peer_closed_gracefully() const noexcept {
    return peer_fin_ && peer_fin_->graceful;
  }

  /// Whether the peer's `close` may have succeeded, so that it believes its messages delivered.
  [[nodiscard]] bool peer_may_have_closed() const noexcept {
    return has_promised_delivery_ || peer_closed_gracefully();
  }

  /// Whether the link must stay after the connection has ended.
  [[nodiscard]] bool awaits_fin_ack() const noexcept { return awaits_fin_ack_; }

  /// These only record the frame. `handle_peer_fin` acts on it, after the link's poll.
  void on_fin(Fin fin) noexcept { peer_fin_ = fin; }
  void on_fin_ack(std::uint64_t received) noexcept { peer_fin_->received = received; }
  void handle_peer_fin();

  /// Sends this side's graceful `fin`, and drops the rendezvous messages that have no receive.
  void close_gracefully();

  // `abort` and `on_link_broken` end the connection, which has not ended yet.

  void abort(std::string_view why, bool drops_unread);
  void on_link_broken(const Error& cause);

  /// The connection has ended, and this side no longer waits for a `fin_ack`.
  void stop_waiting();

  /// For a tombstone, which has had no handshake.
  void set_outcome(bool was_closed) noexcept;

  // Two sides that both close, each with a send that the other never receives, would wait for ever.
  // So a closing side that is idle sends `closing`. A side that receives `closing`, and has been
  // idle since its own, sends its `fin` early, and those sends fail.

  void send_closing();
  void on_closing();

  /// A message of the peer has been matched, so the peer's `close` is not waiting in vain.
  void note_match() noexcept { received_at_closing_.reset(); }

  /// Whether something is in progress that will end without help from the peer's program.
  [[nodiscard]] bool is_moving_data() const;

  /// Ends a `flush`, `close` or `until_closed` once the link is gone, with the handshake's outcome.
  void wait(Request& request);
  void finish_waits();

 private:
  void send_fin(std::uint8_t flags);
  void end_connection(const Error& cause, bool peer_holds_all);
  void finish_wait(Request& request);

  Connection* connection_;
  std::optional<Fin> peer_fin_;
  /// The count in this side's `fin`.
  std::uint64_t received_at_fin_ = 0;
  /// The count of received frames at this side's last `closing`, unless a message was matched
  /// since.
  std::optional<std::uint64_t> received_at_closing_;
  bool awaits_fin_ack_ = false;
  /// Whether the peer is known to hold everything that this side has sent.
  bool peer_holds_all_ = false;
  /// Whether the connection was aborted or lost, and this side has sent a `fin` without
  /// `flag::unread`.
  bool has_promised_delivery_ = false;
  List<Request, InQueue> waits_;
};

}  // namespace verbline::detail
