#include "protocol/connection.hpp"

#include <utility>

#include "protocol/hub.hpp"

// A connection's frames. Its requests and its end are in connection_requests.cpp.

namespace verbline::detail {

Connection::Connection(Hub& hub, PeerId id, Wire wire, const Session& session)
    : Channel(hub.loop(), wire),
      hub_(&hub),
      baton_(&hub.loop()),
      id_(id),
      state_(State::open),
      sends_at_once_(session.may_send && !traits().buffered),
      session_(session),
      direct_(link().direct_access()),
      dma_(link().dma()),
      name_(id == PeerId::none ? wire.place
                               : fmt::format("peer {} ({}, {})", static_cast<std::uint64_t>(id),
                                             wire.place, to_string(traits().transport))),
      reason_(std::move(wire.reason)) {}

Connection::Connection(Hub& hub, PeerId id)
    : hub_(&hub),
      baton_(&hub.loop()),
      id_(id),
      cause_(make_error(Errc::closed, "the connection has ended, or never was")),
      name_(fmt::format("peer {}", static_cast<std::uint64_t>(id))) {}

void Connection::destroy() noexcept {
  // The last share in one that is private goes under the baton anyway, perhaps the agent's.
  const Entry entry(exposed_ ? baton_ : nullptr);
  delete this;
}

bool Connection::on_frame(const FrameHeader& header, Bytes payload) {
  if (header.type == static_cast<std::uint8_t>(FrameType::eager) && !farewell_) [[likely]] {
    return receiver_.on_eager(header, payload);
  }
  if (header.type == static_cast<std::uint8_t>(FrameType::stream) && !farewell_) {
    return stream_in_.on_data(header, payload);
  }
  if (header.type == static_cast<std::uint8_t>(FrameType::active) && !farewell_) {
    return receiver_.on_active(header, payload);
  }
  on_rare_frame(header, payload);
  return true;
}

[[gnu::noinline]] void Connection::on_rare_frame(const FrameHeader& header, Bytes payload) {
  if (farewell_ && header.type == static_cast<std::uint8_t>(FrameType::receipt) &&
      header.size == 0) {
    farewell_->received = header.word;
    return;
  }
  if (farewell_) {
    violation("it sent a frame after its last");
  }
  const std::uint64_t word = header.word;
  const auto has = [&](std::uint8_t flag) { return (header.flags & flag) != 0; };
  switch (static_cast<FrameType>(header.type)) {
    case FrameType::announce:
      receiver_.on_announce(word, body_of<Announce>(header, payload));
      break;
    case FrameType::active_announce:
      receiver_.on_active_announce(header, payload);
      break;
    case FrameType::data:
      receiver_.on_data(header, payload);
      break;
    case FrameType::help:
      sender_.on_help(word, body_of<Exposure>(header, payload));
      break;
    case FrameType::import:
      server_.on_import(word, body_of<Digest>(header, payload));
      break;
    case FrameType::imported:
      client_.on_imported(body_of<Imported>(header, payload), header.flags);
      break;
    case FrameType::put:
      server_.on_put(header, payload);
      break;
    case FrameType::read:
      server_.on_read(header, payload);
      break;
    case FrameType::atomic:
      server_.on_atomic(word, body_of<AtomicBody>(header, payload), has(flag::compare));
      break;
    case FrameType::vet:
      server_.on_vet(header, payload);
      break;
    case FrameType::piece:
      server_.on_piece(body_of<Range>(header, payload));
      break;
    case FrameType::got:
      client_.on_got(header, payload);
      break;
    case FrameType::notice:
      server_.on_notice(word, body_of<NoticeBody>(header, payload));
      break;
    default:
      on_bare_frame(header);
  }
}

void Connection::on_bare_frame(const FrameHeader& header) {
  const std::uint64_t word = header.word;
  const auto has = [&](std::uint8_t flag) { return (header.flags & flag) != 0; };
  if (header.size != 0) {
    violation("it sent a frame of type {} with {} bytes", header.type, header.size);
  }
  switch (static_cast<FrameType>(header.type)) {
    case FrameType::ready:
      sender_.on_ready(word);
      break;
    case FrameType::done:
      sender_.on_done(word, has(flag::aborted));
      break;
    case FrameType::abandon:
      receiver_.on_abandon(word);
      break;
    case FrameType::stream_end:
      stream_in_.on_end(has(flag::aborted));
      break;
    case FrameType::drained:
      stream_out_.on_drained(word);
      break;
    case FrameType::credit:
      wallet_.on_credit(word, has(flag::capped));
      break;
    case FrameType::starved:
      account_.on_starved(word, has(flag::firm));
      break;
    case FrameType::reclaim:
      wallet_.on_reclaim();
      break;
    case FrameType::refund:
      account_.on_refund(word);
      break;
    case FrameType::target:
      server_.on_target(word);
      break;
    case FrameType::answer:
      client_.on_answer(word, header.flags);
      break;
    case FrameType::ping:
      pong_due_ = true;
      want_to_send();
      break;
    case FrameType::pong:
      on_pong(word);
      break;
    case FrameType::end:
      farewell_ = {.graceful = has(flag::graceful), .received = word};
      break;
    default:
      violation("it sent a frame of the unknown type {}", header.type);
  }
}

void Connection::on_polled() {
  if (farewell_) [[unlikely]] {
    on_farewell(*farewell_);
    return;
  }
  receiver_.backlog().on_polled(loop().tick());
  stream_in_.on_pause();
  account_.review();
}

void Connection::produce() {
  if (has_ended()) {
    return;
  }
  if (pong_due_ && output().put(frame(FrameType::pong, received_))) {
    pong_due_ = false;
  }
  account_.produce();
  stream_in_.produce();
  // Each takes its turn at going first, since the first may use all the room that there is.
  constexpr unsigned producers = 5;
  ++rounds_;
  for (unsigned turn = 0; turn < producers; ++turn) {
    switch ((rounds_ + turn) % producers) {
      case 0:
        sender_.produce_messages();
        break;
      case 1:
        sender_.produce_data();
        break;
      case 2:
        server_.produce();
        break;
      case 3:
        stream_out_.produce();
        break;
      default:
        client_.produce();
    }
  }
  wallet_.produce();
  pass_barriers();
}

void Connection::on_flushed(bool drained) {
  server_.on_flushed();
  if (!drained) {
    return;
  }
  frames_flushed_ = output().frames_sent();
  while (Request* request = unflushed_.first()) {
    finish(*request);
  }
  if (has_ended() && !awaits_receipt_) {
    disconnect();
  }
}

bool Connection::work() {
  const bool pulled = receiver_.work();
  const bool pushed = sender_.work();
  return client_.work() || pulled || pushed;
}

void Connection::on_rested() noexcept {
  client_.shrink();
  server_.shrink();
}

void Connection::count_moved(AccessPath path, std::uint64_t bytes) noexcept {
  switch (path) {
    case AccessPath::mapped:
      counts_.mapped_bytes += bytes;
      break;
    case AccessPath::kernel:
      counts_.kernel_bytes += bytes;
      break;
    case AccessPath::device:
      counts_.device_bytes += bytes;
      break;
    default:
      counts_.framed_bytes += bytes;
  }
}

EndpointCounters Connection::counters() const noexcept {
  EndpointCounters counters = counts_;
  counters.messages_sent += sent_ - others_sent_;
  counters.messages_received += received_ - others_received_;
  counters.unmatched_bytes = account_.held();
  counters.credit_stalls = wallet_.stalls();
  counters.link_stalls = stalls();
  return counters;
}

void Connection::release(std::size_t cost) {
  account_.release(cost);
  if (!has_link()) [[unlikely]] {
    forget_if_spent();
  }
}

Error Connection::describe(std::string_view operation, const Error& cause) const {
  return in_context(fmt::format("{} {}", operation, name_), cause, id_);
}

}  // namespace verbline::detail
