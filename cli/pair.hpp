#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <verbline/worker.hpp>

#include "common.hpp"

// Runs the two halves of `demo` and `bench`.

namespace cli {

enum class Waiting : std::uint8_t {
  as_usual,     ///< Spin briefly, and then sleep.
  polling,      ///< Never sleep. Only for a half that has its core to itself.
  on_event_fd,  ///< Never spin, as in a program with an event loop of its own.
};

/// One process's part in a conversation. It must end by hearing that the other is done too.
struct Half {
  std::function<vl::Task<>(vl::Worker&, vl::Endpoint&)> talk;
  std::optional<unsigned> cpu{};
  Waiting waiting = Waiting::as_usual;
};

/// Keeps this process on `cpu`, if there is one. Call it before any memory is touched.
void pin_to(std::optional<unsigned> cpu);

/// Runs `half` and closes the connection. It fails if the peer is lost, even during a wait that
/// depends on no one peer, such as for a notice.
void run_half(const Half& half, vl::Worker& worker, vl::Endpoint& peer, Seconds timeout);

/// Runs `here` in this process and `there` in a child, connected over loopback alone. The child
/// outlives neither this call nor this process, and its failure is thrown here. No worker may exist
/// yet, since the child would inherit it.
void run_pair(const Connecting& connecting, const Half& here, const Half& there);

}  // namespace cli
