#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <verbline/worker.hpp>

#include "common.hpp"

// Runs the two processes of `demo` and `bench`.

namespace cli {

enum class Waiting : std::uint8_t {
  as_usual,     ///< Spin briefly, and then sleep.
  polling,      ///< Never sleep. Only for a process that has a core to itself.
  on_event_fd,  ///< Never spin, as in a program with its own event loop.
};

/// What one of the two processes does. `work` must end only once it knows that the other process is
/// done too.
struct Role {
  std::function<vl::Task<>(vl::Worker&, vl::Endpoint&)> work;
  std::optional<unsigned> cpu{};
  Waiting waiting = Waiting::as_usual;
};

/// Pins this process to `cpu`, if that is set. Call it before any memory is touched.
void pin_to(std::optional<unsigned> cpu);

/// Runs `role` and closes the connection. It fails if the peer is lost, even during a wait that is
/// not tied to one peer, such as a wait for a notice.
void run_role(const Role& role, vl::Worker& worker, vl::Endpoint& peer, Seconds timeout);

/// Runs `here` in this process and `there` in a child process, connected over loopback only. The
/// child outlives neither this call nor this process, and its failure is thrown here. No worker may
/// exist yet, since the child would inherit it.
void run_pair(const ConnectSettings& connecting, const Role& here, const Role& there);

}  // namespace cli
