#pragma once

#include <chrono>
#include <memory>
#include <type_traits>
#include <utility>
#include <verbline/access.hpp>
#include <verbline/descriptor.hpp>
#include <verbline/detail/adaptors.hpp>
#include <verbline/detail/submission.hpp>
#include <verbline/metrics.hpp>
#include <verbline/socket_address.hpp>

namespace verbline {

namespace detail {
[[noreturn]] void throw_empty(const char* operation, const char* handle);
}  // namespace detail

/// Refers to an object that belongs to a `WorkerThread`, such as an `Endpoint`, a `Grant` or a
/// `RemoteMemory`. Any thread may copy and destroy the reference, but only a function that has been
/// given to that `WorkerThread` may use the object.
///
/// The object is destroyed on that thread, with its last reference or with the `WorkerThread`.
/// Destroying the last reference waits for that, so a grant or a lease is revoked by then.
template <class T>
class Shared {
 public:
  /// An empty handle.
  Shared() = default;

  /// Both throw `invalid_argument` on any other thread, and for an empty handle.
  T& operator*() const {
    if (resident_ == nullptr) {
      detail::throw_empty("this access", "shared object");
    }
    resident_->check_access();
    return *resident_->object;  // NOLINT(bugprone-unchecked-optional-access): just checked.
  }
  T* operator->() const { return &**this; }

  explicit operator bool() const noexcept { return resident_ != nullptr; }

 private:
  friend detail::Internals;

  Shared(std::shared_ptr<detail::ThreadCore> thread, T object)
      : resident_(new detail::ResidentObject<T>(std::move(thread), std::move(object)),
                  detail::Resident::release) {}

  std::shared_ptr<detail::ResidentObject<T>> resident_;
};

/// Whether a `T` refers to no worker, so that a `WorkerThread` can return a copy to another thread.
/// It holds for trivially copyable types other than pointers and views, for the library's plain
/// values, and for copyable class templates of those, such as `std::string`, `std::vector` and
/// `Result`. Specialise it for a type of your own.
template <class T>
inline constexpr bool is_plain_value =
    std::is_void_v<T> || (std::is_trivially_copyable_v<T> && !detail::is_reference_like<T>) ||
    std::is_same_v<T, Descriptor> || std::is_same_v<T, Error> || std::is_same_v<T, Notice> ||
    std::is_same_v<T, SocketAddress> || std::is_same_v<T, WorkerMetrics>;

/// @cond
template <template <class...> class Template, class... Ts>
inline constexpr bool is_plain_value<Template<Ts...>> =
    (is_plain_value<std::remove_cv_t<Ts>> && ...) && !detail::is_reference_like<Template<Ts...>> &&
    std::is_copy_constructible_v<Template<Ts...>>;
template <class T>
inline constexpr bool is_plain_value<Shared<T>> = true;
/// @endcond

/// An operation that a `WorkerThread` carries out in the background. Copies refer to the same
/// operation, and any thread may use them at any time.
///
/// Destroying the last copy aborts the operation, and waits until it has ended, so that its buffers
/// are free. It only aborts where that wait could never end: on the worker's own thread, and on
/// another worker thread for which the worker's thread is waiting.
template <class T = void>
class [[nodiscard("destroying the handle aborts the operation; call detach")]] OperationHandle {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  OperationHandle() = default;

  /// Whether the operation has ended, in whatever way. It never blocks. Once it is true, the
  /// library does not touch the operation's buffers.
  [[nodiscard]] bool test() const { return state("test").has_ended(); }

  /// Blocks until the operation has ended. A wait that could never end throws `invalid_argument`.
  void wait() const { state("wait").wait(std::nullopt); }

  /// The same, but it returns false after `limit`. The operation then goes on.
  template <class Rep, class Period>
  [[nodiscard]] bool wait_for(std::chrono::duration<Rep, Period> limit) const {
    return state("wait_for").wait(detail::Deadline(limit).resolve());
  }

  /// Waits, and returns a copy of the operation's value or throws its failure.
  T get() const {  // NOLINT(modernize-use-nodiscard): it may be called only to throw.
    wait();
    submission_->raise_if_failed();
    if constexpr (!std::is_void_v<T>) {
      return *submission_->result;  // NOLINT(bugprone-unchecked-optional-access): it succeeded.
    }
  }

  /// Cancels the operation without blocking. It then ends soon, whatever its peer does: with
  /// `cancelled`, or with its own result if that came first.
  void abort() const { state("abort").abort(); }

  /// Lets the operation go on after the last handle is destroyed. Its result is then dropped.
  void detach() const { state("detach").detach(); }

 private:
  friend class WorkerThread;

  explicit OperationHandle(const std::shared_ptr<detail::SubmissionOf<T>>& submission)
      : submission_(submission.get(), [owner = submission](detail::Submission* /*same*/) mutable {
          std::exchange(owner, nullptr)->abandon();
        }) {}

  detail::Submission& state(const char* operation) const {
    if (submission_ == nullptr) {
      detail::throw_empty(operation, "operation handle");
    }
    return *submission_;
  }

  /// It counts only the handles.
  std::shared_ptr<detail::SubmissionOf<T>> submission_;
};

}  // namespace verbline
