#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <verbline/access.hpp>
#include <verbline/detail/requests.hpp>
#include <verbline/task.hpp>

namespace verbline {

namespace detail {
class LeaseState;

struct LeaseKeyData {
  std::uint64_t worker_id = 0;
  std::uint64_t lease_id = 0;
  std::uint64_t size = 0;
  std::uint64_t rights = 0;

  bool operator==(const LeaseKeyData&) const = default;
};
}  // namespace detail

using NextNotice = Awaitable<detail::NoticeRequest>;

/// The most ranges that one lease can have.
inline constexpr std::size_t max_lease_ranges = 65536;

/// For `Grant::lease`.
struct LeaseOptions {
  /// When the lease revokes itself. If the program is busy then, the progress thread does it. By
  /// default, never.
  std::optional<std::chrono::steady_clock::time_point> deadline{};
};
static_assert(std::is_trivially_copyable_v<LeaseOptions>);

/// Names a lease, for `Endpoint::leased_memory`. It is a plain value of 32 bytes, so send it with
/// `bytes_of`, alone or as a member of a struct, and read it with `value_of`. It holds no secret,
/// because it works only on the connection for which the lease was made.
class LeaseKey {
 public:
  /// A key that names no lease.
  LeaseKey() = default;

  /// Whether the key names a lease.
  explicit operator bool() const noexcept { return data_.lease_id != 0; }

  /// The total size of the lease's ranges.
  [[nodiscard]] std::uint64_t size() const noexcept { return data_.size; }

  bool operator==(const LeaseKey&) const = default;

 private:
  friend detail::Internals;

  explicit LeaseKey(const detail::LeaseKeyData& data) noexcept : data_(data) {}
  [[nodiscard]] const detail::LeaseKeyData& internals() const noexcept { return data_; }

  detail::LeaseKeyData data_;
};
static_assert(std::has_unique_object_representations_v<LeaseKey> && sizeof(LeaseKey) == 32);

/// Gives one peer access to some ranges of a grant; see `Grant::lease`. Use it on its worker's
/// thread.
///
/// A lease is revoked by `revoke`, by its destruction, at its deadline, with its grant, and when
/// its connection ends.
class Lease {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  Lease() = default;
  Lease(Lease&&) noexcept = default;
  Lease& operator=(Lease&& other) noexcept;
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  [[nodiscard]] LeaseKey key() const;

  /// Waits for the oldest notice of a transfer through this lease. Cancelling consumes nothing.
  ///
  /// Once the lease is revoked, the notices of all successful transfers are still returned. The
  /// wait then fails: with `timed_out` if the deadline revoked the lease, with the endpoint's error
  /// if the end of the connection did, and otherwise with `revoked`. After such a failure no byte
  /// moves through the lease.
  NextNotice next_notice();

  /// Takes the oldest notice, if one has arrived. It does not make the worker progress.
  std::optional<Notice> try_next_notice();

  /// Revokes this lease alone. Once this returns, no byte is read or written through the lease.
  /// It does not wait for a peer process that is stopped, even in the middle of a copy.
  void revoke();

 private:
  friend class Grant;

  explicit Lease(detail::Ref<detail::LeaseState> state) noexcept;

  detail::Ref<detail::LeaseState> state_;
};

}  // namespace verbline
