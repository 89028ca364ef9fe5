#pragma once

#include <cstdint>
#include <verbline/detail/requests.hpp>

namespace verbline::detail {

/// Carries out `confirm_cancelled` on one connection.
///
/// A copy by this process has ended when its request is cancelled. The owner answers frames in
/// order, and only after it has applied them, so the last response that a cancelled request was
/// owed confirms all earlier frames. Requests that a device has been given are confirmed by a
/// fence.
class CancelConfirmer : NonMovable {
 public:
  explicit CancelConfirmer(Connection& connection) noexcept : connection_(&connection) {}

  void note_expected() noexcept { ++expected_; }
  void note_answered() noexcept { ++answered_; }

  /// A request has been withdrawn, to which responses are still due.
  void note_abandoned() noexcept { last_abandoned_ = expected_; }

  void start(ConfirmRequest& request);

  /// Finishes the requests that are confirmed now. Call it after each poll that has found work.
  void review() noexcept {
    if (!waiting_.empty()) [[unlikely]] {
      finish_confirmed();
    }
  }

 private:
  void finish_confirmed() noexcept;

  Connection* connection_;
  List<Request, InQueue> waiting_;
  // Responses are numbered from 1.
  std::uint64_t expected_ = 0;
  std::uint64_t answered_ = 0;
  std::uint64_t last_abandoned_ = 0;
};

}  // namespace verbline::detail
