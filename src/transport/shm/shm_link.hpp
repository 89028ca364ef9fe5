#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "transport/link.hpp"
#include "transport/shm/assist_initiator.hpp"
#include "transport/shm/reply_backoff.hpp"
#include "transport/shm/ring.hpp"
#include "transport/shm/segment.hpp"
#include "transport/shm/shm_keys.hpp"
#include "transport/shm/store_chooser.hpp"
#include "util/fifo.hpp"
#include "util/os/process.hpp"

namespace verbline::detail::shm {

inline constexpr LinkTraits link_traits{.transport = Transport::shm,
                                        .max_frame = max_frame,
                                        .max_reserve = max_frame,
                                        .eager_limit = max_frame,
                                        .buffered = false,
                                        .poll_cost = 1};

/// A link that carries frames through rings in shared memory. A Unix socket next to the rings
/// carries memfds, and the doorbells that wake a parked link. The end of file on that socket shows
/// that the peer has gone.
class ShmLink final : public Link, Watch {
 public:
  /// Publishes this side's `Capabilities`. `direct` says whether the settings allow direct access.
  ShmLink(Segment segment, const Fd& socket, bool direct);
  ~ShmLink() override;

  /// Takes ownership of the socket and reads the peer's `Capabilities`, after the handshake.
  /// Returns a phrase that says which faster paths are off and why, or an empty string.
  std::string open(Fd socket);

  /// Null if the peer's process cannot be watched.
  [[nodiscard]] const std::shared_ptr<const Process>& process() const noexcept { return process_; }

  void attach(Loop& loop, FrameSink& sink) override;
  std::byte* reserve(std::size_t size) override;
  void commit(FrameHeader header) override;
  bool put(FrameHeader header, Bytes payload) override;
  bool gather(FrameHeader header, std::span<const Bytes> parts) override;
  bool put_latest(FrameHeader header) noexcept override;
  void set_latest_urgent(bool is_urgent) noexcept override {
    polls_per_latest_ = is_urgent ? 1 : max_polls_per_latest;
    polls_until_latest_ = std::min(polls_until_latest_, polls_per_latest_);
  }
  [[nodiscard]] std::optional<FrameHeader> latest() const noexcept override;
  void prepare_to_put() noexcept override { writer_.prefetch(0); }
  void expect_reply() noexcept override {
    consecutive_frames_ = 1;
    brings_replies_ = true;
  }
  bool flush() override { return true; }
  std::size_t poll() override;
  Taken take(const FramePattern& pattern, MutableBytes buffer) noexcept override;
  bool await_reply() noexcept override;
  void scan(const std::function<void(const FrameHeader&, Bytes)>& visit) const override;
  bool prepare_to_park(bool wants_room) override;
  bool try_park(bool wants_room) override;
  [[nodiscard]] bool has_trimmable_memory() const noexcept override {
    return writer_.growth() > idle_slack ||
           (assist_initiator_ && assist_initiator_->has_trimmable_memory());
  }
  void trim() noexcept override {
    writer_.trim();
    if (assist_initiator_) {
      assist_initiator_->trim();
    }
  }
  [[nodiscard]] BulkPaths make_bulk_paths() override;
  bool send_file(const Fd& file) override;
  Fd take_file() override;

 private:
  static constexpr std::uint32_t max_polls_per_latest = 256;

  bool on_event(std::uint32_t events) override;
  bool read_socket();
  std::size_t deliver(FrameHeader header);
  /// A reply of `size` bytes has arrived.
  void prepare_to_answer(std::size_t size) noexcept;
  std::size_t poll_latest();
  Taken take_and_release(Taken frame, std::byte* to) noexcept;
  /// Advances past the next frame, and returns its payload, which stays valid until `release_room`.
  Bytes consume_frame(std::size_t size) noexcept;
  void release_room() noexcept;
  void publish(FrameHeader header) noexcept;
  void publish_any_size(FrameHeader header) noexcept;
  bool put_any_size(FrameHeader header, Bytes payload) noexcept;
  [[nodiscard]] bool is_long_in_stream(std::size_t size) const noexcept;
  /// This side has sent one frame, and has nothing to do until the reply.
  void begin_wait_for_reply() noexcept;
  void wake_peer(std::uint64_t reason) noexcept;
  void ring_doorbell(std::uint64_t reason) noexcept;
  void set_sleep(std::uint64_t bits) noexcept;
  void note_frames(std::size_t count) noexcept;

  std::shared_ptr<const Segment> segment_;
  RingWriter writer_;
  RingReader reader_;
  const Word* peer_sleep_;
  Word* own_latest_;
  const Word* peer_latest_;
  /// The value of `peer_latest_` that was last delivered.
  std::uint64_t latest_delivered_ = 0;
  /// Reading `peer_latest_` takes its cache line from the peer, so not every poll may do that.
  std::uint32_t polls_per_latest_ = max_polls_per_latest;
  std::uint32_t polls_until_latest_ = 1;
  bool puts_latest_ = false;
  FrameSink* sink_ = nullptr;
  std::size_t refused_size_ = 0;
  /// What this side last stored in its `sleep` word.
  std::uint64_t sleep_ = peer_must_fence;
  std::size_t frames_since_parked_ = 0;
  /// How many frames in a row were sent or, if negative, received.
  std::ptrdiff_t consecutive_frames_ = 0;
  /// The sizes of payload that are fetched together with the next slot in each direction.
  std::uint16_t expected_in_ = 0;
  std::uint16_t expected_out_ = 0;
  /// The size of the last payload that was sent, until `begin_wait_for_reply` has used it.
  std::uint32_t last_out_ = 0;
  ReplyBackoff backoff_;
  bool has_backed_off_ = false;
  /// Whether this link brings the replies to frames that another link has sent.
  bool brings_replies_ = false;
  bool caught_up_ = false;
  bool barriers_;
  bool hung_up_ = false;

  StoreChooser stores_;

  /// These two exist while the link has bulk paths.
  std::optional<AssistServer> assist_server_;
  std::optional<AssistInitiator> assist_initiator_;

  Loop* loop_ = nullptr;
  Fd socket_;
  Fifo<Fd> files_;
  std::shared_ptr<const Process> process_;
  std::shared_ptr<ShmKeys> keys_;
  std::string unavailable_reason_;
};

}  // namespace verbline::detail::shm
