#include "qp/soft/soft_initiator.hpp"

#include <utility>

namespace verbline::detail {
namespace {

bool goes_to(const Wqe* wqe, const DcAddress& target) {
  return wqe != nullptr && !is_local(wqe->opcode) && *wqe->details->target == target;
}

}  // namespace

SoftInitiator::Route::Route(SoftInitiator& initiator, DcAddress target)
    : RequesterState(initiator, requests_), initiator_(&initiator), target_(std::move(target)) {}

void SoftInitiator::Route::call() {
  initiator_->soft_device().call(*this, begin_call(), target_.descriptor());
}

void SoftInitiator::Route::abandon() noexcept {
  abandoned_ = true;
  halt_requester();
  unlink();
  if (stream != nullptr) {
    requests_.append(stream->waiting);
    stream->waiting.append(requests_);
    std::exchange(stream, nullptr)->route = nullptr;
  }
  initiator_->arranging_.start({});
}

void SoftInitiator::Route::lose_requester(const Error& cause) {
  if (!requests_.empty()) {
    give_up({.status = Status::retries_exceeded, .why = unreachable_because(cause)});
    return;
  }
  Stream* borrower = stream;
  abandon();
  if (borrower != nullptr) {
    initiator_->serve(*borrower);
  }
}

void SoftInitiator::Route::on_attached() { abandoned_ ? halt_requester() : go_on(); }

void SoftInitiator::Route::go_on() {
  if (requests_.next_to_send() != nullptr) {
    send_wqes();
  }
  if (stream != nullptr) {
    initiator_->serve(*stream);
  }
}

void SoftInitiator::Route::give_up(const WcStatus& ending) {
  Stream& borrower = *stream;
  abandon();
  initiator_->fail(borrower, ending);
}

SoftInitiator::SoftInitiator(SoftDevice& device, std::uint32_t domain,
                             const QueuePairOptions& options, const Attachments& attachments)
    : SoftQp(device, domain, options, attachments), arranging_(device.loop(), *this) {
  state_ = QueuePairState::ready_to_send;
  device.add(*this);
}

void SoftInitiator::advance() {
  while (Wqe::Owner wqe = sends().take_oldest()) {
    Stream& stream = streams_[wqe->stream];
    stream.waiting.add(std::move(wqe));
    serve(stream);
  }
}

void SoftInitiator::serve(Stream& stream) {
  while (state_ == QueuePairState::ready_to_send && !stream.linked()) {
    if (stream.route != nullptr) {
      // While others want a route, this one is left to drain.
      if (wanting_.empty()) {
        load(stream);
      }
      if (stream.route == nullptr || !stream.route->wqe_list().empty()) {
        return;
      }
      take_back(stream);
    }
    const Wqe* next = stream.waiting.next_to_send();
    if (next == nullptr) {
      return;
    }
    if (stream.error) {
      complete_send(stream.waiting.take_oldest(), Status::flushed, *stream.error);
    } else if (is_local(next->opcode)) {
      const WcStatus ending = run_local(*next);
      ending.status == Status::success ? complete_send(stream.waiting.take_oldest(), ending.status)
                                       : fail(stream, ending);
    } else if (Route* route = wanting_.empty() ? idle_route_for(stream) : nullptr) {
      lend(*route, stream);
    } else {
      wanting_.push_back(stream);
      arranging_.start({});
    }
  }
}

void SoftInitiator::lend(Route& route, Stream& stream) {
  route.unlink();
  route.stream = &stream;
  stream.route = &route;
  load(stream);
}

void SoftInitiator::load(Stream& stream) {
  Route& route = *stream.route;
  if (!goes_to(stream.waiting.next_to_send(), route.target())) {
    return;
  }
  do {
    route.wqe_list().add(stream.waiting.take_oldest());
  } while (goes_to(stream.waiting.next_to_send(), route.target()));
  route.send_wqes();
}

void SoftInitiator::take_back(Stream& stream) {
  Route& route = *std::exchange(stream.route, nullptr);
  route.stream = nullptr;
  idle_.push_back(route);
  if (!wanting_.empty()) {
    arranging_.start({});
  }
}

void SoftInitiator::fail(Stream& stream, const WcStatus& ending) {
  Wqe::Owner wqe = stream.waiting.take_oldest();
  std::string why = failure_of(*wqe, ending.status, ending.why);
  stream.error = fmt::format("stream {} is in error: {}", wqe->stream, why);
  complete_send(std::move(wqe), ending.status, ending.why);
  if (!dc()->streams) {
    enter_error(std::move(why));
  } else if (++streams_in_error_ == dc()->streams->error_limit) {
    enter_error(
        fmt::format("{} of its streams are in error, and in the last {}", streams_in_error_, why));
  } else {
    serve(stream);
  }
}

SoftInitiator::Route* SoftInitiator::idle_route_for(const Stream& stream) const noexcept {
  Route* route = idle_.first();
  while (route != nullptr && !goes_to(stream.waiting.next_to_send(), route->target())) {
    route = idle_.after(*route);
  }
  return route;
}

void SoftInitiator::arrange_routes() {
  routes_.remove_if([](const Route& route) { return route.is_abandoned(); });
  while (Stream* stream = wanting_.first()) {
    Route* route = idle_route_for(*stream);
    const bool is_new = route == nullptr;
    if (is_new && routes_.size() == dc()->max_connections) {
      const Route* oldest = idle_.first();
      if (oldest == nullptr) {
        return;
      }
      routes_.remove_if([&](const Route& each) { return &each == oldest; });
    }
    if (is_new) {
      route = &routes_.emplace_back(*this, *stream->waiting.next_to_send()->details->target);
    }
    stream->unlink();
    lend(*route, *stream);
    if (is_new) {
      route->call();
    }
  }
}

void SoftInitiator::halt() {
  for (Route& route : routes_) {
    route.abandon();
  }
  WqeList all;
  for (auto& [id, stream] : streams_) {
    stream.unlink();
    all.append(stream.waiting);
  }
  all.append(sends());
  sends().append(all);
}

void SoftInitiator::drop_all(const char* why) noexcept {
  Qp::drop_all(why);
  routes_.clear();
  arranging_.stop();
}

void SoftInitiator::on_worker_stopped() noexcept {
  SoftQp::on_worker_stopped();
  routes_.clear();
  arranging_.stop();
}

void SoftInitiator::reset() {
  Qp::reset();
  streams_.clear();
  streams_in_error_ = 0;
  state_ = QueuePairState::ready_to_send;
}

void SoftInitiator::reset_stream(std::uint16_t id) {
  const auto stream = streams_.find(id);
  if (stream == streams_.end() || !stream->second.error) {
    throw healthy_stream(id);
  }
  stream->second.error.reset();
  --streams_in_error_;
}

}  // namespace verbline::detail
