#include "qp/soft/soft_initiator.hpp"

#include <utility>

namespace verbline::detail {
namespace {

bool is_addressed_to(const Wqe* wqe, const DcAddress& target) {
  return wqe != nullptr && !is_local(wqe->opcode) && *wqe->details->target == target;
}

}  // namespace

SoftInitiator::DcConnection::DcConnection(SoftInitiator& initiator, DcAddress target)
    : RequesterState(initiator, requests_), initiator_(&initiator), target_(std::move(target)) {}

void SoftInitiator::DcConnection::connect() {
  initiator_->soft_device().connect_to_target(*this, begin_connect(), target_.descriptor());
}

void SoftInitiator::DcConnection::abandon() noexcept {
  abandoned_ = true;
  halt_requester();
  unlink();
  if (stream != nullptr) {
    requests_.append(stream->pending);
    stream->pending.append(requests_);
    std::exchange(stream, nullptr)->connection = nullptr;
  }
  initiator_->assign_timer_.start({});
}

void SoftInitiator::DcConnection::lose_requester(const Error& cause) {
  if (!requests_.empty() && owner().acts_as_card()) {
    retry_until_timeout(cause);
    send_wqes();
    return;
  }
  if (!requests_.empty()) {
    fail_request({.status = Status::retries_exceeded, .why = unreachable_because(cause)});
    return;
  }
  Stream* owner_stream = stream;
  abandon();
  if (owner_stream != nullptr) {
    initiator_->advance_stream(*owner_stream);
  }
}

void SoftInitiator::DcConnection::on_attached() { abandoned_ ? halt_requester() : on_responses(); }

void SoftInitiator::DcConnection::on_responses() {
  if (requests_.next_to_send() != nullptr) {
    send_wqes();
  }
  if (stream != nullptr) {
    initiator_->advance_stream(*stream);
  }
}

void SoftInitiator::DcConnection::fail_request(const WcStatus& wc_status) {
  Stream& owner_stream = *stream;
  abandon();
  initiator_->fail(owner_stream, wc_status);
}

SoftInitiator::SoftInitiator(SoftDevice& device, std::uint32_t domain,
                             const QueuePairOptions& options, const QpResources& resources)
    : SoftQp(device, domain, options, resources), assign_timer_(device.loop(), *this) {
  state_ = QueuePairState::ready_to_send;
  device.add(*this);
}

void SoftInitiator::advance() {
  while (Wqe::Owner wqe = sends().take_oldest()) {
    Stream& stream = streams_[wqe->stream];
    stream.pending.add(std::move(wqe));
    advance_stream(stream);
  }
}

void SoftInitiator::advance_stream(Stream& stream) {
  while (state_ == QueuePairState::ready_to_send && !stream.linked()) {
    if (stream.connection != nullptr) {
      // While other streams wait for a connection, let this connection drain so that it becomes
      // free.
      if (waiting_streams_.empty()) {
        submit_run(stream);
      }
      if (stream.connection == nullptr || !stream.connection->wqe_list().empty()) {
        return;
      }
      release_connection(stream);
    }
    const Wqe* next = stream.pending.next_to_send();
    if (next == nullptr) {
      return;
    }
    if (stream.error) {
      complete_send(stream.pending.take_oldest(), Status::flushed, *stream.error);
    } else if (is_local(next->opcode)) {
      const WcStatus wc_status = run_local(*next);
      wc_status.status == Status::success
          ? complete_send(stream.pending.take_oldest(), wc_status.status)
          : fail(stream, wc_status);
    } else if (DcConnection* connection =
                   waiting_streams_.empty() ? idle_connection_for(stream) : nullptr) {
      assign(*connection, stream);
    } else {
      waiting_streams_.push_back(stream);
      assign_timer_.start({});
    }
  }
}

void SoftInitiator::assign(DcConnection& connection, Stream& stream) {
  connection.unlink();
  connection.stream = &stream;
  stream.connection = &connection;
  submit_run(stream);
}

void SoftInitiator::submit_run(Stream& stream) {
  DcConnection& connection = *stream.connection;
  if (!is_addressed_to(stream.pending.next_to_send(), connection.target())) {
    return;
  }
  do {
    connection.wqe_list().add(stream.pending.take_oldest());
  } while (is_addressed_to(stream.pending.next_to_send(), connection.target()));
  connection.send_wqes();
}

void SoftInitiator::release_connection(Stream& stream) {
  DcConnection& connection = *std::exchange(stream.connection, nullptr);
  connection.stream = nullptr;
  idle_.push_back(connection);
  if (!waiting_streams_.empty()) {
    assign_timer_.start({});
  }
}

void SoftInitiator::fail(Stream& stream, const WcStatus& wc_status) {
  Wqe::Owner wqe = stream.pending.take_oldest();
  std::string why = describe_failure(*wqe, wc_status.status, wc_status.why);
  stream.error = fmt::format("stream {} is in error: {}", wqe->stream, why);
  complete_send(std::move(wqe), wc_status.status, wc_status.why);
  if (!dc()->streams) {
    enter_error(std::move(why));
  } else if (++streams_in_error_ == dc()->streams->error_limit) {
    enter_error(
        fmt::format("{} of its streams are in error, and in the last {}", streams_in_error_, why));
  } else {
    advance_stream(stream);
  }
}

SoftInitiator::DcConnection* SoftInitiator::idle_connection_for(
    const Stream& stream) const noexcept {
  DcConnection* connection = idle_.first();
  while (connection != nullptr &&
         !is_addressed_to(stream.pending.next_to_send(), connection->target())) {
    connection = idle_.after(*connection);
  }
  return connection;
}

void SoftInitiator::assign_connections() {
  connections_.remove_if([](const DcConnection& connection) { return connection.is_abandoned(); });
  while (Stream* stream = waiting_streams_.first()) {
    DcConnection* connection = idle_connection_for(*stream);
    const bool is_new = connection == nullptr;
    if (is_new && connections_.size() == dc()->max_connections) {
      const DcConnection* oldest = idle_.first();
      if (oldest == nullptr) {
        return;
      }
      connections_.remove_if([&](const DcConnection& each) { return &each == oldest; });
    }
    if (is_new) {
      connection =
          &connections_.emplace_back(*this, *stream->pending.next_to_send()->details->target);
    }
    stream->unlink();
    assign(*connection, *stream);
    if (is_new) {
      connection->connect();
    }
  }
}

void SoftInitiator::halt() {
  for (DcConnection& connection : connections_) {
    connection.abandon();
  }
  WqeList all;
  for (auto& [id, stream] : streams_) {
    stream.unlink();
    all.append(stream.pending);
  }
  all.append(sends());
  sends().append(all);
}

void SoftInitiator::drop_all(const char* why) noexcept {
  Qp::drop_all(why);
  connections_.clear();
  assign_timer_.stop();
}

void SoftInitiator::on_worker_stopped() noexcept {
  SoftQp::on_worker_stopped();
  connections_.clear();
  assign_timer_.stop();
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
    throw stream_not_in_error(id);
  }
  stream->second.error.reset();
  --streams_in_error_;
}

}  // namespace verbline::detail
