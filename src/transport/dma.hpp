#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <verbline/access.hpp>
#include <verbline/detail/list.hpp>

#include "transport/direct_access.hpp"

namespace verbline::detail {

/// A transfer to or from memory that the peer has exposed. Withdraw it before destroying it.
class DmaJob : public Hook<DmaJob> {
 public:
  /// Unless it has `moved`, frames take it over, and the peer says what is wrong: a card also
  /// refuses the keys of a process that is dying.
  enum class End : std::uint8_t {
    moved,
    refused,  ///< The key is closed for good. Part may have been moved before that.
    undone,   ///< None of it was written, if it is a write.
  };

  DmaJob(Direction direction, RemoteKey memory) noexcept : direction(direction), remote(memory) {}
  virtual ~DmaJob() = default;

  /// Up to `limit` of the next bytes, and their offset in `remote`. They are none only at the end.
  virtual Piece peek(std::size_t limit) = 0;
  virtual void advance(std::size_t count) = 0;

  /// Called from the link's poll, as a frame's handler is. Nothing touches its buffers any more,
  /// and it may destroy the job.
  virtual void on_end(End end) = 0;

  Direction direction;
  RemoteKey remote;

  // The device's own
  std::uint32_t in_flight = 0;
  bool is_unregistrable = false;
  End ending = End::moved;
};

/// A card that moves bytes between this process and the peer by itself, under keys that the
/// memory's owner can close. Unlike `DirectAccess` it takes its time, and needs no trust.
class Dma {
 public:
  virtual ~Dma() = default;

  /// Opens exactly `memory`, which is not empty, to this peer alone. The key is zero if that cannot
  /// be done. What it gives never works again once it is closed.
  virtual RemoteKey expose(Bytes memory, Access rights) = 0;

  /// Closes those keys. It may outlive the link.
  [[nodiscard]] virtual std::shared_ptr<KeyIssuer> issuer() const = 0;

  /// Jobs start in order, when the link is next flushed.
  virtual void submit(DmaJob& job) = 0;

  /// Once this returns, nothing touches the job's buffers. It waits for the card, which needs
  /// nothing of the peer's program.
  virtual void withdraw(DmaJob& job) noexcept = 0;

  /// Stops both directions at once, and closes every key. No job ends afterwards.
  virtual void close() noexcept = 0;
};

}  // namespace verbline::detail
