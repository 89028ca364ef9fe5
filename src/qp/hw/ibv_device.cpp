#include "qp/hw/ibv_device.hpp"

#include <algorithm>
#include <utility>

#include "qp/hw/cm.hpp"
#include "qp/hw/hw_mkey.hpp"
#include "qp/hw/hw_qp.hpp"
#include "util/errors.hpp"

namespace verbline::detail::hw {
namespace {

class HwRegion final : public KeyedRegion {
 public:
  HwRegion(IbvDevice& device, std::shared_ptr<Keys> keys, MutableBytes memory, MemoryAccess access,
           std::shared_ptr<AccessRight> right)
      : device_(device), keys_(std::move(keys)), right_(std::move(right)) {
    bytes = memory;
    // A card registers no empty range, and checks no key for one.
    if (memory.empty()) {
      return;
    }
    const AccessRight::Pin pin = right_ != nullptr ? AccessRight::Pin(*right_) : AccessRight::Pin();
    const ibv_mr& region = keys_->add_region(memory, access, right_);
    local_key = region.lkey;
    remote_key = region.rkey;
    if (right_ != nullptr) {
      right_->track_key(keys_, local_key);
    }
  }

  [[nodiscard]] Loop& loop() const noexcept override { return device_->loop(); }

  bool has_windows() override {
    device_->refresh();
    return keys_->has_windows(local_key);
  }

  void disown() noexcept override {
    // The progress thread may be moving its bytes through an mkey.
    const WorkerGuard inside(loop());
    if (right_ != nullptr) {
      right_->revoke();
    } else if (!bytes.empty()) {
      keys_->close_key(local_key);
    }
  }

 private:
  Ref<IbvDevice> device_;
  std::shared_ptr<Keys> keys_;
  std::shared_ptr<AccessRight> right_;
};

class HwWindow final : public KeyedWindow {
 public:
  HwWindow(IbvDevice& device, std::shared_ptr<Keys> keys)
      : device_(device), keys_(std::move(keys)) {
    keys_->key_of(window_);
  }

  [[nodiscard]] Loop& loop() const noexcept override { return device_->loop(); }
  std::uint32_t key() override { return keys_->key_of(window_); }

  bool is_bound() override {
    device_->refresh();
    return keys_->is_bound(window_);
  }

  void disown() noexcept override { keys_->remove(window_); }

 private:
  Ref<IbvDevice> device_;
  std::shared_ptr<Keys> keys_;
  Keys::Window window_;
};

void check_fits(const char* name, std::uint64_t value, std::uint64_t most, const Port& port) {
  if (value > most) {
    throw make_error(Errc::invalid_argument, "{} is {}, and the most on {} is {}", name, value,
                     port.device, most);
  }
}

void check_dc(const DcRole& role, const Port& port) {
  const Offloads& offloads = port.offloads;
  if (!offloads.dc) {
    throw make_error(Errc::unsupported,
                     "{} has no DC; leave verbs out of VERBLINE_TRANSPORTS to have it in software",
                     port.device);
  }
  if (!role.streams) {
    return;
  }
  if (offloads.log_max_concurrent_streams == 0) {
    throw make_error(Errc::unsupported, "{} has no DC streams", port.device);
  }
  check_fits("streams.concurrent", role.streams->concurrent,
             std::uint64_t{1} << offloads.log_max_concurrent_streams, port);
  check_fits("streams.error_limit", role.streams->error_limit,
             std::uint64_t{1} << offloads.log_max_errored_streams, port);
}

class HwDomain final : public Domain {
 public:
  explicit HwDomain(IbvDevice& device)
      : device_(device), keys_(std::make_shared<Keys>(device.ibv())) {}

  [[nodiscard]] Device& device() const noexcept override { return *device_; }

  Ref<KeyedRegion> make_region(MutableBytes bytes, MemoryAccess access,
                               std::shared_ptr<AccessRight> right) override {
    return Ref<KeyedRegion>(make_ref<HwRegion>(*device_, keys_, bytes, access, std::move(right)));
  }

  Ref<KeyedWindow> make_window() override {
    return Ref<KeyedWindow>(make_ref<HwWindow>(*device_, keys_));
  }

  Ref<KeyedMkey> make_mkey(const MkeyOptions& options) override {
    return Ref<KeyedMkey>(make_ref<HwMkey>(*device_, keys_, options));
  }

  Ref<RecvQueue> make_srq(std::size_t capacity) override {
    const Port& port = device_->port();
    if (port.max_shared_requests != 0) {
      check_fits("the capacity", capacity, port.max_shared_requests, port);
    }
    return Ref<RecvQueue>(make_ref<HwRecvQueue>(*device_, *device_->ibv(), keys_, capacity));
  }

  Ref<Qp> make_qp(const QueuePairOptions& options, const QpResources& resources) override {
    const Port& port = device_->port();
    if (resources.dc) {
      check_dc(*resources.dc, port);
    }
    const std::uint32_t most = port.max_requests - std::min(port.max_requests, HwQp::extra_room);
    check_fits("send_capacity", options.send_capacity, most, port);
    check_fits("receive_capacity", options.receive_capacity, most, port);
    QueuePairOptions fitted = options;
    fitted.max_buffers = std::min(options.max_buffers, port.max_buffers);
    return Ref<Qp>(HwQp::create(*device_, keys_, fitted, resources));
  }

 private:
  Ref<IbvDevice> device_;
  std::shared_ptr<Keys> keys_;
};

}  // namespace

Ref<HwDevice> make_hw_device(Loop& loop, const std::shared_ptr<RdmaDevice>& device) {
  return Ref<HwDevice>(make_ref<IbvDevice>(loop, *device));
}

void IbvDevice::open() {
  if (ibv_ == nullptr) {
    ibv_ = std::make_shared<const IbvContext>(port_, counters_);
  }
  if (!demux_ || !demux_->is_attached()) {
    demux_.emplace(*ibv_, nullptr).attach(loop());
  }
}

QpCqPoller& IbvDevice::poller_for(Cq* queue) {
  if (queue != nullptr) {
    return static_cast<HwCq&>(*queue);
  }
  return spare_poller_ ? *spare_poller_ : spare_poller_.emplace(*demux_, 0);
}

Ref<Domain> IbvDevice::make_domain() {
  open();
  return Ref<Domain>(make_ref<HwDomain>(*this));
}

Ref<Cq> IbvDevice::make_cq(std::size_t capacity) {
  open();
  return Ref<Cq>(make_ref<HwCq>(*this, *demux_, capacity));
}

Ref<CmListener> IbvDevice::listen(const IpAddress& address) { return listen_by_cm(*this, address); }

void IbvDevice::refresh() {
  if (!demux_ || !demux_->is_attached()) {
    return;
  }
  completion_queues().for_each([](Cq& queue) { static_cast<HwCq&>(queue).drain(); });
  if (spare_poller_) {
    spare_poller_->drain();
  }
  demux_->read_async_events();
}

void IbvDevice::stop() noexcept {
  Device::stop();
  while (CmId* id = cm_ids_.first()) {
    id->close("the worker was stopped or destroyed");
  }
}

}  // namespace verbline::detail::hw
