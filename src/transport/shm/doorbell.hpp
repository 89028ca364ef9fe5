#pragma once

#include <sys/socket.h>

#include <cstddef>
#include <cstdint>

#include "transport/shm/segment.hpp"
#include "util/os/barrier.hpp"

namespace verbline::detail::shm {

/// Wakes the peer with a byte on the link's socket, if the peer's `sleep` word has the bit
/// `reason`. Returns whether it did.
inline bool send_doorbell_if_asleep(Word& sleep, int socket, std::uint64_t reason) noexcept {
  full_barrier();
  if ((sleep.load(std::memory_order_relaxed) & reason) == 0 ||
      (sleep.fetch_and(peer_must_fence) & ~peer_must_fence) == 0) {
    return false;
  }
  // If the socket is full, the peer already has a doorbell to read.
  constexpr std::byte doorbell{'D'};
  ::send(socket, &doorbell, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
  return true;
}

}  // namespace verbline::detail::shm
