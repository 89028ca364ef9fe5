// The functions of libibverbs that have a fixed answer, or are built from the core's functions.

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>

#include "dropin/facade/core_loader.hpp"
#include "dropin/facade/export.hpp"
#include "dropin/facade/own_folder.hpp"
#include "dropin/fork_handlers.hpp"

namespace verbline::dropin {
namespace {

/// Unlike a constructor of the shim, this runs before those of the libraries that use libibverbs.
[[gnu::constructor]] void install_fork_handlers_early() {
  if (verbline_install_fork_handlers != nullptr) {
    verbline_install_fork_handlers();
  }
}

/// The values of the private `ibv_gid_type_sysfs`.
enum class SysfsGidType { infiniband_or_roce_v1, roce_v2 };

int query_gid_type(ibv_context* context, std::uint8_t port, unsigned index, SysfsGidType* type) {
  const CoreApi* api = core();
  if (api == nullptr) {
    return -1;
  }
  ibv_gid_entry entry{};
  const int error = api->_ibv_query_gid_ex(context, port, index, &entry, 0, sizeof entry);
  // ENODATA means an empty entry of the table, which this function does not treat as an error.
  if (error != 0 && error != ENODATA) {
    errno = error;
    return -1;
  }
  *type = error == 0 && entry.gid_type == IBV_GID_TYPE_ROCE_V2
              ? SysfsGidType::roce_v2
              : SysfsGidType::infiniband_or_roce_v1;
  return 0;
}

}  // namespace

// Devices

VERBLINE_EXPORT(void, ibv_free_device_list, (ibv_device * *list)) { std::free(list); }
VERBLINE_EXPORT(const char*, ibv_get_device_name, (ibv_device * device)) { return device->name; }
// The kernel does not know the device, so programs must not ask for it over netlink.
VERBLINE_EXPORT(int, ibv_get_device_index, (ibv_device* /*device*/)) { return -1; }

VERBLINE_EXPORT(int, ibv_query_port_speed,
                (ibv_context* /*context*/, std::uint32_t port, std::uint64_t* speed)) {
  if (port != 1) {
    errno = EINVAL;
    return EINVAL;
  }
  *speed = 1000;  // 4X EDR, in units of 100 Mb/s.
  return 0;
}

// ibv_devinfo and pyverbs import this function under the private version of their own release.
#define VERBLINE_QUERY_GID_TYPE(release, at)                                            \
  VERBLINE_EXPORT(                                                                      \
      int, query_gid_type_##release,                                                    \
      (ibv_context * context, std::uint8_t port, unsigned index, SysfsGidType* type)) { \
    return query_gid_type(context, port, index, type);                                  \
  }                                                                                     \
  asm(".symver query_gid_type_" #release ", ibv_query_gid_type" at "IBVERBS_PRIVATE_" #release)
// NOLINTBEGIN(portability-no-assembler): clang has no attribute for symbol versions.
VERBLINE_QUERY_GID_TYPE(25, "@");
VERBLINE_QUERY_GID_TYPE(33, "@");
VERBLINE_QUERY_GID_TYPE(34, "@");
VERBLINE_QUERY_GID_TYPE(57, "@");
VERBLINE_QUERY_GID_TYPE(59, "@");
VERBLINE_QUERY_GID_TYPE(64, "@");
VERBLINE_QUERY_GID_TYPE(65, "@@");
// NOLINTEND(portability-no-assembler)

// Address handles and queue pairs

VERBLINE_EXPORT(ibv_ah*, ibv_create_ah_from_wc,
                (ibv_pd * pd, ibv_wc* completion, ibv_grh* header, std::uint8_t port)) {
  const CoreApi* api = core();
  ibv_ah_attr attributes{};
  if (api == nullptr ||
      api->ibv_init_ah_from_wc(pd->context, port, completion, header, &attributes) != 0) {
    return nullptr;
  }
  return api->ibv_create_ah(pd, &attributes);
}

VERBLINE_EXPORT(int, ibv_query_qp_data_in_order,
                (ibv_qp* /*qp*/, ibv_wr_opcode /*opcode*/, std::uint32_t /*flags*/)) {
  return 0;
}

// The device pins no pages, so a fork needs no preparation.

VERBLINE_EXPORT(int, ibv_fork_init, ()) { return 0; }
VERBLINE_EXPORT(ibv_fork_status, ibv_is_fork_initialized, ()) { return IBV_FORK_UNNEEDED; }
VERBLINE_EXPORT(int, ibv_dontfork_range, (void* /*address*/, std::size_t /*length*/)) { return 0; }
VERBLINE_EXPORT(int, ibv_dofork_range, (void* /*address*/, std::size_t /*length*/)) { return 0; }

// sysfs

VERBLINE_EXPORT(const char*, ibv_get_sysfs_path, ()) { return "/sys"; }

// Gives the contents as a string without the final newline, and returns the length of that string.
VERBLINE_EXPORT(int, ibv_read_sysfs_file,
                (const char* folder, const char* file, char* text, std::size_t capacity)) {
  PathBuffer path{};
  if (!append(path, folder) || !append(path, "/") || !append(path, file)) {
    errno = ENAMETOOLONG;
    return -1;
  }
  const CancellationDisabled cancellation_disabled;
  const int fd = ::open(path.data(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) {
    return -1;
  }
  const ssize_t result = ::read(fd, text, capacity);
  ::close(fd);
  if (result < 0) {
    return -1;
  }
  auto length = static_cast<std::size_t>(result);
  if (length > 0 && text[length - 1] == '\n') {
    --length;
  }
  if (length == capacity) {
    errno = EOVERFLOW;
    return -1;
  }
  text[length] = '\0';
  return static_cast<int>(length);
}

}  // namespace verbline::dropin
