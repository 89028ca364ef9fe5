#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <verbline/endpoint.hpp>
#include <verbline/worker.hpp>

#include "api/door.hpp"
#include "api/ports.hpp"
#include "async/condition.hpp"
#include "async/spinner.hpp"
#include "protocol/hub.hpp"

namespace verbline::detail {

struct EndpointFactory {
  static Endpoint owning(Ref<Connection> connection) noexcept {
    return {std::move(connection), true};
  }
  static Endpoint referring(Ref<Connection> connection) noexcept {
    return {std::move(connection), false};
  }
};

/// What stands behind a `Worker`. Its tasks and listeners may keep it alive after `shut_down`.
class WorkerState final : public Counted {
 public:
  WorkerState(std::shared_ptr<const Settings> settings, const WorkerOptions& options);

  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }
  [[nodiscard]] Hub& hub() const noexcept { return *hub_; }
  [[nodiscard]] const Party& party() const noexcept { return party_; }
  Spinner& spinner() noexcept { return spinner_; }

  /// The listeners, which close with the worker.
  List<ListenerState, WorkerState>& listeners() noexcept { return listeners_; }

  /// Opens the ports, the first time.
  DescriptorData address();

  Endpoint adopt(Agreement agreement);

  /// The oldest peer that came by descriptor and has not been given out, if any.
  std::optional<Endpoint> take_arrival();
  Condition& arrived() noexcept { return arrived_; }

  /// Throws `closed`, in the name of `operation`, if the worker was destroyed.
  void check_alive(const char* operation) const;

  void shut_down() noexcept;

 private:
  [[nodiscard]] Terms terms_for(const Hello& hello) const;
  Task<> welcome(std::unique_ptr<Applicant> applicant);
  void forget_departed();

  Party party_;
  Secret secret_ = random_value<Secret>();
  Ref<Loop> loop_;
  Ref<Hub> hub_;
  Spinner spinner_;
  std::deque<Ref<Connection>> arrivals_;
  Condition arrived_;
  List<ListenerState, WorkerState> listeners_;
  std::optional<Ports> ports_;
  std::optional<Door> door_;
};

}  // namespace verbline::detail
