#include "ib/ibv_context.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <utility>

#include "ib/mlx5/mlx5_query.hpp"
#include "util/errors.hpp"

namespace verbline::detail::ib {
namespace {

OpenDevice open_device(const Port& port) {
  const std::string& name = port.device;
  const IbvDeviceList list;
  for (ibv_device* device : list.devices()) {
    if (name == ibv_get_device_name(device)) {
      return port.offloads.mkeys ? own<OpenDevice>(open_for_mkeys(device), "mlx5dv_open_device")
                                 : own<OpenDevice>(ibv_open_device(device), "ibv_open_device");
    }
  }
  throw make_error(Errc::unsupported, "the RDMA device {} has gone", name);
}

}  // namespace

Error verbs_error(std::string_view doing, int number) {
  Error error = system_error(doing, number);
  rlimit limit{};
  // The kernel gives EPERM for a limit of zero.
  if ((number != ENOMEM && number != EPERM) || ::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
      limit.rlim_cur == RLIM_INFINITY) {
    return error;
  }
  return {error.code(),
          fmt::format("{}; a card pins the memory that it uses, and RLIMIT_MEMLOCK allows {} KiB: "
                      "raise it with ulimit -l, limits.conf or systemd's LimitMEMLOCK",
                      error.what(), limit.rlim_cur / kib)};
}

void make_nonblocking(int fd) {
  const int flags = ::fcntl(fd, F_GETFL);
  if (flags < 0 || ::fcntl(fd, F_SETFL, flags | O_NONBLOCK) != 0) {
    throw system_error("fcntl");
  }
}

IbvDeviceList::IbvDeviceList() noexcept : list_(ibv_get_device_list(&count_)) {
  count_ = list_ != nullptr ? count_ : 0;
}

IbvDeviceList::~IbvDeviceList() {
  if (list_ != nullptr) {
    ibv_free_device_list(list_);
  }
}

IbvContext::IbvContext(Port port, std::shared_ptr<Counters> counters)
    : port_(std::move(port)), counters_(std::move(counters)), context_(open_device(port_)) {}

Pd IbvContext::make_domain() const { return own<Pd>(ibv_alloc_pd(context()), "ibv_alloc_pd"); }

IbvCq IbvContext::make_smallest_queue() const {
  return own<IbvCq>(ibv_create_cq(context(), 1, nullptr, nullptr, 0), "ibv_create_cq");
}

Srq IbvContext::make_shared_queue(const Pd& domain, std::uint32_t requests,
                                  std::uint32_t buffers) const {
  if (port_.max_shared_requests == 0) {
    throw make_error(Errc::unsupported, "{} has no shared receive queues", port_.device);
  }
  ibv_srq_init_attr init_attrs{.srq_context = nullptr,
                               .attr = {.max_wr = requests, .max_sge = buffers, .srq_limit = 0}};
  return own<Srq>(ibv_create_srq(domain.get(), &init_attrs), "ibv_create_srq");
}

Mr IbvContext::register_memory(const Pd& domain, Bytes memory, unsigned access,
                               std::uint64_t address) const {
  ibv_mr* region = ibv_reg_mr_iova2(domain.get(), const_cast<std::byte*>(memory.data()),
                                    memory.size(), address, access);
  if (region == nullptr) {
    const int number = errno;
    throw verbs_error(fmt::format("registering {} bytes with {}", memory.size(), port_.device),
                      number);
  }
  Counters::add(counters_->registrations);
  return Mr(region);
}

}  // namespace verbline::detail::ib
