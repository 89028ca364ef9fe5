#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <verbline/work_request.hpp>

#include "async/loop.hpp"
#include "base/crypto.hpp"
#include "base/fifo.hpp"
#include "engine/key_table.hpp"

namespace verbline::detail {

class Completions;
class Queue;

/// The size of a queue pair's number and of its PSN.
inline constexpr std::uint32_t mask_of_24_bits = 0xff'ffff;

/// What lets a caller through to a queue pair.
struct QueuePass {
  Secret secret{};
  /// The PSN, once the raw parameters have been given out.
  std::optional<std::uint32_t> raw_psn;
};

/// A worker's software RDMA device: its keys, its queues and their events. Like all of the engine,
/// it is used under the baton.
class Device final : public Counted {
 public:
  explicit Device(Loop& loop) : loop_(loop) {}

  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }
  KeyTable& keys() noexcept { return keys_; }

  /// Puts every queue pair into error and drops its links, and ends the waits.
  void stop() noexcept;
  void start() noexcept { running_ = true; }
  [[nodiscard]] bool is_running() const noexcept { return running_; }

  /// For a domain or a queue. It is no queue pair's number.
  std::uint32_t new_number() noexcept { return ++last_number_; }

  /// Gives the queue pair its number.
  std::uint32_t add(Queue& queue);
  void remove(std::uint32_t number) noexcept;
  [[nodiscard]] Queue* find(std::uint32_t number) const noexcept;

  template <class Visit>
  void for_each_queue(const Visit& visit) const {
    for (const auto& [number, queue] : queues_) {
      visit(*queue);
    }
  }

  List<Completions, Device>& completion_queues() noexcept { return completion_queues_; }

  void set_pass(std::uint32_t number, const QueuePass& pass);

  /// This one needs no baton.
  [[nodiscard]] std::optional<QueuePass> pass_for(std::uint64_t number) const;

  void report(AsyncEvent::Kind kind, std::uint32_t source);
  std::optional<AsyncEvent> take_event() noexcept;
  Condition& reported() noexcept { return reported_; }

 private:
  Ref<Loop> loop_;
  KeyTable keys_;
  bool running_ = false;
  std::uint32_t last_number_ = mask_of_24_bits;
  std::uint32_t last_queue_ = random_value<std::uint32_t>();
  std::unordered_map<std::uint32_t, Queue*> queues_;
  List<Completions, Device> completion_queues_;
  Fifo<AsyncEvent> events_;
  Condition reported_;

  mutable std::mutex passes_mutex_;
  std::unordered_map<std::uint64_t, QueuePass> passes_;
};

/// What stands behind a `ProtectionDomain`.
class Domain final : public Counted {
 public:
  explicit Domain(Device& device) noexcept : device_(device), number_(device.new_number()) {}

  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }

 private:
  Ref<Device> device_;
  std::uint32_t number_;
};

}  // namespace verbline::detail
