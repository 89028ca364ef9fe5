#pragma once

#include <cstddef>
#include <memory>

#include "qp/hw/hw_key_table.hpp"
#include "qp/wqe_details.hpp"

namespace verbline::detail::hw {

/// The payload of a WQE that names an emulated mkey, as it is on the wire. The device cannot use
/// such an mkey, so it sends from or receives into this registered buffer, and the CPU copies
/// between the buffer and the mkey. The WQE owns it until the WQE completes.
class StagedPayload final : public WqeDetails::DeviceState {
 public:
  /// Whether a buffer of `wqe` is in an emulated mkey.
  static bool is_needed(const HwKeyTable& keys, const Wqe& wqe) noexcept;

  /// Gives `wqe` a staged payload, unless it has one. Throws if no memory can be registered.
  static StagedPayload& attach(const std::shared_ptr<HwKeyTable>& keys, Wqe& wqe);

  /// Null if `wqe` has no staged payload.
  static StagedPayload* of(const Wqe& wqe) noexcept {
    return wqe.details != nullptr ? static_cast<StagedPayload*>(wqe.details->device_state.get())
                                  : nullptr;
  }

  StagedPayload(std::shared_ptr<HwKeyTable> keys, std::uint32_t size);
  ~StagedPayload() override;

  [[nodiscard]] LocalBuffer buffer() const noexcept {
    return {address_of(buffer_->bytes().data()), size_, buffer_->lkey()};
  }

  /// Copies the first `length` bytes from or to the buffers of `wqe`, through their mkeys.
  MkeyStatus transfer(const Wqe& wqe, TransformDirection direction, std::size_t length);

  /// Whether the last `transfer` found a wrong signature field.
  [[nodiscard]] bool has_signature_error() const noexcept { return has_signature_error_; }

 private:
  std::shared_ptr<HwKeyTable> keys_;
  std::uint32_t size_;
  std::unique_ptr<ib::RegisteredBuffer> buffer_;
  bool has_signature_error_ = false;
};

}  // namespace verbline::detail::hw
