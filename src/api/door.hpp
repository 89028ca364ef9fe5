#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>

#include "api/applicant.hpp"
#include "async/loop_scope.hpp"

namespace verbline::detail {

/// Takes callers in from listening sockets and screens them. Only so many are screened at a time,
/// and when there is no room, one that dawdles makes way.
class Door : Pinned {
 public:
  /// Takes over a caller that has passed. If it fails, that is only logged.
  using Welcome = std::function<Task<>(std::unique_ptr<Applicant>)>;

  Door(Loop& loop, Party party, TermsFor terms_for, Welcome welcome);

  /// `socket` must outlive the door. It is a Unix one for shm.
  void serve(const Fd& socket, Transport kind);

  /// Leaves new callers to another door. Those that are in are still seen to.
  void stop_taking() noexcept { takers_.reset(); }

 private:
  struct Visit : Hook<> {
    const Applicant* applicant = nullptr;
    Clock::time_point began = Clock::now();
  };

  Task<> take_callers(const Fd& socket, Transport kind);
  /// Returns why some have to wait, as an `errno`, or zero.
  int take_waiting(const Fd& socket, Transport kind);
  Task<> attend(Fd socket, Transport kind);
  Task<> screen(Applicant& applicant);
  std::size_t visit_count() noexcept;
  bool turn_out_dawdler() noexcept;

  Loop* loop_;
  Party party_;
  TermsFor terms_for_;
  Welcome welcome_;
  List<Visit> visits_;
  LoopScope tasks_;
  std::optional<LoopScope> takers_;
};

}  // namespace verbline::detail
