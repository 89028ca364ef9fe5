#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "base/copy.hpp"
#include "ucx/bridge.hpp"

// Tags, active messages and the stream, across a bridge.

namespace verbline::detail::ucx {
namespace {

constexpr bool is(const FrameHeader& header, FrameType type) noexcept {
  return header.type == static_cast<std::uint8_t>(type);
}

}  // namespace

void discard(Ucp& station, const Offer& offer) {
  if (offer.tagged == nullptr) {
    ucp().am_data_release(station.worker(), offer.payload);
    station.wake();
    return;
  }
  const auto job = std::make_shared<Job>();
  const ucp_request_param_t param = job->for_tag();
  station.follow(
      *job, ucp().tag_msg_recv_nbx(station.worker(), job->bytes().data(), 0, offer.tagged, &param));
}

void Bridge::queue_whole(const FrameHeader& header, std::span<const Bytes> parts) {
  ++counted_;
  departures_.push_back({.header = header,
                         .job = job_of(header.size, parts),
                         .filled = header.size,
                         .cost = eager_cost(header.size),
                         .number = ++last_departure_});
  unfinished_[last_departure_] = departures_.back().id;
  send_departures();
}

void Bridge::queue_announced(const FrameHeader& header, Bytes payload) {
  const auto announce = body_of<Announce>({.size = sizeof(Announce)}, payload);
  const Bytes head = payload.subspan(sizeof announce);
  departures_.push_back({.header = header,
                         .job = job_of(head.size() + announce.length, {&head, 1}),
                         .id = announce.id,
                         .filled = head.size(),
                         .cost = announce_cost + head.size(),
                         .number = ++last_departure_});
  unfinished_[last_departure_] = departures_.back().id;
  if (announce.length != 0) {
    hand_in({frame(FrameType::ready, announce.id)});
  }
  send_departures();
}

void Bridge::on_data(const FrameHeader& header, std::span<const Bytes> parts) {
  Departure& departure = *std::ranges::find(departures_, header.word, &Departure::id);
  departure.filled += copy_joined(departure.job->bytes().data() + departure.filled, parts);
  send_departures();
}

void Bridge::on_abandon(std::uint64_t id) {
  ++counted_;
  // One that UCX has already arrives whole, but nothing waits for that.
  std::erase_if(unfinished_, [id](const auto& each) { return each.second == id; });
  if (const auto found = std::ranges::find(departures_, id, &Departure::id);
      found != departures_.end()) {
    credit_due_for(found->header) += found->cost;
    departures_.erase(found);
    send_departures();
  }
}

std::size_t& Bridge::credit_due_for(const FrameHeader& header) noexcept {
  CreditKind kind = CreditKind::messages;
  if (is(header, FrameType::stream)) {
    kind = CreditKind::stream;
  } else if (is(header, FrameType::announce) || is(header, FrameType::active_announce)) {
    kind = CreditKind::announcements;
  }
  return credit_due_[static_cast<std::size_t>(kind)];
}

void Bridge::send_departures() {
  // They keep their order, so one that is still being copied holds up the rest.
  for (; !departures_.empty() && !failure_; departures_.pop_front()) {
    const Departure& next = departures_.front();
    if (next.filled != next.job->bytes().size()) {
      return;
    }
    await(*next.job, [this, id = next.id, cost = next.cost, number = next.number,
                      header = next.header](const Job& ended) {
      if (ended.status() != UCS_OK) {
        fail(ended.status());
        return;
      }
      unfinished_.erase(number);
      credit_due_for(header) += cost;
      if (id != 0) {
        hand_in({frame(FrameType::done, id)});
      }
      sink_->on_activity();
    });
    station_->follow(*next.job, send(next));
  }
}

ucs_status_ptr_t Bridge::send(const Departure& departure) {
  const FrameHeader& header = departure.header;
  const Bytes bytes = departure.job->bytes();
  ucp_request_param_t param = departure.job->for_send();
  if (is(header, FrameType::stream)) {
    return ucp().stream_send_nbx(endpoint_, bytes.data(), bytes.size(), &param);
  }
  if (is(header, FrameType::eager) || is(header, FrameType::announce)) {
    // An announced message is done only when a receive has matched it.
    const auto call = departure.id != 0 ? ucp().tag_send_sync_nbx : ucp().tag_send_nbx;
    return call(endpoint_, bytes.data(), bytes.size(), header.word, &param);
  }
  const auto [id, header_size] = ActiveWord(header.word);
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = UCP_AM_SEND_FLAG_REPLY;
  return ucp().am_send_nbx(endpoint_, id, bytes.data(), header_size, bytes.data() + header_size,
                           bytes.size() - header_size, &param);
}

void Bridge::announce(FrameHeader header, const Offer& offer, Bytes head) {
  // A message that the program kept while its worker restarted must not name a later offer.
  static std::atomic<std::uint64_t> last_offer = 0;
  const Announce body{.id = ++last_offer, .length = offer.size, .source = {}};
  const SharedJob job = job_of(sizeof body + head.size(), std::array{bytes_of(body), head});
  header.size = static_cast<std::uint32_t>(job->bytes().size());
  hand_in({header, job, job->bytes()});
  offers_[body.id] = offer;
}

void Bridge::announce_tagged(ucp_tag_message_h message, const ucp_tag_recv_info_t& info) {
  // However short it is, receiving it now could tell its sender of a match that has not happened.
  announce(frame(FrameType::announce, info.sender_tag), {.tagged = message, .size = info.length},
           {});
}

void Bridge::announce_active(AmId id, Bytes header, void* payload, std::size_t size) {
  announce(frame(FrameType::active_announce, ActiveWord(id, header.size()).word()),
           {.payload = payload, .size = size}, header);
}

void Bridge::deliver_active(AmId id, Bytes header, Bytes payload) {
  const std::size_t size = header.size() + payload.size();
  if (size > UINT32_MAX) {
    throw make_error(Errc::unsupported, "it has {} bytes, and was sent without a rendezvous", size);
  }
  const SharedJob job = job_of(size, std::array{header, payload});
  hand_in(
      {frame(FrameType::active, ActiveWord(id, header.size()).word(), size), job, job->bytes()});
}

std::optional<Offer> Bridge::take_offer(std::uint64_t id) {
  const auto node = offers_.extract(id);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

void Bridge::on_ready(std::uint64_t id) {
  const std::optional<Offer> taken = take_offer(id);
  if (!taken) {
    return;
  }
  const Offer offer = *taken;
  SharedJob job;
  try {
    job = job_of(offer.size);
  } catch (const std::bad_alloc&) {
    discard(*station_, offer);
    hand_in({frame(FrameType::abandon, id)});
    return;
  }
  await(*job, [this, id](Job& ended) {
    if (ended.status() != UCS_OK) {
      hand_in({frame(FrameType::abandon, id)});
      return;
    }
    for (Bytes rest = ended.bytes(); !rest.empty();) {
      const Bytes part = rest.first(std::min(rest.size(), traits().largest_frame));
      const std::uint8_t flags = rest.size() == ended.bytes().size() ? flag::first : 0;
      hand_in({frame(FrameType::data, id, part.size(), flags), ended.shared_from_this(), part});
      rest = rest.subspan(part.size());
    }
  });
  ucp_worker_h worker = station_->worker();
  std::byte* buffer = job->bytes().data();
  const ucp_request_param_t param = offer.tagged != nullptr ? job->for_tag() : job->for_payload();
  station_->follow(*job,
                   offer.tagged != nullptr
                       ? ucp().tag_msg_recv_nbx(worker, buffer, offer.size, offer.tagged, &param)
                       : ucp().am_recv_data_nbx(worker, offer.payload, buffer, offer.size, &param));
}

void Bridge::take_stream() {
  // UCX drops what it holds once the peer has gone, so all is taken at once.
  std::size_t size = 0;
  for (void* data = ucp().stream_recv_data_nb(endpoint_, &size);
       reinterpret_cast<std::intptr_t>(data) > 0;
       data = ucp().stream_recv_data_nb(endpoint_, &size)) {
    const std::size_t skipped = std::min(size, greeting_left_);
    greeting_left_ -= skipped;
    if (const Bytes bytes = Bytes(static_cast<const std::byte*>(data), size).subspan(skipped);
        !bytes.empty()) {
      const SharedJob job = job_of(bytes.size(), {&bytes, 1});
      hand_in({frame(FrameType::stream, 0, bytes.size()), job, job->bytes()});
    }
    ucp().stream_data_release(endpoint_, data);
  }
}

}  // namespace verbline::detail::ucx
