#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <verbline/access.hpp>
#include <verbline/counters.hpp>
#include <verbline/descriptor.hpp>
#include <verbline/detail/requests.hpp>
#include <verbline/lease.hpp>
#include <verbline/task.hpp>

namespace verbline {

class Endpoint;

namespace detail {
class GrantState;
}  // namespace detail

/// The most regions that one grant can cover.
inline constexpr std::size_t max_grant_regions = 4096;

/// For `Worker::grant`.
struct GrantOptions {
  /// Where the granted range starts in the region. Holders count their offsets from there.
  std::uint64_t offset = 0;
  /// The size of the granted range. By default, the rest of the region.
  std::optional<std::uint64_t> size{};
  /// If true, this worker checks every access itself, even an access from a process of the same
  /// user on this host.
  bool strict = false;
  /// If true, a peer that connects with this grant's descriptor may also send tagged messages,
  /// active messages and stream data. Otherwise those sends fail with `access_denied`.
  bool allow_messages = false;
  /// The grant's name in `Worker::metrics`. It is copied, and peers never see it.
  std::string_view name{};
};
static_assert(std::is_trivially_copyable_v<GrantOptions>);

using GrantRevoke = Awaitable<detail::RevokeRequest>;

/// Gives the holders of its descriptor access to a range of a region, or to many regions. Use it on
/// its worker's thread.
///
/// Destroying a grant, any of its regions or its worker revokes the grant, so the memory may be
/// reused at once.
class Grant {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  Grant() = default;
  Grant(Grant&&) noexcept = default;
  Grant& operator=(Grant&& other) noexcept;
  Grant(const Grant&) = delete;
  Grant& operator=(const Grant&) = delete;
  ~Grant();

  /// A descriptor that lets a peer connect to this worker and import this grant, and nothing else.
  [[nodiscard]] Descriptor descriptor() const&;
  void descriptor() const&& = delete;

  /// Waits for the oldest notice. The transfer that a notice reports is complete. Unread notices
  /// count against `WorkerOptions::unmatched_budget`. After `revoke`, the notices of all successful
  /// transfers are still returned, and then the wait fails with `revoked`. Cancelling consumes
  /// nothing.
  ///
  /// Any number of peers may hold the grant, so the death of a peer does not end the wait; see
  /// `while_connected`.
  NextNotice next_notice();

  /// Takes the oldest notice, if one has arrived. It does not make the worker progress.
  std::optional<Notice> try_next_notice();

  /// Revokes the grant. Once this succeeds, no byte is read or written through the grant, and its
  /// descriptor never works again. Connections that were made with the descriptor stay open.
  ///
  /// Revoking does not wait for a peer process that is stopped, even in the middle of a copy.
  GrantRevoke revoke();

  /// Gives `peer` the rights `access` to some ranges of this grant. The peer passes the lease's key
  /// to `Endpoint::leased_memory`, and needs no descriptor. It sees the ranges one after the other,
  /// from offset zero. The list is copied.
  ///
  /// A peer of the same user on shm can reach all of the grant's memory, and checks the ranges by
  /// itself. To hold a malicious peer to its ranges, make the grant `strict`.
  ///
  /// Throws `invalid_argument` if the grant lacks a range or a right, if there are more than
  /// `max_lease_ranges` ranges, or if the rights include `atomic` and an offset or a size is not a
  /// multiple of 8. Throws `revoked` if the grant is revoked, and `unsupported` for a UCX peer or a
  /// grant of an mkey. If the connection has ended, the lease is revoked from the start.
  [[nodiscard]] Lease lease(const Endpoint& peer, std::span<const ByteRange> ranges, Access access,
                            const LeaseOptions& options = {});
  [[nodiscard]] Lease lease(const Endpoint& peer, ByteRange range, Access access,
                            const LeaseOptions& options = {}) {
    return lease(peer, std::span(&range, 1), access, options);
  }

  /// What peers have done through the grant and its leases.
  [[nodiscard]] GrantCounters counters() const;

 private:
  friend class Worker;

  explicit Grant(detail::Ref<detail::GrantState> state) noexcept;

  detail::Ref<detail::GrantState> state_;
};

}  // namespace verbline
