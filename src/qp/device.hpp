#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <verbline/work_request.hpp>

#include "ib/psn.hpp"
#include "runtime/loop.hpp"
#include "util/crypto.hpp"
#include "util/fifo.hpp"

namespace verbline::detail {

class Cq;
class Domain;
class Qp;

/// What the QPs of a device have completed.
struct DeviceCounters {
  std::uint64_t requests = 0;
  std::uint64_t request_bytes = 0;
  std::uint64_t receives = 0;
  std::uint64_t receive_bytes = 0;
  /// Requests and receives that failed. Those that were flushed do not count.
  std::uint64_t failures = 0;
  std::uint64_t datagrams_sent = 0;
  std::uint64_t datagrams_dropped = 0;
};

/// A worker's RDMA device, in software or in hardware. It tracks the QPs and CQs, and queues their
/// asynchronous events. Like all classes of this layer, it is used with the worker lock held.
class Device : public Counted {
 public:
  explicit Device(Loop& loop) : loop_(loop) {}

  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }

  virtual Ref<Domain> make_domain() = 0;
  virtual Ref<Cq> make_cq(std::size_t capacity) = 0;

  /// Fetches the asynchronous events of a hardware device.
  virtual void refresh() {}

  /// Puts every QP into error, disconnects it, and wakes the tasks that wait for completions or
  /// events.
  virtual void stop() noexcept;
  void start() noexcept { running_ = true; }
  [[nodiscard]] bool is_running() const noexcept { return running_; }

  /// A number for a new PD, CQ or receive queue. It is above 24 bits, so it is never a QPN.
  std::uint32_t new_number() noexcept { return ++last_number_; }

  void add(Qp& qp);
  virtual void remove(std::uint32_t number) noexcept { qps_.erase(number); }
  [[nodiscard]] Qp* find(std::uint32_t number) const noexcept;
  [[nodiscard]] std::size_t qp_count() const noexcept { return qps_.size(); }

  template <class Visit>
  void for_each_qp(const Visit& visit) const {
    for (const auto& [number, qp] : qps_) {
      visit(*qp);
    }
  }

  List<Cq, Device>& completion_queues() noexcept { return cqs_; }

  void report(AsyncEvent::Kind kind, std::uint32_t source);
  std::optional<AsyncEvent> take_event();
  [[nodiscard]] bool has_events() const noexcept { return !events_.empty(); }
  Condition& reported() noexcept { return reported_; }

  DeviceCounters& counters() noexcept { return counters_; }

 private:
  /// Drops repeated events, and events whose source has been destroyed.
  void compact_events();

  Ref<Loop> loop_;
  bool running_ = false;
  std::uint32_t last_number_ = mask_of_24_bits;
  std::unordered_map<std::uint32_t, Qp*> qps_;
  List<Cq, Device> cqs_;
  Fifo<AsyncEvent> events_;
  std::size_t compact_at_ = 0;
  Condition reported_;
  DeviceCounters counters_;
};

}  // namespace verbline::detail
