#include <cerrno>
#include <utility>
#include <verbline/protection_domain.hpp>

#include "api/held.hpp"
#include "api/worker_core.hpp"
#include "engine/keyed_memory.hpp"

namespace verbline {
namespace {

using detail::Entry;
using detail::KeyedMemory;
using detail::make_error;

std::uint32_t as_length(std::size_t length) {
  if (length > UINT32_MAX) {
    throw make_error(Errc::invalid_argument, "a buffer of {} bytes is too long for one entry",
                     length);
  }
  return static_cast<std::uint32_t>(length);
}

const detail::KeyEntry& region_of(const detail::Handle<KeyedMemory>& memory, const char* call) {
  return held(memory.share(), call, "memory region").entry();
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
  return {detail::address_of(bytes.data()), as_length(bytes.size()), 0};
}

MutableBytes MemoryRegion::bytes() const { return region_of(memory_, "bytes").bytes; }

std::uint32_t MemoryRegion::local_key() const { return region_of(memory_, "local_key").key; }

std::uint32_t MemoryRegion::remote_key() const { return region_of(memory_, "remote_key").key; }

LocalBuffer MemoryRegion::local() const { return local(0, bytes().size()); }

LocalBuffer MemoryRegion::local(std::size_t offset, std::size_t length) const {
  const detail::KeyEntry& region = region_of(memory_, "local");
  return {region.address + offset, as_length(length), region.key};
}

RemoteAddress MemoryRegion::remote(std::size_t offset) const {
  const detail::KeyEntry& region = region_of(memory_, "remote");
  return {region.address + offset, region.key};
}

void MemoryRegion::deregister() {
  // It keeps the loop alive until the baton is let go.
  const detail::Ref memory(held(memory_.share(), "deregister", "memory region"));
  const Entry entry(memory->loop());
  if (!memory->entry().windows.empty()) {
    throw detail::system_error("deregister, while a window is bound to the region", EBUSY);
  }
  memory_ = {};
}

std::uint32_t MemoryWindow::key(std::uint8_t tag) const {
  const KeyedMemory& window = held(memory_.share(), "key", "window");
  const Entry entry(window.loop());
  return (window.entry().key & ~std::uint32_t{UINT8_MAX}) | tag;
}

bool MemoryWindow::is_bound() const {
  const KeyedMemory& window = held(memory_.share(), "is_bound", "window");
  const Entry entry(window.loop());
  return window.entry().is_bound();
}

ProtectionDomain::ProtectionDomain(Worker& worker)
    : domain_(detail::make_ref<detail::Domain>(worker.core().device())), worker_(worker.core()) {}

MemoryRegion ProtectionDomain::register_memory(MutableBytes memory, MemoryAccess access) {
  const detail::Domain& domain = held(domain_.share(), "register_memory", "domain");
  check_rights(access);
  if (memory.data() == nullptr && !memory.empty()) {
    throw make_error(Errc::invalid_argument, "register_memory: the pointer is null");
  }
  MemoryRegion keyed;
  keyed.memory_ = detail::Handle(detail::make_ref<KeyedMemory>(domain, memory, access, nullptr));
  return keyed;
}

MemoryRegion ProtectionDomain::register_memory(const Region& region, MemoryAccess access) {
  const detail::Domain& domain = held(domain_.share(), "register_memory", "domain");
  check_rights(access);
  if (region.state_ == nullptr) {
    throw detail::empty_handle("register_memory", "region");
  }
  const Access rights = allows(access, MemoryAccess::local_write) ? Access::write : Access::read;
  auto permit = detail::Permit::create(region.state_, 0, {.size = region.size(), .rights = rights});
  MemoryRegion keyed;
  keyed.memory_ = detail::Handle(
      detail::make_ref<KeyedMemory>(domain, region.bytes(), access, std::move(permit)));
  return keyed;
}

MemoryWindow ProtectionDomain::create_window() {
  MemoryWindow window;
  window.memory_ = detail::Handle(
      detail::make_ref<KeyedMemory>(held(domain_.share(), "create_window", "domain")));
  return window;
}

}  // namespace verbline
