#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <unordered_map>

#include "dropin/device/fabric.hpp"
#include "dropin/device/progress.hpp"
#include "qp/soft/ud/datagram_port.hpp"

namespace verbline::detail::dropin {

/// Takes the asynchronous events of one QP, CQ or SRQ of the engine.
class EventListener {
 public:
  virtual void on_event(AsyncEvent::Kind kind) = 0;

 protected:
  ~EventListener() = default;
};

/// The running device of this process, which all its contexts share: the loop, the software device,
/// the slot, and the service thread. It starts on first use, and is never destroyed. A forked child
/// starts its own. Use it within a `Call`.
class Runtime : NonMovable {
 public:
  static Runtime& get() { return instance != nullptr ? *instance : start(); }
  static Runtime* existing() noexcept { return instance; }
  /// For a forked child.
  static void forget() noexcept;
  /// Outside a `Call`: stops the service thread, sends what is left, and writes the counters.
  static void finish_at_exit();

  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }
  [[nodiscard]] SoftDevice& device() const noexcept { return *device_; }
  Fabric& fabric() noexcept { return fabric_; }
  DatagramPort& datagrams() noexcept { return datagrams_; }
  Progress& progress() noexcept { return progress_; }

  /// By the `number` of the engine's object.
  std::unordered_map<std::uint32_t, EventListener*>& listeners() noexcept { return listeners_; }

  /// Gives `requester` a link to a QP, or the reason why there is none.
  void connect(RequesterState& requester, const Gid& host, std::uint32_t queue_pair,
               std::stop_token stop);

  /// Delivers the events that the call has caused. Returns whether its thread should yield.
  bool end_call() noexcept {
    if (device_->has_events()) [[unlikely]] {
      deliver_events();
    }
    return progress_.take_yield();
  }

 private:
  Runtime();
  static Runtime& start();
  /// At exit. OpenSSL may end before the program's static destructors use the links.
  static void finish_handshakes();
  std::unique_ptr<Fabric::Claim> claim_slot();
  void accept(std::uint32_t object, EstablishedLink link);
  void deliver_events() noexcept;
  /// Runs the loop, for at most a second.
  void run_at_exit_while(bool (*has_work)());
  void finish();

  static inline Runtime* instance = nullptr;

  Ref<Loop> loop_;
  Fabric fabric_;
  std::unique_ptr<Fabric::Claim> slot_;
  Ref<SoftDevice> device_;
  DatagramPort datagrams_;
  std::unordered_map<std::uint32_t, EventListener*> listeners_;
  Progress progress_;
  /// In a forked child: the parent's object, which keeps leak checkers from reporting it.
  [[maybe_unused]] const Runtime* inherited_ = nullptr;
};

}  // namespace verbline::detail::dropin
