#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "transport/verbs/frame_packer.hpp"

namespace verbline::detail::verbs {

/// Why a link ends, when one of its requests has failed.
Error loss_of(const ibv_wc& failure);

/// The queue pair on which a link's frames travel, with their credit, and the socket beside it.
///
/// Each send has an immediate: a `ImmType` in its high byte, and a number in the rest. The socket
/// carries one byte when a side can take segments, and 8 when it hangs up: how many it has sent.
class MessageQp final : CompletionHandler, Watch, NonMovable {
 public:
  enum class ImmType : std::uint8_t {
    frames,   ///< The credit that is given back. Only this has a payload, and needs credit.
    credit,   ///< The same.
    rebuild,  ///< The number of the sender's new initiator, since the last has failed.
    rebuilt,  ///< The number of the target that is connected to that.
  };

  /// The shape of its queue pair.
  static IbvQp::QpInitAttrs init_attrs(VerbsIface& iface);

  MessageQp(VerbsIface& iface, IbvQp pair, Fd socket);
  ~MessageQp() override;

  /// `on_tick` is called four times in each keep-alive time.
  void attach(Loop& loop, FrameSink& sink, std::function<void()> on_tick);

  FramePacker& packer() noexcept { return packer_; }

  /// Posts what its credit allows. Returns true if no frame is left.
  bool flush();

  /// As `Link::poll`.
  std::size_t poll();

  /// Whether polling would find nothing to do, with or without a frame that waits for room.
  [[nodiscard]] bool is_idle(bool wants_room) const noexcept;

  // For the one-sided half of its link

  /// These take `rebuild` or `rebuilt`, and carry its number.
  void send_control(ImmType type, std::uint32_t number) noexcept;
  std::optional<std::uint32_t> take_control(ImmType type) noexcept;

  void note_activity() noexcept;
  void retry_soon() noexcept;

  /// Ends the link with `cause`, once what has arrived has been delivered.
  void fail(Error cause) noexcept;

  /// Takes what the socket holds, and returns whether the peer has hung up.
  bool read_socket() noexcept;

  // Its end, in message_qp_close.cpp

  /// Its link has gone. It waits until the peer has what was posted, and then until the card has
  /// given back the receive that it may hold.
  void hang_up() noexcept;
  [[nodiscard]] bool is_parting() const noexcept { return phase_ == Phase::parting; }
  [[nodiscard]] bool is_spent() const noexcept { return phase_ == Phase::spent; }

 private:
  enum class Phase : std::uint8_t { open, parting, releasing, spent };

  /// A segment that the card may still be reading.
  struct Lent {
    BounceBuffer* segment = nullptr;
    std::uint64_t number = 0;
  };

  /// The places of the card's send queue. Frames leave a few for the other words and for probes.
  static constexpr std::uint32_t depth = 2 * credit_window;
  static constexpr std::uint32_t spare_slots = 4;

  [[nodiscard]] std::uint64_t free_slots() const noexcept { return depth - (posted_ - completed_); }
  [[nodiscard]] bool can_post_frames() const noexcept;
  [[nodiscard]] bool has_words_due() const noexcept;
  ibv_send_wr& add(SendList& list, ImmType type, std::uint32_t number,
                   std::span<const LocalBuffer> payload);
  void probe() noexcept;
  void check_end();

  /// Whether the peer has hung up with segments still on their way.
  [[nodiscard]] bool awaits_segments() const noexcept;

  void on_completion(const ibv_wc& completion) override;
  void on_received(const ibv_wc& completion);
  void on_async_event(ibv_event_type event) override;
  bool on_event(std::uint32_t events) override;
  void on_timer();
  void on_retry() { note_activity(); }
  void go_on_ending() noexcept;
  void close_socket() noexcept;

  VerbsIface* iface_;
  std::optional<IbvQp> pair_;
  Fd socket_;
  FrameSink* sink_ = nullptr;
  std::function<void()> on_tick_;
  FramePacker packer_;
  FrameUnpacker unpacker_;
  Fifo<Lent> lent_;
  Phase phase_ = Phase::open;

  /// Requests are numbered from 1.
  std::uint64_t posted_ = 0;
  std::uint64_t signalled_ = 0;
  std::uint64_t completed_ = 0;

  std::uint32_t credit_ = credit_window;
  /// The peer's segments that have not been given back, and those of them that have been read.
  std::uint32_t held_ = 0;
  std::uint32_t owed_ = 0;
  std::uint64_t segments_sent_ = 0;
  std::uint64_t segments_received_ = 0;

  /// Of `rebuild` and `rebuilt`.
  std::array<std::optional<std::uint32_t>, 2> control_due_;
  std::array<std::optional<std::uint32_t>, 2> control_received_;

  std::array<std::byte, 1 + sizeof(std::uint64_t)> from_socket_{};
  std::size_t socket_bytes_ = 0;
  bool peer_hung_up_ = false;
  bool has_waited_for_last_ = false;
  std::optional<Error> failure_;

  std::optional<MemberTimer<MessageQp, &MessageQp::on_timer>> timer_;
  std::optional<MemberTimer<MessageQp, &MessageQp::on_retry>> retry_;
};

}  // namespace verbline::detail::verbs
