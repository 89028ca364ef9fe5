#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <verbline/access.hpp>
#include <verbline/detail/list.hpp>

#include "memory/access_right.hpp"
#include "memory/buffer.hpp"
#include "transport/copy_chooser.hpp"
#include "transport/shared_key_table.hpp"
#include "util/iovec.hpp"
#include "util/os/fd.hpp"
#include "util/units.hpp"

// A bulk path moves bytes between two processes without frames: through a mapping, by a kernel
// copy, or by RDMA. The owner of the memory exposes it under a key, and the initiator moves the
// bytes.

namespace verbline::detail {

/// The most bytes that one `BulkPath::copy` moves. Revoking a key may have to wait for one such
/// copy.
inline constexpr std::size_t max_bulk_copy = 512 * kib;

/// A transfer of this size does not stay in the caches, so it is written with streaming stores.
inline constexpr std::size_t min_streamed = 16 * mib;

enum class Direction : std::uint8_t { to_peer, from_peer };

/// Identifies exposed memory to the peer, as an address and an rkey do. It is sent in frames. A
/// `key` of zero means that nothing is exposed.
struct RemoteKey {
  std::uint64_t address = 0;
  std::uint64_t key = 0;
};

/// A peer's exposed memory, where it is mapped into this process.
struct PeerMapping {
  /// Null if the memory is not mapped. Access it only through `key`.
  std::byte* data = nullptr;
  MappedKey key{};
  std::shared_ptr<const void> owner{};
};

/// The destination and the source for one `Piece` of a write or a read on mapped memory. The cast
/// is safe, because the program gave the buffer of a read as writable.
inline std::pair<std::byte*, const std::byte*> mapped_ends(bool writes, const Piece& piece,
                                                           std::byte* mapped) noexcept {
  if (writes) {
    return {mapped + piece.offset, piece.data.data()};
  }
  return {const_cast<std::byte*>(piece.data.data()), mapped + piece.offset};
}

/// What an initiator knows about memory that the peer has exposed.
struct RemoteBuffer {
  RemoteKey key;
  std::uint64_t size = 0;
  MemoryKind kind = MemoryKind::host;
  bool is_writable = false;
  /// For the kind `memfd`: the file, and where the memory begins in it.
  const Fd* file = nullptr;
  std::uint64_t file_offset = 0;

  /// Set by a path that maps the memory. Such a path must have shared keys.
  PeerMapping mapping{};
  /// Set by a path that should have worked but did not, for the log.
  std::string failure{};
};

/// After any result but `moved` and `revoked`, the bytes are sent in frames instead. If the access
/// itself is invalid, the owner's response then gives the reason.
enum class TransferResult : std::uint8_t {
  moved,
  revoked,    ///< The owner has revoked the key. This step moved nothing.
  refused,    ///< The key will never work again, but perhaps only because the peer is dying.
  failed,     ///< This step wrote nothing.
  cut_short,  ///< This step failed after it had moved some bytes.
};

/// The result of an access that `key` has refused. A key that was closed because the connection is
/// ending does not count as revoked, so that the access fails with the connection's error.
inline TransferResult result_of_refusal(const MappedKey& key, const SharedKeyTable& keys) noexcept {
  return key.is_open() || keys.peer_has_closed() ? TransferResult::failed : TransferResult::revoked;
}

/// A read or a write of one or more ranges of one exposed buffer, as a bulk path sees it.
class Transfer : public Hook<Transfer> {
 public:
  Transfer(Direction transfer_direction, RemoteKey key, std::uint64_t length) noexcept
      : direction(transfer_direction), streams(length >= min_streamed), remote(key) {}
  virtual ~Transfer() = default;

  /// Up to `limit` of the next local bytes, with their offset in the remote buffer. They are empty
  /// only at the end. On a path without shared keys, it may change `remote.key` to their key.
  virtual Piece peek(std::size_t limit) = 0;

  /// Steps past bytes that `peek` has returned.
  virtual void advance(std::size_t count) = 0;

  /// An asynchronous path calls this from the link's poll, once nothing touches the transfer's
  /// buffers any more. It may destroy the transfer.
  virtual void on_end(TransferResult /*result*/) {}

  Direction direction;
  bool streams;
  /// If this is set, only the kernel may touch the local bytes.
  bool local_may_fault = false;
  /// For a path that has a `chooser_for_message`. If it is empty, the path chooses for each `copy`.
  /// Only a read can use `CopyMethod::bounce`.
  std::optional<CopyMethod> method;
  RemoteKey remote;
  /// The `RemoteBuffer::mapping` of the remote buffer, for a path that has set that.
  const PeerMapping* mapping = nullptr;

  // An asynchronous path keeps its state of the transfer here.
  std::uint32_t in_flight = 0;
  bool is_unregistrable = false;
  bool is_stopping = false;
  TransferResult ending = TransferResult::moved;
};

/// One mechanism that moves bytes to and from one peer.
///
/// `KeyIssuer::close_key` revokes a key. Any thread may call the functions of `KeyIssuer`, also
/// after the link has been destroyed. All other functions need the link and the worker lock.
class BulkPath : public KeyIssuer {
 public:
  /// What `RemoteMemory::path` reports, and which counter the bytes go to.
  [[nodiscard]] AccessPath access_path() const noexcept { return access_path_; }

  /// A synchronous path implements `copy`, and an asynchronous path `submit` and `cancel`.
  [[nodiscard]] bool is_synchronous() const noexcept { return is_synchronous_; }

  /// Whether the path can move bytes between these kinds of memory.
  [[nodiscard]] virtual bool supports(MemoryKind initiator, MemoryKind owner) const noexcept = 0;

  /// Null unless the path's keys are in shared memory.
  [[nodiscard]] virtual SharedKeyTable* shared_keys() noexcept { return nullptr; }

  // As the owner

  /// Opens `buffer` to this peer alone. The key is zero if that cannot be done. Once the key has
  /// been revoked, it never works again. The key also works on this link's later paths.
  virtual RemoteKey expose(Buffer buffer, Access rights) = 0;

  /// As `expose`, for a rendezvous message that the peer is to read.
  virtual RemoteKey expose_message(Bytes message) {
    // Allocated memory counts as ordinary here, because closing a key for mapped use takes a system
    // call.
    return expose(Buffer::of_host(message), Access::read);
  }

  /// As `close_key`, for a key from `expose_message`. Unless the message `was_received`, the peer
  /// may still try the key.
  virtual void close_message(std::uint64_t key, bool /*was_received*/) noexcept { close_key(key); }

  /// Revokes every key, and stops both directions at once. No `Transfer::on_end` is called
  /// afterwards.
  virtual void close() noexcept = 0;

  // As the initiator

  /// Prepares to reach `remote`. Returns false if this path cannot.
  virtual bool attach(RemoteBuffer& /*remote*/) { return true; }

  /// Null unless the path has a bounce buffer too. A message is measured as a whole, because its
  /// sender makes kernel copies too.
  [[nodiscard]] virtual CopyChooser* chooser_for_message(std::uint64_t /*length*/) {
    return nullptr;
  }

  /// Moves the next part of `transfer`, of about `max_bulk_copy` bytes at most. After a failure,
  /// the transfer's position is unspecified.
  virtual TransferResult copy(Transfer& /*transfer*/) noexcept { return TransferResult::failed; }

  /// Transfers start in order, when the link is next flushed. Cancel a transfer before destroying
  /// it.
  virtual void submit(Transfer& /*transfer*/) {}

  /// Cancels a transfer without waiting. Returns true if nothing touches its buffers any more.
  /// Otherwise `Transfer::on_end` says when that is so.
  virtual bool stop(Transfer& /*transfer*/) noexcept { return true; }

  /// Once this returns, nothing touches the transfer's buffers. It may wait for a device, but never
  /// for the peer's program.
  virtual void cancel(Transfer& /*transfer*/) noexcept {}

  /// The position after all the requests that a device has been given so far.
  [[nodiscard]] virtual std::uint64_t fence() noexcept { return 0; }

  /// Whether no request before `fence` can change the peer's memory any more. If one can, a poll of
  /// the link reports activity once that is over.
  [[nodiscard]] virtual bool has_passed(std::uint64_t /*fence*/) noexcept { return true; }

 protected:
  BulkPath(AccessPath access_path, bool is_synchronous) noexcept
      : access_path_(access_path), is_synchronous_(is_synchronous) {}

 private:
  AccessPath access_path_;
  bool is_synchronous_;
};

}  // namespace verbline::detail
