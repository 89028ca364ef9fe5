#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string_view>
#include <verbline/listener.hpp>

#include "api/pairing.hpp"
#include "api/worker_core.hpp"

namespace verbline::detail {

/// What stands behind a `ConnectionRequest`.
struct Application {
  [[nodiscard]] bool is_for_queue_pair() const noexcept {
    return applicant->hello().credential == Credential::listener_for_queue_pair;
  }

  Ref<WorkerCore> worker;
  std::unique_ptr<Applicant> applicant;
};

/// These complete the handshake.
Task<Endpoint> admit(std::unique_ptr<Application> application);
Task<> admit(std::unique_ptr<Application> application, Pairing queue_pair);

/// What stands behind a `Listener`.
class ListenerState final : public Counted, public Hook<WorkerCore> {
 public:
  ListenerState(WorkerCore& worker, const SocketAddress& address, std::string_view key);

  [[nodiscard]] SocketAddress address() const { return address_.socket_address(); }

  // These hold a share in the listener while they wait.
  static Task<ConnectionRequest> next_request(Ref<ListenerState> self);
  static Task<Endpoint> accept(Ref<ListenerState> self);
  static Task<> accept(Ref<ListenerState> self, Pairing queue_pair);

  /// `why` is a literal.
  void close(const char* why) noexcept;

 private:
  void check_open(const char* operation) const;
  Task<> enqueue(std::unique_ptr<Applicant> applicant);
  std::unique_ptr<Application> take_oldest();
  Task<> admit_oldest();

  Ref<WorkerCore> worker_;
  Fd socket_;
  IpAddress address_;
  const char* closed_because_ = nullptr;
  Origin origin_;
  Condition changed_;
  std::deque<std::unique_ptr<Applicant>> waiting_;
  /// `accept` has let these in, and not given them out yet.
  std::deque<Endpoint> admitted_;
  Clock::time_point last_admission_began_;
  std::optional<Scope> admissions_;
  std::optional<Door> door_;
};

}  // namespace verbline::detail
