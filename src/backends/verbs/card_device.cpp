#include "backends/verbs/card_device.hpp"

#include <algorithm>
#include <utility>

#include "backends/verbs/card_mkey.hpp"
#include "backends/verbs/card_queue.hpp"
#include "backends/verbs/cm.hpp"
#include "base/errors.hpp"

namespace verbline::detail::verbs {
namespace {

class CardRegion final : public KeyedRegion {
 public:
  CardRegion(CardDevice& device, std::shared_ptr<Keys> keys, MutableBytes memory,
             MemoryAccess access, std::shared_ptr<Permit> permit)
      : device_(device), keys_(std::move(keys)), permit_(std::move(permit)) {
    bytes = memory;
    // A card registers no empty range, and checks no key for one.
    if (memory.empty()) {
      return;
    }
    const Permit::Pin pin = permit_ != nullptr ? Permit::Pin(*permit_) : Permit::Pin();
    const ibv_mr& region = keys_->add_region(memory, access, permit_);
    local_key = region.lkey;
    remote_key = region.rkey;
    if (permit_ != nullptr) {
      permit_->track_key(keys_, local_key);
    }
  }

  [[nodiscard]] Loop& loop() const noexcept override { return device_->loop(); }

  bool has_windows() override {
    device_->refresh();
    return keys_->has_windows(local_key);
  }

  void disown() noexcept override {
    // The agent may be moving its bytes through an mkey.
    const Entry inside(loop());
    if (permit_ != nullptr) {
      permit_->revoke();
    } else if (!bytes.empty()) {
      keys_->close_key(local_key);
    }
  }

 private:
  Ref<CardDevice> device_;
  std::shared_ptr<Keys> keys_;
  std::shared_ptr<Permit> permit_;
};

class CardWindow final : public KeyedWindow {
 public:
  CardWindow(CardDevice& device, std::shared_ptr<Keys> keys)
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
  Ref<CardDevice> device_;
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
  if (offloads.log_most_concurrent_streams == 0) {
    throw make_error(Errc::unsupported, "{} has no DC streams", port.device);
  }
  check_fits("streams.concurrent", role.streams->concurrent,
             std::uint64_t{1} << offloads.log_most_concurrent_streams, port);
  check_fits("streams.error_limit", role.streams->error_limit,
             std::uint64_t{1} << offloads.log_most_errored_streams, port);
}

class CardDomain final : public Domain {
 public:
  explicit CardDomain(CardDevice& device)
      : device_(device), keys_(std::make_shared<Keys>(device.adapter())) {}

  [[nodiscard]] Device& device() const noexcept override { return *device_; }

  Ref<KeyedRegion> make_region(MutableBytes bytes, MemoryAccess access,
                               std::shared_ptr<Permit> permit) override {
    return Ref<KeyedRegion>(
        make_ref<CardRegion>(*device_, keys_, bytes, access, std::move(permit)));
  }

  Ref<KeyedWindow> make_window() override {
    return Ref<KeyedWindow>(make_ref<CardWindow>(*device_, keys_));
  }

  Ref<KeyedMkey> make_mkey(const MkeyOptions& options) override {
    return Ref<KeyedMkey>(make_ref<CardMkey>(*device_, keys_, options));
  }

  Ref<Receives> make_shared_receives(std::size_t capacity) override {
    const Port& port = device_->port();
    if (port.max_shared_requests != 0) {
      check_fits("the capacity", capacity, port.max_shared_requests, port);
    }
    return Ref<Receives>(make_ref<CardReceives>(*device_, *device_->adapter(), keys_, capacity));
  }

  Ref<Queue> make_queue(const QueuePairOptions& options, const Attachments& attachments) override {
    const Port& port = device_->port();
    if (attachments.dc) {
      check_dc(*attachments.dc, port);
    }
    const std::uint32_t most =
        port.max_requests - std::min(port.max_requests, CardQueue::extra_room);
    check_fits("send_capacity", options.send_capacity, most, port);
    check_fits("receive_capacity", options.receive_capacity, most, port);
    QueuePairOptions fitted = options;
    fitted.max_buffers = std::min(options.max_buffers, port.max_buffers);
    return Ref<Queue>(CardQueue::create(*device_, keys_, fitted, attachments));
  }

 private:
  Ref<CardDevice> device_;
  std::shared_ptr<Keys> keys_;
};

}  // namespace

Ref<Card> make_card(Loop& loop, const Port& port, std::shared_ptr<Counters> counters) {
  return Ref<Card>(make_ref<CardDevice>(loop, port, std::move(counters)));
}

void CardDevice::open() {
  if (adapter_ == nullptr) {
    adapter_ = std::make_shared<const Adapter>(port_, counters_);
  }
  if (!dispatcher_ || !dispatcher_->is_attached()) {
    dispatcher_.emplace(*adapter_, nullptr).attach(loop());
  }
}

QueuePump& CardDevice::pump_for(Completions* queue) {
  if (queue != nullptr) {
    return static_cast<CardCompletions&>(*queue);
  }
  return spare_pump_ ? *spare_pump_ : spare_pump_.emplace(*dispatcher_, 0);
}

Ref<Domain> CardDevice::make_domain() {
  open();
  return Ref<Domain>(make_ref<CardDomain>(*this));
}

Ref<Completions> CardDevice::make_completions(std::size_t capacity) {
  open();
  return Ref<Completions>(make_ref<CardCompletions>(*this, *dispatcher_, capacity));
}

Ref<CmListener> CardDevice::listen(const IpAddress& address) {
  return listen_by_cm(*this, address);
}

void CardDevice::refresh() {
  if (!dispatcher_ || !dispatcher_->is_attached()) {
    return;
  }
  completion_queues().for_each(
      [](Completions& queue) { static_cast<CardCompletions&>(queue).drain(); });
  if (spare_pump_) {
    spare_pump_->drain();
  }
  dispatcher_->read_async_events();
}

void CardDevice::stop() noexcept {
  Device::stop();
  while (CmId* id = cm_ids_.first()) {
    id->close("the worker was stopped or destroyed");
  }
}

}  // namespace verbline::detail::verbs
