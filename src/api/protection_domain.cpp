#include <cerrno>
#include <utility>
#include <verbline/protection_domain.hpp>

#include "qp/domain.hpp"
#include "qp/wqe.hpp"
#include "util/held.hpp"
#include "worker/worker_core.hpp"

namespace verbline {
namespace {

using detail::address_of;
using detail::as_length;
using detail::KeyedRegion;
using detail::KeyedWindow;
using detail::make_error;
using detail::WorkerGuard;

const KeyedRegion& region_of(const detail::Handle<KeyedRegion>& memory, const char* operation) {
  return held(memory.ref(), operation, "memory region");
}

detail::Ref<detail::Domain> new_domain(detail::Device& device) {
  const WorkerGuard locked(device.loop());
  return device.make_domain();
}

detail::Handle<KeyedRegion> new_region(detail::Domain& domain, MutableBytes memory,
                                       MemoryAccess access,
                                       std::shared_ptr<detail::AccessRight> right) {
  const WorkerGuard locked(domain.device().loop());
  try {
    return detail::Handle(domain.make_region(memory, access, std::move(right)));
  } catch (const Error& error) {
    throw detail::in_context("register_memory", error);
  }
}

void check_rights(MemoryAccess access) {
  using enum MemoryAccess;
  if (!allows(local_write | remote_write | remote_read | remote_atomic | bind_window, access)) {
    throw make_error(Errc::invalid_argument, "register_memory: {:#x} is not a region's rights",
                     static_cast<unsigned>(access));
  }
  if ((allows(access, remote_write) || allows(access, remote_atomic)) &&
      !allows(access, local_write)) {
    throw make_error(Errc::invalid_argument,
                     "register_memory: remote_write and remote_atomic need local_write");
  }
}

}  // namespace

LocalBuffer LocalBuffer::unregistered(Bytes bytes) {
  return {address_of(bytes.data()), as_length(bytes.size()), 0};
}

MutableBytes MemoryRegion::bytes() const { return region_of(memory_, "bytes").bytes; }

std::uint32_t MemoryRegion::local_key() const { return region_of(memory_, "local_key").local_key; }

std::uint32_t MemoryRegion::remote_key() const {
  return region_of(memory_, "remote_key").remote_key;
}

LocalBuffer MemoryRegion::local() const& { return local(0, bytes().size()); }

LocalBuffer MemoryRegion::local(std::size_t offset, std::size_t length) const& {
  const KeyedRegion& region = region_of(memory_, "local");
  return {address_of(region.bytes.data()) + offset, as_length(length), region.local_key};
}

RemoteAddress MemoryRegion::remote(std::size_t offset) const& {
  const KeyedRegion& region = region_of(memory_, "remote");
  return {address_of(region.bytes.data()) + offset, region.remote_key};
}

void MemoryRegion::deregister() {
  // This reference keeps the loop alive until the worker lock is released.
  const detail::Ref memory(held(memory_.ref(), "deregister", "memory region"));
  const WorkerGuard locked(memory->loop());
  if (memory->has_windows()) {
    throw detail::system_error("deregister, while a window is bound to the region", EBUSY);
  }
  memory_ = {};
}

std::uint32_t MemoryWindow::key(std::uint8_t tag) const {
  KeyedWindow& window = held(memory_.ref(), "key", "window");
  const WorkerGuard locked(window.loop());
  return (window.key() & ~std::uint32_t{UINT8_MAX}) | tag;
}

bool MemoryWindow::is_bound() const {
  KeyedWindow& window = held(memory_.ref(), "is_bound", "window");
  const WorkerGuard locked(window.loop());
  return window.is_bound();
}

ProtectionDomain::ProtectionDomain(Worker& worker)
    : domain_(new_domain(worker.core().device())), worker_(worker.core()) {}

MemoryRegion ProtectionDomain::register_memory(MutableBytes memory, MemoryAccess access) {
  detail::Domain& domain = held(domain_.ref(), "register_memory", "domain");
  check_rights(access);
  if (memory.data() == nullptr && !memory.empty()) {
    throw make_error(Errc::invalid_argument, "register_memory: the pointer is null");
  }
  MemoryRegion keyed;
  keyed.memory_ = new_region(domain, memory, access, nullptr);
  return keyed;
}

MemoryRegion ProtectionDomain::register_memory(const Region& region, MemoryAccess access) {
  detail::Domain& domain = held(domain_.ref(), "register_memory", "domain");
  check_rights(access);
  if (region.state_ == nullptr) {
    throw detail::empty_handle("register_memory", "region");
  }
  const Access rights = allows(access, MemoryAccess::local_write) ? Access::write : Access::read;
  auto right =
      detail::AccessRight::create(region.state_, 0, {.size = region.size(), .rights = rights});
  MemoryRegion keyed;
  keyed.memory_ = new_region(domain, region.bytes(), access, std::move(right));
  return keyed;
}

MemoryWindow ProtectionDomain::create_window() {
  detail::Domain& domain = held(domain_.ref(), "create_window", "domain");
  const WorkerGuard locked(domain.device().loop());
  MemoryWindow window;
  window.memory_ = detail::Handle(domain.make_window());
  return window;
}

}  // namespace verbline
