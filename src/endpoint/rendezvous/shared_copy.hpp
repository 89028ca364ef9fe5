#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <verbline/detail/requests.hpp>

#include "endpoint/rendezvous/message_regions.hpp"
#include "transport/message_transfer.hpp"

// Copies a rendezvous message on a synchronous bulk path. If the path's keys are in shared memory,
// both processes copy: the receiver claims chunks from the front and the sender from the back,
// through one shared word, until they meet. The receiver never depends on the sender, because it
// takes over a chunk that the sender does not finish in time.

namespace verbline::detail {

/// The receiver's part: it gets the message from the sender's buffer.
class RndvGet : NonMovable {
 public:
  enum class Step : std::uint8_t { copied, waiting, complete, revoked, failed };

  /// `buffers` have room for `length` bytes.
  RndvGet(PeerBuffer attached, RemoteKey source, std::span<const MutableBytes> buffers,
          std::uint64_t length);

  /// Once the destructor returns, the sender does not touch the receive buffer.
  ~RndvGet();

  /// Whether `start` chooses a `CopyMethod`. It should then be called as late as possible, so that
  /// a new choice takes effect at once.
  [[nodiscard]] bool chooses_method() const noexcept { return chooser_ != nullptr; }
  [[nodiscard]] bool is_started() const noexcept { return is_started_; }

  /// Precedes the first `step`. It exposes the receive buffer, so that the sender can copy too. The
  /// key is zero if it cannot, or if the sender helps through a bounce buffer instead.
  RemoteKey start(MessageRegions& regions, bool may_ask_sender);

  /// Call this after `Step::complete`, to record how fast the copy was.
  void note_complete() noexcept;

  /// Copies one chunk at most.
  Step step() noexcept;

  /// Stops the sender's copying. Returns whether any byte may have reached the receive buffer.
  [[nodiscard]] bool stop() noexcept;

 private:
  Step step_together() noexcept;
  Step copy(std::size_t limit) noexcept;
  void end_put_assist() noexcept;

  BulkPath* path_;
  PeerMapping mapping_;
  MessageTransfer transfer_;
  /// Set until the message has been measured, if the path has a choice of methods.
  CopyChooser* chooser_;
  /// Empty if the receive has several buffers.
  MutableBytes only_buffer_;
  std::uint64_t length_;
  /// This side has copied up to `copied_`, and has to reach `end_`.
  std::uint64_t copied_ = 0;
  std::uint64_t end_;
  /// The key of the receive buffer while the sender may copy, and the shared word that counts the
  /// claims.
  std::uint64_t own_key_ = 0;
  std::atomic<std::uint64_t>* claims_ = nullptr;
  Clock::time_point takeover_at_;
  bool is_started_ = false;
  bool was_cut_short_ = false;
  bool has_taken_over_ = false;
};

/// The sender's part: puts one chunk of `message` into `target`. Its path has shared keys. Returns
/// false when the sender has nothing more to copy.
bool rndv_put(const PeerBuffer& attached, Bytes message, RemoteKey target) noexcept;

}  // namespace verbline::detail
