#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/responder.hpp"
#include "queues/receives.hpp"

namespace verbline::detail {

/// A receive queue that responders draw on.
class LinkedReceives final : public Receives {
 public:
  LinkedReceives(Device& device, std::uint32_t domain, std::size_t capacity,
                 std::uint32_t max_buffers) noexcept
      : Receives(device, capacity, max_buffers), domain_(domain) {}

  [[nodiscard]] std::uint32_t domain() const noexcept { return domain_; }

  /// Has `responder` resumed when there is a receive.
  void await_receive(Responder& responder) noexcept { starved_.push_back(responder); }

 private:
  void on_added(Work& /*first*/) override {
    while (Responder* responder = starved_.pop_front()) {
      responder->resume();
    }
  }

  std::uint32_t domain_;
  List<Responder, LinkedReceives> starved_;
};

}  // namespace verbline::detail
