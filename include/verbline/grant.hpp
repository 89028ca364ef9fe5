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
  /// Its size. By default, the rest of the region.
  std::optional<std::uint64_t> size{};
  /// Every access goes through this worker's own checks, even from a same-user process on this
  /// host.
  bool strict = false;
  /// A peer that connects with this grant's descriptor may also send tagged and active messages,
  /// and a stream. Otherwise those fail with `access_denied`.
  bool allow_messages = false;
};
static_assert(std::is_trivially_copyable_v<GrantOptions>);

using NextNotice = Awaitable<detail::NoticeRequest>;
using GrantRevoke = Awaitable<detail::RevokeRequest>;

/// Lets the holders of its descriptor reach a range of a region. Use it on its worker's thread.
///
/// Destroying a grant, its region or its worker revokes it, so the memory may be reused at once.
class Grant {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  Grant() = default;
  Grant(Grant&&) noexcept = default;
  Grant& operator=(Grant&& other) noexcept;
  Grant(const Grant&) = delete;
  Grant& operator=(const Grant&) = delete;
  ~Grant();

  /// Enough to connect to this worker and import the grant, and nothing else.
  [[nodiscard]] Descriptor descriptor() const&;
  void descriptor() const&& = delete;

  /// Gives the oldest notice. The bytes that it speaks of are in place. Unread notices count
  /// against the worker's budget. After `revoke`, those of all transfers that have succeeded are
  /// still given, and then it fails with `revoked`. Cancelling consumes nothing.
  ///
  /// Any number of peers may hold the grant, so none's death ends the wait; see `while_connected`.
  NextNotice next_notice();

  /// The oldest notice, if one has arrived. It makes no progress.
  std::optional<Notice> try_next_notice();

  /// Once this succeeds, no byte is read or written through the grant, and its descriptor never
  /// works again. Connections that were made with it stay open.
  ///
  /// It does not wait for a peer that is stopped, even in the middle of a copy.
  GrantRevoke revoke();

 private:
  friend class Worker;

  explicit Grant(detail::Ref<detail::GrantState> state) noexcept;

  detail::Ref<detail::GrantState> state_;
};

}  // namespace verbline
