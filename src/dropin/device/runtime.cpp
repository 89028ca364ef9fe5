#include "dropin/device/runtime.hpp"

#include <fcntl.h>

#include <chrono>
#include <mutex>
#include <utility>

#include "dropin/device/call.hpp"
#include "net/tls_session.hpp"
#include "qp/soft/requester_state.hpp"

namespace verbline::detail::dropin {
namespace {

/// The object of a slot that takes datagrams. Every other object is a QPN.
constexpr std::uint32_t datagram_object = 1;

const Runtime* parents_runtime = nullptr;

void append_counters(const std::string& path, const DeviceCounters& counters) {
  const std::string line = fmt::format(
      R"({{"pid": {}, "requests": {}, "request_bytes": {}, "receives": {}, "receive_bytes": {}, )"
      R"("failures": {}, "datagrams_sent": {}, "datagrams_dropped": {}}})"
      "\n",
      ::getpid(), counters.requests, counters.request_bytes, counters.receives,
      counters.receive_bytes, counters.failures, counters.datagrams_sent,
      counters.datagrams_dropped);
  const Fd file = Fd::open(
      [&] { return ::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666); });
  // One write, so that the lines of several processes do not mix.
  if (!file || ::write(file.get(), line.data(), line.size()) != std::ssize(line)) {
    adapter().settings->logger.write(LogLevel::warning, "the counters were not written to {}: {}",
                                     path, errno_text());
  }
}

// This runs after the program's static destructors, which may still wait for the device.
[[gnu::destructor]] void on_unload() { Runtime::finish_at_exit(); }

}  // namespace

Runtime::Runtime()
    : loop_(make_ref<Loop>(adapter().settings->logger)),
      fabric_(*loop_, adapter()),
      slot_(claim_slot()),
      device_(make_ref<SoftDevice>(
          *loop_, SoftDeviceOptions{.first_qp_number = slot_->service().number << qp_index_bits,
                                    .qp_numbers = limit::queue_pairs,
                                    .acts_as_card = true})),
      datagrams_(*device_,
                 [this](const PeerDevice& peer, std::stop_token stop, Fabric::OnLink on_link) {
                   fabric_.connect(peer.host, Service::slot(peer.slot), datagram_object,
                                   std::move(stop), std::move(on_link));
                 }),
      progress_(*loop_),
      inherited_(parents_runtime) {
  device_->connect_to_target = [this](RequesterState& requester, std::stop_token stop,
                                      const Descriptor& target) {
    const DescriptorData& data = data_of(target);
    connect(requester, data.hw_port->gid, data.queue_pair, std::move(stop));
  };
  device_->start();
}

Runtime& Runtime::start() {
  static std::once_flag registered;
  std::call_once(registered, [] {
    at_exit_with_openssl(finish_handshakes);
    before_openssl_ends([] { Call::try_at_exit(stop_using_openssl); });
  });
  instance = new Runtime;
  return *instance;
}

void Runtime::finish_at_exit() {
  Call::try_at_exit([] {
    if (instance != nullptr) {
      instance->finish();
    }
  });
}

void Runtime::finish_handshakes() {
  Call::try_at_exit([] {
    if (instance != nullptr) {
      instance->run_at_exit_while([] { return instance->fabric_.is_connecting(); });
    }
  });
}

void Runtime::forget() noexcept {
  if (instance != nullptr) {
    parents_runtime = std::exchange(instance, nullptr);
  }
}

std::unique_ptr<Fabric::Claim> Runtime::claim_slot() {
  // The first and the last slot would hold QPNs that verbs reserves. The search starts at random,
  // so that a QPN of a process that has ended seldom names a QP of a later process.
  constexpr std::uint32_t usable = slot_count - 2;
  const auto first = random_value<std::uint16_t>();
  for (std::uint32_t tried = 0; tried < usable; ++tried) {
    std::unique_ptr<Fabric::Claim> slot =
        fabric_.claim(Service::slot(1 + ((first + tried) % usable)));
    if (slot != nullptr && slot->listen({.has =
                                             [this](std::uint32_t object) {
                                               return object == datagram_object ||
                                                      device_->find(object) != nullptr;
                                             },
                                         .on_link = std::bind_front(&Runtime::accept, this)})) {
      return slot;
    }
  }
  refuse(EBUSY, "{} processes use the device already", usable);
}

void Runtime::accept(std::uint32_t object, EstablishedLink link) {
  if (object == datagram_object) {
    datagrams_.accept(std::move(link));
  } else if (auto* qp = static_cast<SoftQp*>(device_->find(object))) {
    qp->attach_responder(std::move(link));
  }
}

void Runtime::connect(RequesterState& requester, const Gid& host, std::uint32_t queue_pair,
                      std::stop_token stop) {
  fabric_.connect(host, Service::slot((queue_pair & mask_of_24_bits) >> qp_index_bits), queue_pair,
                  std::move(stop), [&requester](Result<EstablishedLink> link) {
                    link ? requester.on_connected(std::move(link).value())
                         : requester.on_connect_failed(link.error());
                  });
}

void Runtime::deliver_events() noexcept {
  while (const std::optional<AsyncEvent> event = device_->take_event()) {
    if (const auto found = listeners_.find(event->source); found != listeners_.end()) {
      found->second->on_event(event->kind);
    }
  }
}

void Runtime::run_at_exit_while(bool (*has_work)()) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
  while (has_work() && Clock::now() < deadline) {
    loop_->wait(std::chrono::milliseconds(10));
    loop_->run_once();
  }
  // The service thread may have armed the loop before these iterations.
  loop_->mailbox().wake();
}

void Runtime::finish() {
  progress_.stop();
  // On a card, a datagram has left when its send completes.
  run_at_exit_while([] { return instance->datagrams_.has_unsent(); });
  if (const std::string& path = adapter().run.counters_file; !path.empty()) {
    append_counters(path, device_->counters());
  }
}

}  // namespace verbline::detail::dropin
