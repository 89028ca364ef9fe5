#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <verbline/worker.hpp>

#include "api/door.hpp"
#include "api/ports.hpp"
#include "async/agent.hpp"
#include "async/loop_scope.hpp"
#include "engine/sender.hpp"
#include "protocol/hub.hpp"

namespace verbline::detail {

/// How links come to a running worker without its program asking: its ports, its queue pairs'
/// calls, and the agent that attends to both once there is one.
class Gateway : Pinned {
 public:
  /// Takes over a caller with a descriptor of the worker or of a grant, under the baton.
  using OnArrival = std::function<void(Agreement)>;

  /// Makes a call on the given loop. It may be run on the agent's thread.
  using Dial = std::function<Task<Agreement>(Loop&, const Party&)>;

  /// `device` is null if the worker's queue pairs are on a card, where no caller comes for them.
  Gateway(Party party, Hub& hub, SoftDevice* device, const WorkerOptions& options,
          OnArrival on_arrival);
  ~Gateway();

  /// Opens the ports, the first time.
  DescriptorData address();

  /// The same for something that peers are to reach while the program does not poll.
  DescriptorData served_address();

  /// Gives `sender` its link to the peer, or the reason why not, unless `wanted` is stopped first.
  void call_for(Sender& sender, std::stop_token wanted, Dial dial);

  /// Applies the fault plan to a new link. It needs the baton.
  void disturb(Wire& wire);

 private:
  void open_door(std::optional<Door>& door, Loop& loop);
  void start_agent();
  [[nodiscard]] Terms terms_for(const Hello& hello) const;
  [[nodiscard]] Terms terms_for_queue_pair(const Hello& hello) const;
  Task<> welcome(Loop& loop, std::unique_ptr<Applicant> applicant);
  Task<> call(Loop& loop, Sender* sender, std::stop_token wanted, Dial dial);

  /// Runs `chore` under the baton: at once, unless `from` is the agent's loop.
  void hand_over(const Loop& from, std::function<void()> chore);

  Party party_;
  Secret secret_ = random_value<Secret>();
  Hub* hub_;
  SoftDevice* device_;
  Loop* loop_;
  OnArrival on_arrival_;
  FaultPlan faults_;
  std::uint64_t disturbed_ = 0;
  bool wants_agent_;

  std::optional<Ports> ports_;
  std::optional<Door> door_;
  LoopScope calls_;
  std::optional<Agent> agent_;
  std::optional<Door> agents_door_;
};

/// The key of a queue pair that is called by its raw parameters.
Digest raw_key(std::uint32_t number, std::uint32_t psn);

}  // namespace verbline::detail
