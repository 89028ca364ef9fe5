#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "transport/link.hpp"
#include "transport/shm/ring.hpp"
#include "transport/shm/segment.hpp"
#include "transport/shm/shm_keys.hpp"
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
  bool flush() override { return true; }
  std::size_t poll() override;
  Taken take(const FramePattern& pattern, MutableBytes buffer) noexcept override;
  void scan(const std::function<void(const FrameHeader&, Bytes)>& visit) const override;
  bool prepare_to_park(bool wants_room) override;
  bool try_park(bool wants_room) override;
  [[nodiscard]] bool has_trimmable_memory() const noexcept override {
    return writer_.growth() > idle_slack;
  }
  void trim() noexcept override { writer_.trim(); }
  [[nodiscard]] BulkPaths make_bulk_paths() override;
  bool send_file(const Fd& file) override;
  Fd take_file() override;

 private:
  bool on_event(std::uint32_t events) override;
  bool read_socket();
  std::size_t deliver(FrameHeader header);
  Taken take_and_release(Taken frame, std::byte* to) noexcept;
  /// Advances past the next frame, and returns its payload, which stays valid until `release_room`.
  Bytes consume_frame(std::size_t size) noexcept;
  void release_room() noexcept;
  void publish(FrameHeader header) noexcept;
  void wake_peer(std::uint64_t reason) noexcept;
  void send_doorbell_if_asleep(std::uint64_t reason) noexcept;
  void set_sleep(std::uint64_t bits) noexcept;
  void note_frames(std::size_t count) noexcept;

  std::shared_ptr<const Segment> segment_;
  RingWriter writer_;
  RingReader reader_;
  const Word* peer_sleep_;
  FrameSink* sink_ = nullptr;
  std::size_t refused_size_ = 0;
  /// What this side last stored in its `sleep` word.
  std::uint64_t sleep_ = peer_must_fence;
  std::size_t frames_since_parked_ = 0;
  /// How many frames in a row were sent or, if negative, received.
  std::ptrdiff_t consecutive_frames_ = 0;
  bool caught_up_ = false;
  bool barriers_;
  bool hung_up_ = false;

  Fd socket_;
  Fifo<Fd> files_;
  std::shared_ptr<const Process> process_;
  std::shared_ptr<ShmKeys> keys_;
  std::string unavailable_reason_;
};

}  // namespace verbline::detail::shm
