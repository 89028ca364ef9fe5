// The functions of libibverbs that register memory, and that allocate it for registration.

#include <infiniband/verbs.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>

#include "dropin/facade/core_loader.hpp"
#include "dropin/facade/export.hpp"

namespace verbline::dropin {
namespace {

/// The opaque `ibv_buf`.
struct AllocatedBuffer {
  [[nodiscard]] bool holds(const void* start, std::size_t length) const {
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(start) - reinterpret_cast<std::uintptr_t>(address);
    return offset <= size && length <= size - offset;
  }

  ibv_pd* pd;
  void* address;
  std::size_t size;
};

/// `ibv_mr_init_attr`, which the headers of rdma-core 44 lack.
struct RegionAttributes {
  static constexpr std::uint64_t has_iova = 1;
  static constexpr std::uint64_t has_address = 2;
  static constexpr std::uint64_t has_buffer = 32;

  std::size_t length;
  int access;
  std::uint64_t mask;
  std::uint64_t iova;
  void* address;
  int fd;
  std::uint64_t fd_offset;
  void* dma_handle;
  const AllocatedBuffer* buffer;
};

ibv_mr* register_region(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
                        int access) {
  const CoreApi* api = core();
  return api == nullptr
             ? nullptr
             : api->ibv_reg_mr_iova2(pd, address, length, iova, static_cast<unsigned>(access));
}

ibv_mr* register_region(ibv_pd* pd, const RegionAttributes& wanted) {
  using Mask = RegionAttributes;
  if ((wanted.mask & ~(Mask::has_iova | Mask::has_address | Mask::has_buffer)) != 0) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  if ((wanted.mask & Mask::has_address) == 0 ||
      ((wanted.mask & Mask::has_buffer) != 0 &&
       (wanted.buffer == nullptr || wanted.buffer->pd != pd ||
        !wanted.buffer->holds(wanted.address, wanted.length)))) {
    errno = EINVAL;
    return nullptr;
  }
  const std::uint64_t iova = (wanted.mask & Mask::has_iova) != 0
                                 ? wanted.iova
                                 : reinterpret_cast<std::uintptr_t>(wanted.address);
  return register_region(pd, wanted.address, wanted.length, iova, wanted.access);
}

}  // namespace

VERBLINE_EXPORT(ibv_mr*, ibv_reg_mr, (ibv_pd * pd, void* address, std::size_t length, int access)) {
  return register_region(pd, address, length, reinterpret_cast<std::uintptr_t>(address), access);
}

VERBLINE_EXPORT(ibv_mr*, ibv_reg_mr_iova,
                (ibv_pd * pd, void* address, std::size_t length, std::uint64_t iova, int access)) {
  return register_region(pd, address, length, iova, access);
}

VERBLINE_EXPORT(ibv_mr*, ibv_reg_mr_ex, (ibv_pd * pd, const RegionAttributes* attributes)) {
  return register_region(pd, *attributes);
}

VERBLINE_EXPORT(ibv_mr*, ibv_reg_buf_mr,
                (ibv_pd * pd, const AllocatedBuffer* buffer, void* address, std::size_t length,
                 int access)) {
  RegionAttributes wanted{};
  wanted.length = length;
  wanted.access = access;
  wanted.mask = RegionAttributes::has_address | RegionAttributes::has_buffer;
  wanted.address = address;
  wanted.buffer = buffer;
  return register_region(pd, wanted);
}

VERBLINE_EXPORT(void*, ibv_alloc_buf, (ibv_pd * pd, std::size_t size, AllocatedBuffer** result)) {
  void* address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) {
    return nullptr;
  }
  auto* buffer = static_cast<AllocatedBuffer*>(std::malloc(sizeof(AllocatedBuffer)));
  if (buffer == nullptr) {
    ::munmap(address, size);
    return nullptr;
  }
  *buffer = {pd, address, size};
  *result = buffer;
  return address;
}

VERBLINE_EXPORT(void, ibv_free_buf, (AllocatedBuffer * buffer)) {
  ::munmap(buffer->address, buffer->size);
  std::free(buffer);
}

VERBLINE_EXPORT(int, ibv_export_buf_dmabuf_fd, (AllocatedBuffer* /*buffer*/)) {
  errno = ENODATA;
  return -1;
}

}  // namespace verbline::dropin
