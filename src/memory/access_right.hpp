#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>
#include <verbline/detail/list.hpp>
#include <verbline/detail/ref.hpp>

#include "memory/bounds.hpp"
#include "memory/buffer.hpp"
#include "memory/region_state.hpp"

namespace verbline::detail {

class MkeyState;

/// Owns the keys with which one peer accesses this process's memory directly. Safe to use from any
/// thread.
class KeyIssuer {
 public:
  virtual ~KeyIssuer() = default;

  /// Invalidates `key`. When this returns, no access through the key can happen any more. It does
  /// not wait for a peer that is stopped.
  virtual void close_key(std::uint64_t key) noexcept = 0;

  /// Whether the connection has ended, and no access through any key can happen any more.
  [[nodiscard]] virtual bool is_defunct() const noexcept = 0;
};

/// Revocable rights to a range of a region, to many regions, or to a range of an mkey. Any thread
/// may revoke a right to regions.
class AccessRight : public Hook<AccessRight>, NonMovable {
 public:
  /// Makes `revoke` wait while this process accesses the memory. Never hold a pin while application
  /// code runs, or while waiting for anything.
  class Pin {
   public:
    Pin() = default;
    explicit Pin(AccessRight& right) noexcept {
      right.pins_.fetch_add(1);
      if (right.revoked_.load()) {
        right.pins_.fetch_sub(1);
      } else {
        right_ = &right;
      }
    }
    Pin(Pin&& other) noexcept : right_(std::exchange(other.right_, nullptr)) {}
    Pin& operator=(Pin other) noexcept {
      std::swap(right_, other.right_);
      return *this;
    }
    Pin(const Pin&) = delete;
    ~Pin() {
      if (right_ != nullptr) {
        right_->pins_.fetch_sub(1);
      }
    }

    /// False if the access right is revoked.
    explicit operator bool() const noexcept { return right_ != nullptr; }

   private:
    AccessRight* right_ = nullptr;
  };

  /// Throws `invalid_argument` if the region lacks that range or cannot give those rights.
  static std::shared_ptr<AccessRight> create(const std::shared_ptr<RegionState>& region,
                                             std::uint64_t offset, Bounds bounds);
  static std::shared_ptr<AccessRight> create(const std::shared_ptr<MkeyState>& mkey,
                                             std::uint64_t offset, Bounds bounds);

  /// A right to all of `regions`, which is revoked when any of them closes.
  static std::shared_ptr<AccessRight> create(std::span<const std::shared_ptr<RegionState>> regions,
                                             Access rights);

  /// A right that can be revoked alone, and is also revoked with `parent`. It does not know where
  /// its memory is.
  static std::shared_ptr<AccessRight> create_child(const std::shared_ptr<AccessRight>& parent,
                                                   Bounds bounds);

  /// At most one of `region` and `mkey` is set.
  AccessRight(std::shared_ptr<RegionState> region, std::shared_ptr<MkeyState> mkey,
              std::uint64_t offset, Bounds bounds) noexcept
      : region_(std::move(region)), mkey_(std::move(mkey)), offset_(offset), bounds_(bounds) {}
  ~AccessRight();

  /// Null for a right to regions. `region`, `data` and `buffer` are only for a right to one region.
  [[nodiscard]] const std::shared_ptr<MkeyState>& mkey() const noexcept { return mkey_; }
  [[nodiscard]] const RegionState& region() const noexcept { return *region_; }
  [[nodiscard]] std::uint64_t offset() const noexcept { return offset_; }
  [[nodiscard]] const Bounds& bounds() const noexcept { return bounds_; }

  /// The first byte of the range. Access the memory only while the right is pinned.
  [[nodiscard]] std::byte* data() const noexcept { return region_->bytes().data() + offset_; }

  /// The whole range of a right to a region.
  [[nodiscard]] Buffer buffer() const noexcept {
    return {data(), bounds_.size, region_->file() ? MemoryKind::memfd : MemoryKind::host, true};
  }

  [[nodiscard]] bool is_revoked() const noexcept { return revoked_.load(); }
  /// Whether `revoke` has finished, so that no access is in progress and all keys are closed.
  [[nodiscard]] bool is_settled() const noexcept { return settled_.load(); }

  [[nodiscard]] AccessStatus check(Access wanted, std::uint64_t low,
                                   std::uint64_t high) const noexcept {
    return is_revoked() ? AccessStatus::revoked : bounds_.check(wanted, low, high);
  }

  /// Closes `key` when the right is revoked. Call this while the right is pinned.
  void track_key(std::shared_ptr<KeyIssuer> issuer, std::uint64_t key);

  /// Drops the references to the issuers whose connections have ended.
  void forget_defunct_keys() noexcept;

  /// Sets the function that the revoking thread calls when the right is first revoked. When this
  /// returns, the previous function is not running.
  void on_revoked(std::function<void()> function);

  /// Refuses new accesses, and waits until no access is in progress.
  void revoke() noexcept;

 private:
  struct IssuedKey {
    std::shared_ptr<KeyIssuer> issuer;
    std::uint64_t key;
  };

  std::shared_ptr<RegionState> region_;
  std::shared_ptr<MkeyState> mkey_;
  std::uint64_t offset_;
  Bounds bounds_;
  std::atomic<bool> revoked_ = false;
  std::atomic<bool> settled_ = false;
  std::atomic<std::uint32_t> pins_ = 0;
  std::mutex mutex_;
  std::vector<IssuedKey> keys_;
  std::function<void()> on_revoked_;
  std::shared_ptr<AccessRight> parent_;
  /// Guarded by `mutex_`, which is taken before that of a child.
  List<AccessRight, AccessRight> children_;
};

}  // namespace verbline::detail
