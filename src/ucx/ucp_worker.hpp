#pragma once

#include <cstddef>
#include <memory>
#include <unordered_map>
#include <vector>

#include "ucx/back_end.hpp"
#include "ucx/ucp_operation.hpp"
#include "util/os/process.hpp"

namespace verbline::detail::ucx {

/// The implementation of `UcpWorker`. It calls `ucp_worker_progress` from the worker's loop, and
/// passes each received message to a `UcpLink`.
class UcpWorkerImpl final : public UcpWorker, Poller, Watch {
 public:
  UcpWorkerImpl(WorkerTables& tables, std::span<const std::string> interfaces);
  ~UcpWorkerImpl() override;

  UcxAddress address() override;
  UcxKey map_memory(MutableBytes memory) override;
  std::unique_ptr<UcpListener> listen(const IpAddress& address, const UcxOptions& options,
                                      AcceptQueue<UcpConnRequest>& requests) override;
  Ref<Connection> connect(const IpAddress& listener, const UcxOptions& options) override;
  Ref<Connection> connect(const UcxAddress& worker, const UcxOptions& options) override;

  // For its listeners and links

  [[nodiscard]] ucp_worker_h worker() const noexcept { return worker_.get(); }
  [[nodiscard]] Loop& loop() const noexcept { return tables_->loop(); }

  /// Whether this is a forked child, which must not call UCX on its parent's objects.
  [[nodiscard]] bool is_inherited() const noexcept { return generation_.forked(); }

  /// Calls `ucp_ep_create`, and makes a connection of the endpoint. `params` identify the peer, and
  /// `peer_name` describes the peer in names and error messages.
  Ref<Connection> create_endpoint(ucp_ep_params_t params, const UcxOptions& options,
                                  std::string peer_name);

  /// Call this after a call of UCP, so that UCP makes progress before the worker sleeps.
  void wake() noexcept { loop().activate(*this); }
  void track(UcpOperation& operation, ucs_status_ptr_t result) {
    wake();
    operation.track(result, running_);
  }

  /// Stops passing events to the link of `endpoint`. A null `endpoint` means the anonymous link.
  void remove_link(ucp_ep_h endpoint) noexcept { links_.erase(endpoint); }

 private:
  struct Closer {
    void operator()(ucp_context* context) const noexcept { ucp().cleanup(context); }
    void operator()(ucp_worker* worker) const noexcept { ucp().worker_destroy(worker); }
  };

  static ucs_status_t on_active_message(void* slot, const void* header, std::size_t header_size,
                                        void* data, std::size_t size,
                                        const ucp_am_recv_param_t* param) noexcept;
  static void on_error(void* ucp_worker, ucp_ep_h endpoint, ucs_status_t status) noexcept;

  void start_context(std::span<const std::string> interfaces);
  void start_worker();
  [[nodiscard]] UcpLink* link_of(ucp_ep_h endpoint) const noexcept;
  std::size_t probe_tags();
  std::size_t poll_streams();
  void finish_operations() noexcept;

  std::size_t poll() override;
  void flush() override {}
  bool prepare_to_park() override { return false; }
  bool try_park() override { return !has_more_ && ucp().worker_arm(worker()) == UCS_OK; }
  bool on_event(std::uint32_t events) override;

  WorkerTables* tables_;
  ForkGeneration generation_;
  /// UCX may open file descriptors at any time, also on its own thread, so the guard lasts as long
  /// as the UCP worker.
  StdioGuard guard_;
  std::unique_ptr<ucp_context, Closer> context_;
  std::unique_ptr<ucp_worker, Closer> worker_;
  int event_fd_ = -1;
  /// Whether the last poll may have left messages in UCX. The event fd does not signal those
  /// messages.
  bool has_more_ = false;
  Session session_;
  /// UCP does not pass the id of an active message to its handler. So the handler's argument is the
  /// address of the slot whose index is that id.
  std::vector<UcpWorkerImpl*> slots_;
  std::vector<ucp_mem_h> mapped_;
  std::unordered_map<ucp_ep_h, UcpLink*> links_;
  List<UcpOperation, UcpWorkerImpl> running_;
};

}  // namespace verbline::detail::ucx
