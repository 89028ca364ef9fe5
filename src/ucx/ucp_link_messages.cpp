#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "ucx/ucp_link.hpp"
#include "util/copy.hpp"

// The tagged messages, active messages and stream of a `UcpLink`.

namespace verbline::detail::ucx {
namespace {

constexpr bool is(const FrameHeader& header, FrameType type) noexcept {
  return header.type == static_cast<std::uint8_t>(type);
}

}  // namespace

void discard(UcpWorkerImpl& ucp_worker, const PendingRecv& pending_recv) {
  if (pending_recv.tagged == nullptr) {
    ucp().am_data_release(ucp_worker.worker(), pending_recv.payload);
    ucp_worker.wake();
    return;
  }
  const auto operation = std::make_shared<UcpOperation>();
  const ucp_request_param_t param = operation->tag_recv_params();
  ucp_worker.track(*operation,
                   ucp().tag_msg_recv_nbx(ucp_worker.worker(), operation->bytes().data(), 0,
                                          pending_recv.tagged, &param));
}

void UcpLink::queue_eager(const FrameHeader& header, std::span<const Bytes> parts) {
  ++counted_frames_;
  pending_sends_.push_back({.header = header,
                            .operation = make_operation(header.size, parts),
                            .filled = header.size,
                            .cost = eager_cost(header.size),
                            .number = ++last_send_});
  unfinished_[last_send_] = pending_sends_.back().id;
  issue_sends();
}

void UcpLink::queue_rendezvous(const FrameHeader& header, Bytes payload) {
  const auto rts = body_of<Rts>({.size = sizeof(Rts)}, payload);
  const Bytes head = payload.subspan(sizeof rts);
  pending_sends_.push_back({.header = header,
                            .operation = make_operation(head.size() + rts.length, {&head, 1}),
                            .id = rts.id,
                            .filled = head.size(),
                            .cost = rts_cost + head.size(),
                            .number = ++last_send_});
  unfinished_[last_send_] = pending_sends_.back().id;
  if (rts.length != 0) {
    queue_rx_frame({frame(FrameType::cts, rts.id)});
  }
  issue_sends();
}

void UcpLink::on_data(const FrameHeader& header, std::span<const Bytes> parts) {
  PendingSend& pending_send = *std::ranges::find(pending_sends_, header.word, &PendingSend::id);
  pending_send.filled +=
      copy_joined(pending_send.operation->bytes().data() + pending_send.filled, parts);
  issue_sends();
}

void UcpLink::on_cancel(std::uint64_t id) {
  ++counted_frames_;
  // A send that was passed to UCX cannot be cancelled, and arrives whole. But barriers no longer
  // wait for it.
  std::erase_if(unfinished_, [id](const auto& each) { return each.second == id; });
  if (const auto found = std::ranges::find(pending_sends_, id, &PendingSend::id);
      found != pending_sends_.end()) {
    credit_due_for(found->header) += found->cost;
    pending_sends_.erase(found);
    issue_sends();
  }
}

std::size_t& UcpLink::credit_due_for(const FrameHeader& header) noexcept {
  CreditKind kind = CreditKind::messages;
  if (is(header, FrameType::stream)) {
    kind = CreditKind::stream;
  } else if (is(header, FrameType::rts) || is(header, FrameType::am_rts)) {
    kind = CreditKind::rndv;
  }
  return credit_due_[static_cast<std::size_t>(kind)];
}

void UcpLink::issue_sends() {
  // Sends keep their order, so a send that is still being copied blocks the later sends.
  for (; !pending_sends_.empty() && !failure_; pending_sends_.pop_front()) {
    const PendingSend& next = pending_sends_.front();
    if (next.filled != next.operation->bytes().size()) {
      return;
    }
    on_completion(*next.operation, [this, id = next.id, cost = next.cost, number = next.number,
                                    header = next.header](const UcpOperation& completed) {
      if (completed.status() != UCS_OK) {
        fail(completed.status());
        return;
      }
      unfinished_.erase(number);
      credit_due_for(header) += cost;
      if (id != 0) {
        queue_rx_frame({frame(FrameType::ats, id)});
      }
      sink_->on_activity();
    });
    ucp_worker_->track(*next.operation, send(next));
  }
}

ucs_status_ptr_t UcpLink::send(const PendingSend& pending_send) {
  const FrameHeader& header = pending_send.header;
  const Bytes bytes = pending_send.operation->bytes();
  ucp_request_param_t param = pending_send.operation->send_params();
  if (is(header, FrameType::stream)) {
    return ucp().stream_send_nbx(endpoint_, bytes.data(), bytes.size(), &param);
  }
  if (is(header, FrameType::eager) || is(header, FrameType::rts)) {
    // A rendezvous message completes only when a receive has matched it.
    const auto tag_send = pending_send.id != 0 ? ucp().tag_send_sync_nbx : ucp().tag_send_nbx;
    return tag_send(endpoint_, bytes.data(), bytes.size(), header.word, &param);
  }
  const auto [id, header_size, role] = ActiveWord(header.word);
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = UCP_AM_SEND_FLAG_REPLY;
  return ucp().am_send_nbx(endpoint_, id, bytes.data(), header_size, bytes.data() + header_size,
                           bytes.size() - header_size, &param);
}

void UcpLink::queue_rts(FrameHeader header, const PendingRecv& pending_recv, Bytes head) {
  // The ids are unique in the process, so that a message that the program keeps across a restart of
  // its worker cannot refer to a later message.
  static std::atomic<std::uint64_t> last_recv_id = 0;
  const Rts body{.id = ++last_recv_id, .length = pending_recv.size, .source = {}};
  const SharedOperation operation =
      make_operation(sizeof body + head.size(), std::array{bytes_of(body), head});
  header.size = static_cast<std::uint32_t>(operation->bytes().size());
  queue_rx_frame({header, operation, operation->bytes()});
  pending_recvs_[body.id] = pending_recv;
}

void UcpLink::on_tagged_message(ucp_tag_message_h message, const ucp_tag_recv_info_t& info) {
  // Even a short message takes a rendezvous. Receiving it now could complete a synchronous send at
  // the peer before any receive has matched it.
  queue_rts(frame(FrameType::rts, info.sender_tag), {.tagged = message, .size = info.length}, {});
}

void UcpLink::on_am_rendezvous(AmId id, Bytes header, void* payload, std::size_t size) {
  queue_rts(frame(FrameType::am_rts, ActiveWord(id, header.size()).word()),
            {.payload = payload, .size = size}, header);
}

void UcpLink::on_am_eager(AmId id, Bytes header, Bytes payload) {
  const std::size_t size = header.size() + payload.size();
  if (size > UINT32_MAX) {
    throw make_error(Errc::unsupported, "it has {} bytes, and was sent without a rendezvous", size);
  }
  const SharedOperation operation = make_operation(size, std::array{header, payload});
  queue_rx_frame({frame(FrameType::active, ActiveWord(id, header.size()).word(), size), operation,
                  operation->bytes()});
}

std::optional<PendingRecv> UcpLink::take_pending_recv(std::uint64_t id) {
  const auto node = pending_recvs_.extract(id);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

void UcpLink::on_cts(std::uint64_t id) {
  const std::optional<PendingRecv> taken = take_pending_recv(id);
  if (!taken) {
    return;
  }
  const PendingRecv pending_recv = *taken;
  SharedOperation operation;
  try {
    operation = make_operation(pending_recv.size);
  } catch (const std::bad_alloc&) {
    discard(*ucp_worker_, pending_recv);
    queue_rx_frame({frame(FrameType::cancel, id)});
    return;
  }
  on_completion(*operation, [this, id](UcpOperation& completed) {
    if (completed.status() != UCS_OK) {
      queue_rx_frame({frame(FrameType::cancel, id)});
      return;
    }
    for (Bytes rest = completed.bytes(); !rest.empty();) {
      const Bytes part = rest.first(std::min(rest.size(), traits().max_frame));
      const std::uint8_t flags = rest.size() == completed.bytes().size() ? flag::first : 0;
      queue_rx_frame(
          {frame(FrameType::data, id, part.size(), flags), completed.shared_from_this(), part});
      rest = rest.subspan(part.size());
    }
  });
  ucp_worker_h worker = ucp_worker_->worker();
  std::byte* buffer = operation->bytes().data();
  const ucp_request_param_t param =
      pending_recv.tagged != nullptr ? operation->tag_recv_params() : operation->am_recv_params();
  ucp_worker_->track(*operation, pending_recv.tagged != nullptr
                                     ? ucp().tag_msg_recv_nbx(worker, buffer, pending_recv.size,
                                                              pending_recv.tagged, &param)
                                     : ucp().am_recv_data_nbx(worker, pending_recv.payload, buffer,
                                                              pending_recv.size, &param));
}

void UcpLink::receive_stream() {
  // UCX drops buffered stream data once the peer has gone, so take all the data at once.
  std::size_t size = 0;
  for (void* data = ucp().stream_recv_data_nb(endpoint_, &size);
       reinterpret_cast<std::intptr_t>(data) > 0;
       data = ucp().stream_recv_data_nb(endpoint_, &size)) {
    const std::size_t skipped = std::min(size, greeting_left_);
    greeting_left_ -= skipped;
    if (const Bytes bytes = Bytes(static_cast<const std::byte*>(data), size).subspan(skipped);
        !bytes.empty()) {
      const SharedOperation operation = make_operation(bytes.size(), {&bytes, 1});
      queue_rx_frame({frame(FrameType::stream, 0, bytes.size()), operation, operation->bytes()});
    }
    ucp().stream_data_release(endpoint_, data);
  }
}

}  // namespace verbline::detail::ucx
