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

/// Where a worker's queue pairs live: in software, or on a card. It knows the queues and keeps
/// their events. Like all of this layer, it is used under the worker lock.
class Device : public Counted {
 public:
  explicit Device(Loop& loop) : loop_(loop) {}

  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }

  virtual Ref<Domain> make_domain() = 0;
  virtual Ref<Cq> make_cq(std::size_t capacity) = 0;

  /// Takes in the events that a card has for it.
  virtual void refresh() {}

  /// Puts every queue pair into error and cuts it off from its peer, and ends the waits.
  virtual void stop() noexcept;
  void start() noexcept { running_ = true; }
  [[nodiscard]] bool is_running() const noexcept { return running_; }

  /// For a domain or a queue. It is no queue pair's number.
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
  Condition& reported() noexcept { return reported_; }

 private:
  /// Drops the events that tell nothing: repeats, and those whose source has been destroyed.
  void compact_events();

  Ref<Loop> loop_;
  bool running_ = false;
  std::uint32_t last_number_ = mask_of_24_bits;
  std::unordered_map<std::uint32_t, Qp*> qps_;
  List<Cq, Device> cqs_;
  Fifo<AsyncEvent> events_;
  std::size_t compact_at_ = 0;
  Condition reported_;
};

}  // namespace verbline::detail
