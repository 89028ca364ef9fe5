#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <verbline/detail/ref.hpp>

namespace verbline::detail {

/// A hazard word, like a hazard pointer: an initiator publishes it to tell the owner of mapped
/// memory that an access is in progress. Zero means that no access is in progress.
struct AccessHazard {
  static constexpr unsigned entry_shift = 16;
  static constexpr std::uint64_t max_entries = 1U << 14U;
  /// Set if the owner issues no heavy barrier (`membarrier`), so that the initiator must fence.
  static constexpr std::uint64_t fenced = 1U << 30U;

  [[nodiscard]] unsigned cpu() const noexcept { return static_cast<std::uint16_t>(word); }
  /// The index of the key's entry in the owner's table.
  [[nodiscard]] std::size_t entry() const noexcept { return (word >> entry_shift) % max_entries; }
  [[nodiscard]] pid_t thread() const noexcept { return static_cast<pid_t>(word >> 32U); }

  std::uint64_t word = 0;
};

/// Performs reads, writes and atomics on a peer's mapped memory, under a key that the peer can
/// close.
///
/// Each access publishes its `AccessHazard`, checks the key and touches the memory within one
/// restartable sequence (rseq). A thread that is preempted in the sequence checks the key again
/// before it continues, so the owner only ever has to wait for a thread that is on a CPU.
///
/// Each function returns false if the key is closed, or if `prepare_rseq` has not succeeded on this
/// thread. A refused copy may have moved some bytes; a refused atomic has had no effect. The
/// functions are defined in mapped_key_sequences.hpp and mapped_key.cpp.
class MappedKey {
 public:
  MappedKey() = default;
  MappedKey(std::uint64_t key, std::size_t index, const std::atomic<std::uint64_t>& entry,
            std::atomic<std::uint64_t>& hazard, bool owner_fences) noexcept
      : key_(key),
        tag_((index << AccessHazard::entry_shift) | (owner_fences ? 0 : AccessHazard::fenced)),
        entry_(&entry),
        hazard_(&hazard) {}

  [[nodiscard]] bool is_open() const noexcept { return entry_->load() == key_; }

  /// Whether the owner issues a heavy barrier when it closes a key that was opened for mapped
  /// access.
  [[nodiscard]] bool owner_fences() const noexcept { return (tag_ & AccessHazard::fenced) == 0; }

  /// Either `to` or `from` is in the peer's memory. `size` is not zero. A copy of 1, 2, 4 or 8
  /// bytes is one store. A longer copy may store some bytes twice, as `memcpy` does.
  bool copy(std::byte* to, const std::byte* from, std::size_t size) const noexcept;

  /// `copy` for one unsigned integer. It is inline, because this copy is most of the cost of a
  /// small write.
  template <class Word>
  bool copy_word(std::byte* to, const std::byte* from) const noexcept;

  /// As `apply_atomic`, with the old value in `old`.
  bool apply(std::byte* word, std::uint64_t operand, const std::optional<std::uint64_t>& expected,
             std::uint64_t& old) const noexcept;

 private:
  friend class MappedCopier;

  /// Copies whole cache lines with streaming stores, and leaves the hazard published.
  bool stream_lines(std::byte* to, const std::byte* from, std::size_t size) const noexcept;
  template <class Word>
  bool copy_words(std::byte* to, const std::byte* from, std::size_t size) const noexcept;
  bool copy_string(std::byte* to, const std::byte* from, std::size_t size) const noexcept;
  template <std::size_t width>
  bool copy_vectors(std::byte* to, const std::byte* from, std::size_t size) const noexcept;

  // The assembly reads these members by their offsets.
  std::uint64_t key_ = 0;
  /// The part of the hazard that does not depend on the thread.
  std::uint64_t tag_ = 0;
  const std::atomic<std::uint64_t>* entry_ = nullptr;
  [[maybe_unused]] std::atomic<std::uint64_t>* hazard_ = nullptr;
};

/// Copies the pieces of one transfer under a `MappedKey`. With `streams`, it uses *streaming
/// stores* where that is faster. Those do not read the destination into the cache first.
///
/// Streaming stores are not ordered with other stores, so the key's hazard stays published until a
/// fence has made them visible. Do not wait for anything before `finish`.
class MappedCopier : NonMovable {
 public:
  MappedCopier(const MappedKey& key, bool streams) noexcept : key_(&key), streams_(streams) {}
  ~MappedCopier() { finish(); }

  /// As `MappedKey::copy`.
  bool copy(std::byte* to, const std::byte* from, std::size_t size) noexcept;

  /// Makes the bytes that have been copied visible before any later store.
  void finish() noexcept;

 private:
  const MappedKey* key_;
  [[maybe_unused]] bool streams_;
  [[maybe_unused]] bool is_unfenced_ = false;
};

}  // namespace verbline::detail
