#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "ib/rdma_device.hpp"
#include "util/errors.hpp"
#include "util/iovec.hpp"
#include "util/os/process.hpp"

namespace verbline::detail::ib {

/// A forked child shares the kernel's objects with its parent, so there it destroys nothing.
template <auto destroy>
struct Closer {
  template <class T>
  void operator()(T* object) const noexcept {
    if (!generation.forked()) {
      destroy(object);
    }
  }

  ForkGeneration generation;
};

template <class T, auto destroy>
using Owned = std::unique_ptr<T, Closer<destroy>>;

using Pd = Owned<ibv_pd, ibv_dealloc_pd>;
using Mr = Owned<ibv_mr, ibv_dereg_mr>;
using IbvCq = Owned<ibv_cq, ibv_destroy_cq>;
using Srq = Owned<ibv_srq, ibv_destroy_srq>;
using OpenDevice = Owned<ibv_context, ibv_close_device>;

/// As `system_error`. Where the limit on locked memory may be the cause, it says so.
Error verbs_error(std::string_view doing, int number = errno);

/// Owns what a function of rdma-core has made, or throws that function's `errno`.
template <class Owner>
Owner own(typename Owner::pointer made, const char* function) {
  if (made == nullptr) {
    throw verbs_error(function);
  }
  return Owner(made);
}

void make_nonblocking(int fd);

/// The devices that libibverbs finds. An open one outlives the list.
class IbvDeviceList : NonMovable {
 public:
  IbvDeviceList() noexcept;
  ~IbvDeviceList();

  [[nodiscard]] std::span<ibv_device* const> devices() const noexcept {
    return {list_, static_cast<std::size_t>(count_)};
  }

 private:
  /// It also covers the opening of a device from the list.
  StdioGuard guard_;
  int count_ = 0;
  ibv_device** list_;
};

/// An open device, for one of its ports. Any thread may use it. It outlives all that it makes.
class IbvContext : NonMovable {
 public:
  IbvContext(Port port, std::shared_ptr<Counters> counters);

  [[nodiscard]] ibv_context* context() const noexcept { return context_.get(); }
  [[nodiscard]] const Port& port() const noexcept { return port_; }
  [[nodiscard]] Counters& counters() const noexcept { return *counters_; }

  [[nodiscard]] Pd make_domain() const;
  /// For a queue pair that is made only to see whether it can be.
  [[nodiscard]] IbvCq make_smallest_queue() const;
  [[nodiscard]] Srq make_shared_queue(const Pd& domain, std::uint32_t requests,
                                      std::uint32_t buffers) const;

  /// `memory` is not empty. Requests call its first byte `address`, which lies equally far into a
  /// page.
  [[nodiscard]] Mr register_memory(const Pd& domain, Bytes memory, unsigned access,
                                   std::uint64_t address) const;
  [[nodiscard]] Mr register_memory(const Pd& domain, Bytes memory, unsigned access) const {
    return register_memory(domain, memory, access, address_of(memory.data()));
  }

 private:
  Port port_;
  std::shared_ptr<Counters> counters_;
  OpenDevice context_;
  CloseOnFork commands_{context_->cmd_fd};
  CloseOnFork events_{context_->async_fd};
};

}  // namespace verbline::detail::ib
