#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "backends/verbs/adapter.hpp"

namespace verbline::detail::verbs {

unsigned to_access_flags(MemoryAccess access) noexcept;

/// `ibv_dealloc_mw` is static, so no type in a header can name it.
void free_window(ibv_mw* window) noexcept;

/// A card's protection domain, with its regions and windows. Verbs refuses to destroy what a window
/// is bound to, so this follows the binds. Any thread may use it, since any may destroy a `Region`.
class Keys final : public KeyIssuer {
 public:
  /// Where a window is bound, or will be if a request succeeds.
  struct Binding {
    std::uint32_t region = 0;
    std::uint32_t queue_pair = 0;
    std::uint32_t key = 0;
    /// The peer's invalidation has been heard of before the completion of the bind.
    bool is_void = false;
  };

  struct Window {
    /// A window is unbound by force by destroying this, and gets another when it is next needed.
    Owned<ibv_mw, free_window> handle;
    /// As of the last bind that is known to have succeeded.
    std::uint32_t key = 0;
    std::optional<Binding> bound;
    std::vector<Binding> posted;
  };

  explicit Keys(std::shared_ptr<const Adapter> adapter);

  [[nodiscard]] const Pd& domain() const noexcept { return domain_; }

  /// The result lasts until `close_key` of its local key.
  const ibv_mr& add_region(MutableBytes bytes, MemoryAccess access);
  bool close_key(std::uint64_t key, Patience patience) noexcept override;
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
  bool prepare_bind(const Work& bind, std::uint32_t queue_pair, ibv_send_wr& request);
  void on_bound(std::uint32_t key);
  void on_bind_failed(std::uint32_t key);
  void on_invalidated(std::uint32_t key);

  /// A bind that was flushed may have been carried out all the same, so its window is unbound.
  void on_halted(std::uint32_t queue_pair) noexcept;
  void unbind_all_of(std::uint32_t queue_pair) noexcept;

 private:
  [[nodiscard]] Window* find(std::uint32_t key) const noexcept;

  template <class Test>
  void unbind_if(const Test& test) noexcept;

  std::shared_ptr<const Adapter> adapter_;
  Pd domain_;
  mutable std::recursive_mutex mutex_;
  std::unordered_map<std::uint32_t, Mr> regions_;
  /// By the high 24 bits of their keys.
  std::unordered_map<std::uint32_t, Window*> windows_;
};

}  // namespace verbline::detail::verbs
