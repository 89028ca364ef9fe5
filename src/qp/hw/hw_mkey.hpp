#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "qp/hw/ibv_device.hpp"
#include "qp/hw/mlx5_mkey.hpp"
#include "util/errors.hpp"

namespace verbline::detail::hw {

/// An mkey on a card: the card's own if it can do all that the options ask for, and otherwise one
/// that the processor carries out. Grants go through the processor either way.
class HwMkey final : public KeyedMkey {
 public:
  HwMkey(IbvDevice& device, std::shared_ptr<Keys> keys, const MkeyOptions& options)
      : device_(device), keys_(std::move(keys)) {
    state = std::make_shared<MkeyState>(*keys_, options);
    if (device_supports(device.port().offloads, options)) {
      own_ = make_mlx5_mkey(keys_->domain(), options);
      key = own_->lkey;
    } else {
      placeholder_ = keys_->ibv().register_memory(keys_->domain(), {&nothing_, 1}, 0);
      key = placeholder_->lkey;
    }
    keys_->add_mkey(key, state, own_.get());
  }

  [[nodiscard]] Device& device() const noexcept override { return *device_; }

  [[nodiscard]] Support support() const noexcept override {
    return own_ ? Support::native : Support::emulated;
  }

  void check_remote() const override {
    if (!own_) {
      throw make_error(Errc::unsupported,
                       "remote: {} serves a peer's requests by itself, and cannot do what this "
                       "mkey does; grant the mkey, or use it as the buffer of a send or a receive",
                       device_->port().device);
    }
  }

  std::optional<SignatureError> take_device_error() override {
    return own_ && state->options().signature ? take_error_of(own_.get(), state->last_signature())
                                              : std::nullopt;
  }

  void disown() noexcept override {
    const WorkerGuard inside(device_->loop());
    state->destroy();
    keys_->remove_mkey(key);
    own_.reset();
    placeholder_.reset();
  }

 private:
  Ref<IbvDevice> device_;
  std::shared_ptr<Keys> keys_;
  Mlx5Mkey own_;
  /// Holds a key that the card gives to nothing else.
  std::byte nothing_{};
  Mr placeholder_;
};

}  // namespace verbline::detail::hw
