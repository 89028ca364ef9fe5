#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "qp/hw/hw_device.hpp"
#include "qp/hw/staging.hpp"

struct mlx5dv_mkey;  // NOLINT(readability-identifier-naming): it is rdma-core's.

namespace verbline::detail::hw {

unsigned to_access_flags(MemoryAccess access) noexcept;

/// `ibv_dealloc_mw` is static, so no type in a header can name it.
void free_window(ibv_mw* window) noexcept;

/// A card's protection domain, with its regions, windows and mkeys. Verbs refuses to destroy what a
/// window is bound to, so this follows the binds. Any thread may use it, since any may destroy a
/// `Region`.
class Keys final : public KeyIssuer, public DomainKeys {
 public:
  /// Where a window is bound, or will be if a request succeeds.
  struct Binding {
    std::uint32_t region = 0;
    std::uint32_t queue_pair = 0;
    std::uint32_t key = 0;
    /// The peer's invalidation has been heard of before the completion of the bind.
    bool is_void = false;
    /// The card has been given a request that invalidates it.
    bool is_leaving = false;
  };

  struct Window {
    /// A window is unbound by force by destroying this, and gets another when it is next needed.
    Owned<ibv_mw, free_window> handle;
    /// As of the last bind that is known to have succeeded.
    std::uint32_t key = 0;
    std::optional<Binding> bound;
    std::vector<Binding> posted;
  };

  explicit Keys(std::shared_ptr<const IbvContext> ibv);

  [[nodiscard]] const IbvContext& ibv() const noexcept { return *ibv_; }
  [[nodiscard]] const Pd& domain() const noexcept { return domain_; }

  /// The result lasts until `close_key` of its local key.
  const ibv_mr& add_region(MutableBytes bytes, MemoryAccess access,
                           std::shared_ptr<AccessRight> right);
  void close_key(std::uint64_t key) noexcept override;
  [[nodiscard]] bool is_defunct() const noexcept override { return false; }
  [[nodiscard]] bool has_windows(std::uint32_t region) const;

  std::uint32_t key_of(Window& window);
  [[nodiscard]] bool is_bound(const Window& window) const;
  void remove(Window& window) noexcept;

  /// A bind that is being posted names objects that no other thread may destroy meanwhile.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> hold() const {
    return std::unique_lock(mutex_);
  }

  /// Fills in a bind, or returns false if it names a window or a region that is not here.
  bool prepare_bind(const Wqe& bind, std::uint32_t queue_pair, ibv_send_wr& request);
  void on_bound(std::uint32_t key);
  void on_bind_failed(std::uint32_t key);
  void on_invalidate_posted(std::uint32_t key, std::uint32_t queue_pair);
  void on_invalidated(std::uint32_t key);

  /// A bind or an invalidate that was flushed may have been carried out all the same, so its window
  /// is unbound.
  void on_halted(std::uint32_t queue_pair) noexcept;
  void unbind_all_of(std::uint32_t queue_pair) noexcept;

  // The rest needs the worker lock.

  [[nodiscard]] PinnedSpan pin(Layout::Run range, MemoryAccess wanted) const noexcept override;
  [[nodiscard]] std::shared_ptr<MkeyState> find_mkey(std::uint32_t key) const noexcept override;

  /// `own` is null for one that is emulated.
  void add_mkey(std::uint32_t key, std::shared_ptr<MkeyState> state, mlx5dv_mkey* own);
  void remove_mkey(std::uint32_t key) noexcept;
  [[nodiscard]] mlx5dv_mkey* mlx5_mkey(std::uint32_t key) const noexcept;
  [[nodiscard]] bool is_emulated(std::uint32_t key) const noexcept;
  [[nodiscard]] bool has_emulated_mkeys() const noexcept { return emulated_mkeys_ != 0; }
  std::vector<StagingBuffer>& spare_staging() noexcept { return spare_staging_; }

 private:
  struct RegionEntry {
    Mr handle;
    KeyedMemory memory;
  };

  struct MkeyEntry {
    std::shared_ptr<MkeyState> state;
    mlx5dv_mkey* own = nullptr;
  };

  [[nodiscard]] Window* find(std::uint32_t key) const noexcept;

  template <class Test>
  void unbind_if(const Test& test) noexcept;

  std::shared_ptr<const IbvContext> ibv_;
  Pd domain_;
  mutable std::recursive_mutex mutex_;
  std::unordered_map<std::uint32_t, RegionEntry> regions_;
  /// By the high 24 bits of their keys.
  std::unordered_map<std::uint32_t, Window*> windows_;
  std::unordered_map<std::uint32_t, MkeyEntry> mkeys_;
  std::size_t emulated_mkeys_ = 0;
  std::vector<StagingBuffer> spare_staging_;
};

}  // namespace verbline::detail::hw
