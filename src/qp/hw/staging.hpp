#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "ib/ibv_context.hpp"
#include "qp/hw/hw_device.hpp"
#include "qp/wqe_details.hpp"
#include "util/os/mapping.hpp"

namespace verbline::detail::hw {

class Keys;

/// Registered memory that no peer has a key to.
struct StagingBuffer {
  Mapping memory;
  Mr region;
};

/// The wire bytes of a request that names an emulated mkey, in a buffer that the card can use. The
/// request keeps it until it ends.
class Staged final : public WqeDetails::DeviceState {
 public:
  /// Whether one of its buffers is in an mkey that the card knows nothing of.
  static bool is_needed(const Keys& keys, const Wqe& wqe) noexcept;

  /// Gives `wqe` a buffer, unless it has one. Throws if no memory can be registered.
  static Staged& attach(const std::shared_ptr<Keys>& keys, Wqe& wqe);

  /// Null if it has none.
  static Staged* of(const Wqe& wqe) noexcept {
    return wqe.details != nullptr ? static_cast<Staged*>(wqe.details->device_state.get()) : nullptr;
  }

  Staged(std::shared_ptr<Keys> keys, std::uint32_t size);
  ~Staged() override;

  [[nodiscard]] LocalBuffer buffer() const noexcept {
    return {address_of(buffer_.memory.data()), size_, buffer_.region->lkey};
  }

  /// Moves its first `length` bytes from or to the buffers of `wqe`.
  MkeyStatus transfer(const Wqe& wqe, TransformDirection direction, std::size_t length);

  [[nodiscard]] bool has_signature_error() const noexcept { return has_signature_error_; }

 private:
  std::shared_ptr<Keys> keys_;
  std::uint32_t size_;
  StagingBuffer buffer_;
  bool has_signature_error_ = false;
};

}  // namespace verbline::detail::hw
