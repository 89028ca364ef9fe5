#pragma once

#include <atomic>
#include <chrono>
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
  /// Every key allows both mapped access and kernel copies. Under a key for `mapped` use, a mapped
  /// access needs no fence, and closing the key takes a system call instead.
  enum class Use : std::uint8_t { kernel, mapped };

  /// The memory behind one of this side's keys.
  struct Exposed {
    std::uint64_t key = 0;
    Buffer buffer{};
    Access rights = Access::none;
  };

  /// `socket` is the link's socket. Only kernel copies use it, so it is used only while the link
  /// exists.
  ShmKeys(std::shared_ptr<const Segment> segment, std::shared_ptr<const Process> peer, int socket,
          bool barriers);

  /// Why `can_copy` is false, as an `errno` value.
  [[nodiscard]] int copy_error() const noexcept { return copy_error_; }

  // For the owner of the memory. Any thread may call `close_key` and `is_defunct`.

  /// Returns zero if the table is full.
  std::uint64_t open_key(Use use, Buffer buffer, Access rights);
  void close_key(std::uint64_t key) noexcept;
  void close_all() noexcept;
  [[nodiscard]] bool is_defunct() const noexcept { return defunct_.load(); }
  Word& own_counter(std::uint64_t key) noexcept override;

  /// Returns `use(exposed)`, or false if `key` is not open. Closing the key waits for the call, so
  /// `use` must return soon after `is_open` has become false.
  template <class UseMemory>
  bool with_memory(std::uint64_t key, const UseMemory& use) noexcept {
    const std::lock_guard lock(mutex_);
    const std::size_t index = key % key_count;
    return index != 0 && index < open_.size() && open_[index].key == key && is_open(key) &&
           use(open_[index]);
  }
  [[nodiscard]] bool is_open(std::uint64_t key) const noexcept {
    return segment_->own_keys()[key % key_count].load(std::memory_order_relaxed) == key;
  }

  /// The key for the CPU's copies for the peer's assist request, while its state is `accepted`.
  [[nodiscard]] MappedKey assist_key(std::uint64_t accepted) const noexcept;

  /// `copy` for the peer's assist request, while its state is `accepted`.
  TransferResult assist_copy(Direction direction, std::uint64_t accepted,
                             std::span<const iovec> local, std::span<const iovec> remote) noexcept;

  // For the initiator

  /// This side has cancelled an assist request that the peer had accepted. When this returns, the
  /// peer moves no more of its bytes, even if the peer is stopped.
  void stop_assist(AssistRequest::Kind kind) const noexcept;

  [[nodiscard]] bool can_copy() const noexcept { return copy_error_ == 0; }

  /// Makes the kernel copy between the two lists of ranges, which have the same total size.
  TransferResult copy(Direction direction, std::uint64_t key, std::span<const iovec> local,
                      std::span<const iovec> remote) noexcept;

  [[nodiscard]] MappedKey mapped_key(std::uint64_t key) noexcept override;
  [[nodiscard]] bool peer_has_closed() const noexcept override;
  Word& peer_counter(std::uint64_t key) noexcept override;

 private:
  /// A kernel copy may start while `entry` holds `value`. It publishes `key` meanwhile.
  struct CopyPermit {
    const Word* entry;
    std::uint64_t value;
    std::uint64_t key;
  };

  TransferResult copy_if_permitted(CopyPermit permit, Direction direction,
                                   std::span<const iovec> local,
                                   std::span<const iovec> remote) noexcept;
  [[nodiscard]] int probe() const noexcept;
  /// Whether the peer no longer maps the segment. After an exec, the id of a thread that was
  /// copying may belong to the new program.
  [[nodiscard]] bool has_peer_left_segment() const noexcept;
  [[nodiscard]] bool is_peer_alive() noexcept;
  void fence(bool against_mapped_copies) const noexcept;
  void stop_kernel_copy(std::uint64_t key) const noexcept;
  void stop_mapped_access(AccessHazard access) const noexcept;

  std::shared_ptr<const Segment> segment_;
  std::shared_ptr<const Process> peer_;
  int socket_;
  bool barriers_;
  int copy_error_;
  /// Whether the first `probe` succeeded.
  bool has_probed_;
  std::chrono::steady_clock::time_point seen_alive_at_;
  ForkGeneration generation_;
  std::atomic<bool> defunct_ = false;

  std::mutex mutex_;
  /// A private copy of the key table. The `key` of a free entry is zero. Entry 0 is not a key.
  std::vector<Exposed> open_{1};
  std::vector<std::uint32_t> free_;
  std::uint64_t serial_ = 0;
  bool closed_ = false;
  bool has_opened_mapped_key_ = false;
};

}  // namespace verbline::detail::shm
