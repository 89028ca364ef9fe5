#include "api/worker_core.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "api/listening.hpp"
#include "transport/faulty_link.hpp"

namespace verbline::detail {
namespace {

Party make_party(std::shared_ptr<const Settings> settings, const WorkerOptions& options) {
  using namespace std::chrono_literals;
  if (options.unmatched_budget < Budget::smallest) {
    throw make_error(Errc::invalid_argument, "unmatched_budget is {} bytes, and the least is {}",
                     options.unmatched_budget, Budget::smallest);
  }
  if (options.keep_alive < 2s) {
    throw make_error(Errc::invalid_argument, "keep_alive is {} ms, and the least is 2 s",
                     options.keep_alive.count());
  }
  if (options.handshake_timeout <= 0ms) {
    throw make_error(Errc::invalid_argument, "handshake_timeout is {} ms, and must be positive",
                     options.handshake_timeout.count());
  }
  check_plan(options.faults);
  return {.settings = std::move(settings),
          .place = Place::here(),
          // No arithmetic on it may overflow.
          .keep_alive = std::min<std::chrono::milliseconds>(options.keep_alive, 24h),
          .handshake_timeout = options.handshake_timeout};
}

}  // namespace

WorkerCore::WorkerCore(std::shared_ptr<const Settings> settings, const WorkerOptions& options)
    : options_(options),
      party_(make_party(std::move(settings), options)),
      loop_(make_ref<Loop>(party_.settings->logger)),
      hub_(make_ref<Hub>(*loop_, options.unmatched_budget, party_.keep_alive)),
      device_(has_card()
                  ? Ref<Device>(verbs::make_card(*loop_, *party_.settings->cards.chosen, counters_))
                  : Ref<Device>(make_ref<SoftDevice>(*loop_))),
      spinner_(options.spin),
      lifecycle_(*loop_, *this, options.start_running ? WorkerState::running : WorkerState::idle) {
  options.start_running ? open() : close();
}

void WorkerCore::open() {
  // So descriptors from before a stop name a worker that is gone.
  party_.worker_id = random_value<std::uint64_t>() | 1U;
  if (const Settings& settings = *party_.settings; has_card()) {
    party_.card = verbs::make_link_maker({.port = *settings.cards.chosen,
                                          .counters = counters_,
                                          .regions = settings.regions,
                                          .keep_alive = party_.keep_alive,
                                          .direct = settings.direct});
  }
  auto* in_software = has_card() ? nullptr : static_cast<SoftDevice*>(device_.get());
  gateway_ = std::make_unique<Gateway>(party_, *hub_, in_software, options_,
                                       [this](Agreement made) { on_arrival(std::move(made)); });
  hub_->reopen();
  device_->start();
}

void WorkerCore::close() noexcept {
  const Entry entry(*loop_);
  gateway_.reset();
  while (Listening* listener = listeners_.first()) {
    listener->close("the worker was stopped or destroyed");
  }
  hub_->shut_down();
  station_.reset();
  exported_.clear();
  if (party_.card != nullptr) {
    party_.card->close();
  }
  device_->stop();
  arrivals_.clear();
  arrived_.notify_all();
  stopped_.notify_all();
}

void WorkerCore::shut_down() noexcept {
  close();
  lifecycle_.abandon();
  loop_->shut_down();
}

WorkerCounters WorkerCore::counters() const {
  WorkerCounters counters = hub_->counters();
  counters.callers_refused = *party_.callers_refused;
  return counters;
}

void WorkerCore::check_alive(const char* operation) const {
  if (gateway_ == nullptr) {
    throw stopped_error(operation, Errc::closed);
  }
}

Gateway& WorkerCore::gateway(const char* operation) {
  check_alive(operation);
  return *gateway_;
}

ucx::Station& WorkerCore::station(const char* operation) {
  check_alive(operation);
  if (station_ == nullptr) {
    try {
      station_ = ucx::Station::open(*hub_, party_.settings->interfaces);
    } catch (const Error& error) {
      throw in_context(operation, error);
    }
  }
  return *station_;
}

UcxKey WorkerCore::export_to_ucx(Region region) {
  exported_.reserve(exported_.size() + 1);
  UcxKey key = station("export_to_ucx").expose(region.bytes());
  exported_.push_back(std::move(region));
  return key;
}

verbs::Card& WorkerCore::card() const {
  check_alive("rdma_cm");
  if (!has_card()) {
    throw make_error(Errc::unsupported, "rdma_cm needs the transport verbs: {}",
                     party_.settings->why_not(Transport::verbs));
  }
  return static_cast<verbs::Card&>(*device_);
}

Task<Agreement> WorkerCore::unless_stopped(Task<Agreement> handshake) {
  check_alive("the handshake");
  auto first = co_await when_any(stopped_.wait("the handshake"), std::move(handshake));
  if (std::get<0>(first.values) || gateway_ == nullptr) {
    throw stopped_error("the handshake", Errc::closed);
  }
  co_return *std::move(std::get<1>(first.values));
}

void WorkerCore::on_arrival(Agreement agreement) {
  gateway_->disturb(agreement.wire);
  arrivals_.push(hub_->adopt(std::move(agreement.wire), agreement.session));
  loop_->notify(arrived_);
}

Endpoint WorkerCore::adopt(Agreement agreement) {
  const Entry entry(*loop_);
  gateway("connecting").disturb(agreement.wire);
  return EndpointFactory::owning(hub_->adopt(std::move(agreement.wire), agreement.session));
}

std::optional<Endpoint> WorkerCore::take_arrival() {
  const Entry entry(*loop_);
  Ref<Connection> oldest = arrivals_.pop();
  return oldest ? std::optional(EndpointFactory::owning(std::move(oldest))) : std::nullopt;
}

}  // namespace verbline::detail
