#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "transport/bulk_path.hpp"
#include "transport/shm/segment.hpp"
#include "util/os/process.hpp"

namespace verbline::detail::shm {

/// The revocable keys of one link, which are stored in its segment, and the kernel copies that use
/// those keys.
///
/// Revocation works like hazard pointers. The initiator publishes the key in `KeysInUse`, fences,
/// checks the owner's key table, copies one bounded piece and clears the published key. The owner
/// clears the table's entry, fences, and waits while the key is published. So either the initiator
/// sees that the key is closed, or the owner sees the copy.
///
/// An initiator may be stopped between its check and its copy. The owner does not wait for it then:
/// - A mapped access is a restartable sequence, so it is enough that the initiator's thread has
///   been off its CPU since the entry was cleared.
/// - For a kernel copy, the list of remote ranges is in the segment, and the owner makes the first
///   length invalid. The kernel reads the list at the start of the system call and then refuses the
///   whole call, and a thread can be stopped only outside the call.
class ShmKeys final : public SharedKeyTable {
 public:
  /// How the peer will access the memory of a key. A key for mapped access allows kernel copies
  /// too.
  enum class Use : std::uint8_t { kernel, mapped };

  /// `socket` is the link's socket. Only `copy` uses it, so it is used only while the link exists.
  ShmKeys(std::shared_ptr<const Segment> segment, std::shared_ptr<const Process> peer, int socket,
          bool barriers);

  /// Why `can_copy` is false, as an `errno` value.
  [[nodiscard]] int copy_error() const noexcept { return copy_error_; }

  // For the owner of the memory. Any thread may call `close_key` and `is_defunct`.

  /// Returns zero if the table is full.
  std::uint64_t open_key(Use use);
  void close_key(std::uint64_t key) noexcept;
  void close_all() noexcept;
  [[nodiscard]] bool is_defunct() const noexcept { return defunct_.load(); }
  Word& own_counter(std::uint64_t key) noexcept override;

  // For the initiator

  [[nodiscard]] bool can_copy() const noexcept { return copy_error_ == 0; }

  /// Makes the kernel copy between the two lists of ranges, which have the same total size.
  TransferResult copy(Direction direction, std::uint64_t key, std::span<const iovec> local,
                      std::span<const iovec> remote) noexcept;

  [[nodiscard]] MappedKey mapped_key(std::uint64_t key) noexcept override;
  [[nodiscard]] bool peer_has_closed() const noexcept override;
  Word& peer_counter(std::uint64_t key) noexcept override;

 private:
  [[nodiscard]] int probe() const noexcept;
  [[nodiscard]] bool is_peer_alive() const noexcept;
  void fence(bool against_mapped_copies) const noexcept;
  void stop_kernel_copy(std::uint64_t key) const noexcept;
  void stop_mapped_access(AccessHazard access) const noexcept;

  std::shared_ptr<const Segment> segment_;
  std::shared_ptr<const Process> peer_;
  int socket_;
  bool barriers_;
  int copy_error_;
  ForkGeneration generation_;
  std::atomic<bool> defunct_ = false;

  std::mutex mutex_;
  /// A private copy of the key table: each entry's open key, or zero. Entry 0 is not a key.
  std::vector<std::uint64_t> open_{0};
  std::vector<std::uint32_t> free_;
  std::uint64_t serial_ = 0;
  bool closed_ = false;
  bool has_opened_mapped_key_ = false;
};

}  // namespace verbline::detail::shm
