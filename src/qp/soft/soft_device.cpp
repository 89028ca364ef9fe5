#include "qp/soft/soft_device.hpp"

#include <memory>
#include <utility>

#include "qp/soft/soft_initiator.hpp"
#include "qp/soft/soft_rc_qp.hpp"
#include "qp/soft/soft_target.hpp"
#include "util/codec.hpp"

namespace verbline::detail {
namespace {

class SoftRegion final : public KeyedRegion {
 public:
  SoftRegion(SoftDevice& device, std::uint32_t domain, MutableBytes memory, MemoryAccess access,
             std::shared_ptr<AccessRight> right)
      : device_(device) {
    entry_.domain = domain;
    entry_.access = access;
    entry_.bytes = bytes = memory;
    entry_.address = address_of(memory.data());
    entry_.right = std::move(right);
    device.keys().insert(entry_);
    local_key = remote_key = entry_.key;
  }

  [[nodiscard]] Loop& loop() const noexcept override { return device_->loop(); }
  bool has_windows() override { return !entry_.windows.empty(); }

  void disown() noexcept override {
    const WorkerGuard inside(loop());
    if (entry_.right != nullptr) {
      entry_.right->revoke();
    }
    device_->keys().erase(entry_);
  }

 private:
  Ref<SoftDevice> device_;
  KeyEntry entry_;
};

class SoftWindow final : public KeyedWindow {
 public:
  SoftWindow(SoftDevice& device, std::uint32_t domain) : device_(device) {
    entry_.domain = domain;
    entry_.is_window = true;
    device.keys().insert(entry_);
  }

  [[nodiscard]] Loop& loop() const noexcept override { return device_->loop(); }
  std::uint32_t key() override { return entry_.key; }
  bool is_bound() override { return entry_.is_bound(); }

  void disown() noexcept override {
    const WorkerGuard inside(loop());
    device_->keys().erase(entry_);
  }

 private:
  Ref<SoftDevice> device_;
  KeyEntry entry_;
};

class SoftMkey final : public KeyedMkey {
 public:
  SoftMkey(SoftDevice& device, std::uint32_t domain, const MkeyOptions& options)
      : device_(device), keys_(device.keys(), domain) {
    entry_.domain = domain;
    entry_.mkey = state = std::make_shared<MkeyState>(keys_, options);
    device.keys().insert(entry_);
    key = entry_.key;
  }

  [[nodiscard]] Device& device() const noexcept override { return *device_; }

  void disown() noexcept override {
    const WorkerGuard inside(device_->loop());
    state->destroy();
    device_->keys().erase(entry_);
  }

 private:
  Ref<SoftDevice> device_;
  SoftKeys keys_;
  KeyEntry entry_;
};

class SoftDomain final : public Domain {
 public:
  explicit SoftDomain(SoftDevice& device) noexcept
      : device_(device), number_(device.new_number()) {}

  [[nodiscard]] Device& device() const noexcept override { return *device_; }

  Ref<KeyedRegion> make_region(MutableBytes bytes, MemoryAccess access,
                               std::shared_ptr<AccessRight> right) override {
    return Ref<KeyedRegion>(
        make_ref<SoftRegion>(*device_, number_, bytes, access, std::move(right)));
  }
  Ref<KeyedWindow> make_window() override {
    return Ref<KeyedWindow>(make_ref<SoftWindow>(*device_, number_));
  }
  Ref<KeyedMkey> make_mkey(const MkeyOptions& options) override {
    return Ref<KeyedMkey>(make_ref<SoftMkey>(*device_, number_, options));
  }
  Ref<RecvQueue> make_srq(std::size_t capacity) override {
    return Ref<RecvQueue>(make_ref<SoftRecvQueue>(*device_, SoftKeys(device_->keys(), number_),
                                                  capacity, max_sge, true));
  }
  Ref<Qp> make_qp(const QueuePairOptions& options, const QpResources& resources) override {
    if (!resources.dc) {
      return Ref<Qp>(make_ref<SoftRcQp>(*device_, number_, options, resources));
    }
    if (resources.dc->key) {
      return Ref<Qp>(make_ref<SoftTarget>(*device_, number_, options, resources));
    }
    return Ref<Qp>(make_ref<SoftInitiator>(*device_, number_, options, resources));
  }

 private:
  Ref<SoftDevice> device_;
  std::uint32_t number_;
};

}  // namespace

Digest raw_key(std::uint32_t number, std::uint32_t psn) {
  const std::uint64_t identity = soft::identity(number, psn);
  return sha256(bytes_of(identity));
}

std::uint64_t raw_id(const Digest& key) {
  const Digest hash = sha256(key);
  return Decoder(hash).number<std::uint64_t>();
}

Ref<Domain> SoftDevice::make_domain() { return Ref<Domain>(make_ref<SoftDomain>(*this)); }

Ref<Cq> SoftDevice::make_cq(std::size_t capacity) { return make_ref<Cq>(*this, capacity); }

void SoftDevice::stop() noexcept {
  Device::stop();
  const std::lock_guard lock(credentials_mutex_);
  credentials_.clear();
  raw_numbers_.clear();
}

void SoftDevice::remove(std::uint32_t number) noexcept {
  Device::remove(number);
  const std::lock_guard lock(credentials_mutex_);
  erase_credentials(number);
}

void SoftDevice::erase_credentials(std::uint32_t number) noexcept {
  if (const auto old = credentials_.extract(number); old && old.mapped().raw_psn) {
    raw_numbers_.erase(raw_id(raw_key(number, *old.mapped().raw_psn)));
  }
}

std::uint32_t SoftDevice::allocate_qp_number() {
  if (qp_count() + reserved_.size() == options_.qp_numbers) {
    throw system_error("creating a queue pair", ENOMEM);
  }
  while (true) {
    last_qp_index_ = (last_qp_index_ + 1) % options_.qp_numbers;
    const std::uint32_t number = options_.first_qp_number + last_qp_index_;
    if (find(number) == nullptr && !reserved_.contains(number)) {
      return number;
    }
  }
}

void SoftDevice::set_credentials(std::uint32_t number, const QpCredentials& credentials) {
  const std::lock_guard lock(credentials_mutex_);
  erase_credentials(number);
  credentials_[number] = credentials;
  if (credentials.raw_psn) {
    raw_numbers_[raw_id(raw_key(number, *credentials.raw_psn))] = number;
  }
}

std::optional<std::uint32_t> SoftDevice::number_for_raw_id(std::uint64_t id) const {
  const std::lock_guard lock(credentials_mutex_);
  const auto found = raw_numbers_.find(id);
  return found != raw_numbers_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<QpCredentials> SoftDevice::credentials_for(std::uint64_t number) const {
  const std::lock_guard lock(credentials_mutex_);
  const auto found = credentials_.find(number);
  return found != credentials_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace verbline::detail
