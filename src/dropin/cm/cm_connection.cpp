#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "dropin/cm/cm_id.hpp"

// The connection of an id: its messages, and the events that they cause.

namespace verbline::detail::dropin {
namespace {

constexpr std::chrono::seconds timewait(2);

/// A request that finds no listener is repeated for this long. On a card, resolving the route takes
/// milliseconds, and programs such as perftest rely on their server to be listening by then.
constexpr std::chrono::milliseconds max_wait_for_listener(500);
constexpr std::chrono::milliseconds retry_interval(10);

/// The statuses of a SIDR_REP, which answers a request in the datagram port space.
constexpr int sidr_unsupported = 1;
constexpr int sidr_rejected = 2;

/// `given` with zeros after its private data, which a card sends too.
rdma_ucm_conn_param checked(const rdma_ucm_conn_param& given, std::uint8_t limit) {
  check_at_most("private_data_len", given.private_data_len, limit);
  rdma_ucm_conn_param parameters = given;
  std::ranges::fill(std::span(parameters.private_data).subspan(given.private_data_len), 0);
  parameters.retry_count = std::min<std::uint8_t>(given.retry_count, 7);
  parameters.rnr_retry_count = std::min<std::uint8_t>(given.rnr_retry_count, 7);
  return parameters;
}

}  // namespace

CmId::PrivateLimits CmId::limits() const noexcept {
  return is_datagram_ ? PrivateLimits{.request = 180, .reply = 136, .reject = 136}
                      : PrivateLimits{.request = 56, .reply = 196, .reject = 148};
}

rdma_ucm_event_resp CmId::event(CmEventType type, const CmMessage& message,
                                std::uint8_t private_size) const noexcept {
  rdma_ucm_event_resp response = event(type);
  if (is_datagram_) {
    rdma_ucm_ud_param& datagram = response.param.ud;
    std::memcpy(&datagram.private_data, &message.parameters.private_data, private_size);
    datagram.private_data_len = private_size;
    datagram.qp_num = message.parameters.qp_num;
    datagram.qkey = message.parameters.qkey;
    datagram.ah_attr = address_vector();
    return response;
  }
  rdma_ucm_conn_param& connection = response.param.conn = message.parameters;
  connection.private_data_len = private_size;
  std::swap(connection.responder_resources, connection.initiator_depth);
  return response;
}

void CmId::connect(const rdma_ucm_conn_param& parameters) {
  expect(State::route_resolved, "rdma_connect");
  own_.parameters = checked(parameters, limits().request);
  own_.source = to_gid(source_);
  own_.destination = to_gid(*destination_);
  own_.source_port = source_.port;
  own_.traffic_class = options.traffic_class;
  listener_deadline_ = Clock::now() + max_wait_for_listener;
  send_request();
}

void CmId::send_request() {
  Runtime& runtime = Runtime::get();
  link_ = std::make_unique<CmLink>(runtime.loop(), static_cast<CmLink::Handler&>(*this));
  link_->send(CmMessageType::request, own_);
  state_ = State::request_sent;
  runtime.fabric().connect(
      is_own_address(*destination_) ? Gid{} : own_.destination,
      Service::cm_port(space_, destination_->port), 0, connecting_.get_token(),
      [this](Result<EstablishedLink> link) {
        if (link) {
          link_->attach(std::move(link).value());
          return;
        }
        if (link.code() == Errc::unreachable || link.code() == Errc::peer_lost) {
          on_no_listener(link.error().what());
        } else {
          log_connect_failure(link.error().what());
          state_ = State::finished;
          report(CmEventType::unreachable,
                 link.code() == Errc::access_denied ? -EACCES : -ETIMEDOUT);
        }
      });
}

void CmId::on_no_listener(std::string_view cause) {
  if (Clock::now() < listener_deadline_) {
    retry_timer_.start(retry_interval);
  } else if (!retry_timer_.is_running()) {
    log_connect_failure(cause);
    on_rejected({.reject_reason = no_listener_reason});
  }
}

void CmId::log_connect_failure(std::string_view cause) const {
  Runtime::get().loop().log().write(LogLevel::info, "rdma_cm cannot connect to {}: {}",
                                    to_string(*destination_), cause);
}

void CmId::on_request(std::unique_ptr<CmLink>& link, const CmMessage& request) {
  CmId& child = CmTable::get().add(*channel_, space_, is_datagram_);
  child.source_ = from_gid(request.destination, source_.port);
  child.destination_ = from_gid(request.source, request.source_port);
  child.options.traffic_class = request.traffic_class;
  child.peers_ = request;
  child.state_ = State::request_received;
  child.link_ = std::move(link);
  child.link_->handler = &child;
  report(child.event(CmEventType::connect_request, request, limits().request));
}

void CmId::accept(const rdma_ucm_conn_param& parameters) {
  if (early_event_) {
    // The peer has gone meanwhile. The program learns that as it would have a moment later.
    report(*std::exchange(early_event_, std::nullopt));
  } else if (parameters.valid == 0) {
    // If the peer has gone, an event about that is waiting already.
    if (state_ != State::finished) {
      expect(State::reply_received, "rdma_establish");
      link_->send(CmMessageType::ready);
      state_ = State::established;
    }
  } else {
    expect(State::request_received, "rdma_accept");
    own_.parameters = checked(parameters, limits().reply);
    own_.parameters.qkey = parameters.qkey != 0 ? parameters.qkey : datagram_qkey;
    link_->send(CmMessageType::reply, own_);
    state_ = is_datagram_ ? State::finished : State::reply_sent;
  }
}

void CmId::reject(Bytes private_data, std::uint32_t reason) {
  check_at_most("private_data_len", private_data.size(), limits().reject);
  if (early_event_) {
    return;
  }
  if (state_ != State::reply_received && state_ != State::reply_sent) {
    expect(State::request_received, "rdma_reject");
  }
  CmMessage rejection{.reject_reason = reason != 0 ? reason : consumer_reason};
  std::ranges::copy(private_data,
                    std::as_writable_bytes(std::span(rejection.parameters.private_data)).begin());
  link_->send(CmMessageType::reject, rejection);
  state_ = State::finished;
}

void CmId::reject_if_unanswered() {
  if (state_ == State::request_received) {
    reject({}, consumer_reason);
    Runtime::get().loop().flush_outside_tasks();
  }
}

void CmId::disconnect() {
  if (link_ == nullptr) {
    refuse(EINVAL, "the id has never had a connection");
  }
  if (state_ == State::established || state_ == State::reply_sent) {
    link_->send(CmMessageType::disconnect);
    state_ = State::disconnecting;
  }
  last_completions_.stop_waiting();
}

void CmId::notify_established() {
  if (state_ == State::established) {
    refuse(EISCONN, "the connection is established already");
  }
  expect(State::reply_sent, "rdma_notify");
  state_ = State::established;
  report(CmEventType::established);
}

void CmId::on_message(CmLink& link, CmMessageType type, const CmMessage& message) {
  const bool is_connecting = state_ >= State::request_sent && state_ <= State::reply_sent;
  if (retry_timer_.is_running()) {
    return;
  }
  if (type == CmMessageType::reply && state_ == State::request_sent) {
    on_reply(message);
  } else if (type == CmMessageType::reject && state_ == State::request_sent &&
             message.reject_reason == no_listener_reason) {
    on_no_listener("no id listens at that address");
  } else if (type == CmMessageType::ready && state_ == State::reply_sent) {
    notify_established();
  } else if (type == CmMessageType::reject && is_connecting) {
    on_rejected(message);
  } else if (type == CmMessageType::disconnect && state_ < State::disconnected) {
    link.send(CmMessageType::disconnected);
    enter_disconnected();
  } else if (type == CmMessageType::disconnected && state_ == State::disconnecting) {
    enter_disconnected();
  }
  // Any other message has crossed one of this side's, and no longer matters.
}

void CmId::on_link_closed(CmLink& /*link*/, const Error& cause) {
  // After an injected fault, the listener may have the request, and must not get it twice.
  if (state_ == State::request_sent && adapter().run.faults.disconnect_chance == 0) {
    on_no_listener(cause.what());
  } else if (state_ <= State::reply_sent) {
    on_rejected({.reject_reason = consumer_reason});
  } else if (state_ < State::disconnected) {
    enter_disconnected();
  }
}

void CmId::on_reply(const CmMessage& reply) {
  peers_ = reply;
  state_ = is_datagram_ ? State::finished : State::reply_received;
  report(event(is_datagram_ ? CmEventType::established : CmEventType::connect_response, reply,
               limits().reply));
}

void CmId::on_rejected(const CmMessage& rejection) {
  rdma_ucm_event_resp response = event(
      is_datagram_ ? CmEventType::unreachable : CmEventType::rejected, rejection, limits().reject);
  response.status = rejection.reject_reason;
  if (is_datagram_) {
    response.status = response.status == no_listener_reason ? sidr_unsupported : sidr_rejected;
  }
  state_ = State::finished;
  report(response);
}

void CmId::enter_disconnected() {
  if (std::exchange(state_, State::disconnected) == State::established) {
    last_completions_.start(own_.parameters.qp_num);
  } else {
    report_disconnected();
  }
}

void CmId::report_disconnected() {
  report(CmEventType::disconnected);
  timewait_.start(timewait);
}

}  // namespace verbline::detail::dropin
