#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "ib/async_events.hpp"
#include "ib/owned.hpp"
#include "ib/rdma_device.hpp"
#include "util/os/close_on_fork.hpp"
#include "util/os/stdio_guard.hpp"

namespace verbline::detail::ib {

/// The result of `ibv_get_device_list`. A device that has been opened may outlive the list.
class IbvDeviceList : NonMovable {
 public:
  /// Throws `unsupported` if libibverbs cannot be loaded.
  IbvDeviceList();
  ~IbvDeviceList();

  [[nodiscard]] std::span<ibv_device* const> devices() const noexcept {
    return {list_, static_cast<std::size_t>(count_)};
  }

  /// Null if no device has that name.
  [[nodiscard]] ibv_device* find(const std::string& name) const;

 private:
  /// Also covers the fds of a device that is opened while the list exists.
  StdioGuard guard_;
  int count_ = 0;
  ibv_device** list_;
};

/// An open device (`ibv_context`), and the one port of it that is used. Any thread may use it. It
/// must outlive every object that is created on it.
class IbvContext : NonMovable {
 public:
  explicit IbvContext(Port port, std::shared_ptr<Counters> counters = std::make_shared<Counters>());

  [[nodiscard]] ibv_context* get() const noexcept { return context_.get(); }
  [[nodiscard]] const Port& port() const noexcept { return port_; }
  [[nodiscard]] Counters& counters() const noexcept { return *counters_; }
  [[nodiscard]] AsyncEventReader& async_events() const noexcept { return async_events_; }

  /// Whether this is a forked child, which must leave the parent's device alone.
  [[nodiscard]] bool is_inherited() const noexcept { return ib::is_inherited(context_); }

  /// A CQ of one entry with no completion channel, for a QP that completes one request at most.
  [[nodiscard]] Owned<ibv_cq> create_minimal_cq() const;

 private:
  Port port_;
  std::shared_ptr<Counters> counters_;
  Owned<ibv_context> context_;
  CloseOnFork command_fd_{context_->cmd_fd};
  CloseOnFork async_fd_{context_->async_fd};
  mutable AsyncEventReader async_events_{*this};
};

}  // namespace verbline::detail::ib
