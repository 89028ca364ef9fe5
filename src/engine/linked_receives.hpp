#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/responder.hpp"
#include "queues/receives.hpp"

namespace verbline::detail {

/// A receive queue that responders draw on.
class LinkedReceives final : public Receives {
 public:
  LinkedReceives(Device& device, SoftKeys keys, std::size_t capacity,
                 std::uint32_t max_buffers) noexcept
      : Receives(device, capacity, max_buffers), keys_(std::move(keys)) {}

  [[nodiscard]] const SoftKeys& keys() const noexcept { return keys_; }

  /// Has `responder` resumed when there is a receive.
  void await_receive(Responder& responder) noexcept { starved_.push_back(responder); }

 private:
  void on_added(Work& /*first*/) override {
    while (Responder* responder = starved_.pop_front()) {
      responder->resume();
    }
  }

  SoftKeys keys_;
  List<Responder, LinkedReceives> starved_;
};

}  // namespace verbline::detail
