#pragma once

#include <cstdint>
#include <utility>

#include "qp/soft/soft_qp.hpp"

namespace verbline::detail {

/// A DC target in software. Each initiator has its own link, and an error affects only that link.
class SoftTarget final : public SoftQp {
 public:
  SoftTarget(SoftDevice& device, std::uint32_t domain, const QueuePairOptions& options,
             const QpResources& resources)
      : SoftQp(device, domain, options, resources) {
    state_ = QueuePairState::ready_to_send;
    device.add(*this);
  }

 private:
  void attach_responder(EstablishedLink established_link) override {
    if (responders_.size() < dc()->max_connections) {
      responders_.push_back(make_ref<Responder>(loop(), established_link, *this));
    } else {
      loop().log().write(LogLevel::info, "DC target {:#x} has max_connections, and refuses {}",
                         number(), established_link.peer_name);
    }
  }

  [[nodiscard]] bool is_acceptable(const Responder& /*responder*/) const noexcept override {
    return state_ == QueuePairState::ready_to_send;
  }

  void on_request_refused(Status status, Wqe::Owner receive, Status receive_status,
                          std::string_view why) override {
    loop().log().write(LogLevel::info, "DC target {:#x} refused a request with {}: {}", number(),
                       to_string(status), why);
    if (receive != nullptr) {
      complete_receive(std::move(receive), {.status = receive_status, .opcode = Opcode::receive},
                       false);
    }
  }

  void advance() override {}

  void halt() override {
    for (const Ref<Responder>& responder : responders_) {
      flush_receive_of(*responder);
    }
  }

  void drop_all(const char* why) noexcept override {
    // Close the responders first, so that the SRQ gets back the receive WQEs that were being
    // filled.
    on_destroyed();
    Qp::drop_all(why);
  }
};

}  // namespace verbline::detail
