#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ib/pd.hpp"

namespace verbline::detail::ib {

/// The type 2 memory windows of one PD, and what each is bound to. Verbs refuses to destroy an MR
/// or a QP that has a window bound to it, and has no query for that, so this table follows every
/// bind and invalidation. Any thread may use it, since any thread may deregister an MR.
class MwTable : NonMovable {
 public:
  /// What a window is bound to, or will be bound to if a posted bind succeeds.
  struct Binding {
    /// The lkey of the MR.
    std::uint32_t mr = 0;
    std::uint32_t qpn = 0;
    std::uint32_t rkey = 0;
    /// The peer's invalidation was seen before the CQE of the bind.
    bool is_invalidated = false;
    /// A local invalidation of this binding has been posted.
    bool is_invalidate_posted = false;
  };

  /// The state of one window. Its owner keeps it, and touches it only through the table.
  struct Window {
    /// Deallocating this unbinds the window by force. It is allocated again when next needed.
    Owned<ibv_mw> mw;
    /// The rkey of the last bind that is known to have succeeded.
    std::uint32_t rkey = 0;
    std::optional<Binding> bound;
    /// Binds that have not completed, oldest first.
    std::vector<Binding> posted;
  };

  explicit MwTable(const Pd& pd) noexcept : pd_(&pd) {}

  /// The window's current rkey. If the window has no `ibv_mw`, this allocates one.
  std::uint32_t rkey_of(Window& window);
  [[nodiscard]] bool is_bound(const Window& window) const;
  void remove(Window& window) noexcept;

  [[nodiscard]] bool has_windows_on_mr(std::uint32_t lkey) const;

  /// Hold this lock from `prepare_bind` until the bind is posted, and while deregistering an MR, so
  /// that the window and the MR of a bind stay alive.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> lock() const {
    return std::unique_lock(mutex_);
  }

  /// Fills in `request.bind_mw` and records the bind. `rkey` is the key that the window is to get.
  /// Returns false if no window of this PD matches that key.
  bool prepare_bind(std::uint32_t rkey, const ibv_mw_bind_info& range, std::uint32_t qpn,
                    ibv_send_wr& request);
  void on_bound(std::uint32_t rkey);
  void on_bind_failed(std::uint32_t rkey);
  void on_invalidate_posted(std::uint32_t rkey, std::uint32_t qpn);
  void on_invalidated(std::uint32_t rkey);

  /// Unbinds the windows for which the QP had a bind or an invalidation in flight. The device may
  /// have executed a request that it reports as flushed, so their state is unknown.
  void on_qp_flushed(std::uint32_t qpn) noexcept;

  /// These unbind every window that is, or is about to be, bound through the QP or to the MR.
  void unbind_from_qp(std::uint32_t qpn) noexcept;
  void unbind_from_mr(std::uint32_t lkey) noexcept;

 private:
  [[nodiscard]] Window* find(std::uint32_t rkey) const noexcept;

  template <class Predicate>
  void unbind_if(const Predicate& predicate) noexcept;

  const Pd* pd_;
  mutable std::recursive_mutex mutex_;
  /// By the high 24 bits of the rkey, which a bind does not change.
  std::unordered_map<std::uint32_t, Window*> windows_;
};

}  // namespace verbline::detail::ib
