#include "api/worker_state.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "api/listener_state.hpp"
#include "protocol/grant_state.hpp"

namespace verbline::detail {
namespace {

constexpr std::ptrdiff_t most_departed = 1024;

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
  return {.settings = std::move(settings),
          .worker_id = random_value<std::uint64_t>() | 1U,
          .place = Place::here(),
          // No arithmetic on it may overflow.
          .keep_alive = std::min<std::chrono::milliseconds>(options.keep_alive, 24h),
          .handshake_timeout = options.handshake_timeout};
}

}  // namespace

WorkerState::WorkerState(std::shared_ptr<const Settings> settings, const WorkerOptions& options)
    : party_(make_party(std::move(settings), options)),
      loop_(make_ref<Loop>(party_.settings->logger)),
      hub_(make_ref<Hub>(*loop_, options.unmatched_budget)),
      spinner_(options.spin) {}

DescriptorData WorkerState::address() {
  if (!ports_) {
    ports_.emplace(party_);
    ports_->serve_through(door_.emplace(
        *loop_, party_, [this](const Hello& hello) { return terms_for(hello); },
        [this](std::unique_ptr<Applicant> applicant) { return welcome(std::move(applicant)); }));
  }
  return {.kind = Descriptor::Kind::worker, .worker = ports_->address(), .secret = secret_};
}

Terms WorkerState::terms_for(const Hello& hello) const {
  if (hello.credential == Credential::listener) {
    throw make_error(Errc::unreachable, "that port is no listener's; it takes descriptors alone");
  }
  if (hello.worker_id != party_.worker_id) {
    throw make_error(Errc::unreachable, "the worker is gone, and another has its port");
  }
  if (hello.credential == Credential::worker) {
    return {.key = sha256(secret_)};
  }
  const GrantState* grant = hub_->find_grant(hello.grant_id);
  if (grant == nullptr) {
    throw make_error(Errc::access_denied, "the grant is revoked");
  }
  return {.key = sha256(grant->data().secret), .may_send = grant->data().allow_messages};
}

Task<> WorkerState::welcome(std::unique_ptr<Applicant> applicant) {
  Agreement agreement = co_await applicant->admit();
  arrivals_.push_back(hub_->adopt(std::move(agreement.wire), agreement.session));
  forget_departed();
  arrived_.notify_all();
}

void WorkerState::forget_departed() {
  if (std::ssize(arrivals_) <= most_departed) {
    return;
  }
  const auto has_left = [](const Ref<Connection>& each) { return !each->has_link(); };
  std::ptrdiff_t excess = std::ranges::count_if(arrivals_, has_left) - most_departed;
  std::erase_if(arrivals_,
                [&](const Ref<Connection>& each) { return has_left(each) && excess-- > 0; });
}

Endpoint WorkerState::adopt(Agreement agreement) {
  return EndpointFactory::owning(hub_->adopt(std::move(agreement.wire), agreement.session));
}

std::optional<Endpoint> WorkerState::take_arrival() {
  if (arrivals_.empty()) {
    return std::nullopt;
  }
  Endpoint oldest = EndpointFactory::owning(std::move(arrivals_.front()));
  arrivals_.pop_front();
  return oldest;
}

void WorkerState::check_alive(const char* operation) const {
  if (hub_->is_shut_down()) {
    throw stopped_error(operation, Errc::closed);
  }
}

void WorkerState::shut_down() noexcept {
  door_.reset();
  ports_.reset();
  while (ListenerState* listener = listeners_.first()) {
    listener->close("the worker was destroyed");
  }
  hub_->shut_down();
  arrivals_.clear();
  arrived_.notify_all();
  loop_->shut_down();
}

}  // namespace verbline::detail
