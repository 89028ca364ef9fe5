#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <verbline/access.hpp>
#include <verbline/descriptor.hpp>
#include <verbline/detail/requests.hpp>
#include <verbline/task.hpp>

namespace verbline {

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
};
static_assert(std::is_trivially_copyable_v<GrantOptions>);

using NextNotice = Awaitable<detail::NoticeRequest>;
using GrantRevoke = Awaitable<detail::RevokeRequest>;

/// Gives the holders of its descriptor access to a range of a region. Use it on its worker's
/// thread.
///
/// Destroying a grant, its region or its worker revokes the grant, so the memory may be reused at
/// once.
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

 private:
  friend class Worker;

  explicit Grant(detail::Ref<detail::GrantState> state) noexcept;

  detail::Ref<detail::GrantState> state_;
};

}  // namespace verbline
