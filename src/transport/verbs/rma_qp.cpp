#include "transport/verbs/rma_qp.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "util/copy.hpp"
#include "util/errors.hpp"

namespace verbline::detail::verbs {
namespace {

// These bound the memory that is pinned for a transfer, and the time that cancelling it takes.
constexpr std::size_t max_rdma_size = 1 * mib;
constexpr std::size_t max_bytes_in_flight = 4 * mib;

/// How long a cancellation waits for the next CQE, before it assumes that the path is broken.
constexpr std::chrono::milliseconds max_silence(500);

constexpr unsigned max_silent_probes = 3;

Error silent_card() {
  return {Errc::peer_lost, "its card did not answer while a transfer was cancelled"};
}

}  // namespace

ib::QpInitAttrs RmaQp::init_attrs(VerbsIface& iface) {
  // The right to write is for the handshake's path probe, which names no memory.
  return {.send_cq = iface.cq_poller().cq(),
          .recv_cq = iface.cq_poller().cq(),
          .max_send_wr = depth,
          .max_inline = iface.ibv()->port().max_inline,
          .remote_access = IBV_ACCESS_REMOTE_WRITE};
}

RmaQp::RmaQp(VerbsIface& iface, MessageQp& message_qp, ib::IbvQp qp, const QpAddress& address)
    : iface_(&iface), message_qp_(&message_qp), qp_(std::move(qp)), address_(address) {}

RmaQp::~RmaQp() {
  if (stop_timer_) {
    close();
    iface_->cq_poller().unreserve(depth);
  }
}

void RmaQp::attach(Loop& loop) {
  stop_timer_.emplace(loop, *this);
  iface_->cq_poller().reserve(depth);
  iface_->demux().add(qp_->number(), *this);
}

bool RmaQp::can_post() const noexcept {
  return state_ == State::ready && !queued_.empty() && in_flight_.size() < depth &&
         bytes_in_flight_ < max_bytes_in_flight &&
         (reads_in_flight_ == 0 || queued_.first()->direction == Direction::from_peer);
}

void RmaQp::flush() {
  if (!can_post()) {
    return;
  }
  ib::SendList list;
  lacks_buffers_ = false;
  std::size_t signalled_at = bytes_in_flight_;
  while (can_post() && list.has_room() && add_request(*queued_.first(), list)) {
    // Signal part-way too, so that slots are freed while the rest of the list is still in flight.
    if (bytes_in_flight_ - signalled_at >= max_rdma_size || list.size() == depth / 2) {
      list.requests().back().send_flags |= IBV_SEND_SIGNALED;
      signalled_at = bytes_in_flight_;
    }
  }
  if (list.size() == 0) {
    return;
  }
  list.requests().back().send_flags |= IBV_SEND_SIGNALED;
  if (const int error = qp_->post(list).error; error != 0) [[unlikely]] {
    end_link(make_error(Errc::peer_lost, "the device refused a transfer: {}", errno_text(error)));
  }
}

void RmaQp::probe() {
  if (!in_flight_.empty()) {
    iface_->cq_poller().drain();
  }
  if (state_ == State::ready && in_flight_.empty() && qp_->post_empty_write(ib::send_id(oldest_))) {
    in_flight_.push_back({});
  }
  const bool is_silent = !in_flight_.empty() && oldest_ == oldest_at_probe_;
  silent_probes_ = is_silent ? silent_probes_ + 1 : 0;
  oldest_at_probe_ = in_flight_.empty() ? UINT64_MAX : oldest_;
  if (silent_probes_ == max_silent_probes - 1) {
    // The card may be well, and only its refusal of a read be lost.
    awaited_probe_ = message_qp_->probe();
  } else if (silent_probes_ == max_silent_probes) {
    const Error cause(Errc::peer_lost, "its card has stopped answering");
    in_flight_.front().reads && message_qp_->has_completed(awaited_probe_) ? give_up_waiting(cause)
                                                                           : end_link(cause);
  }
}

/// Null if the bytes go through a bounce buffer, because they are few or cannot be registered.
std::shared_ptr<ibv_mr> RmaQp::find_mr(Transfer& transfer, const PostedWr& posted) {
  try {
    if (RegionMr found = iface_->region_mrs().find(posted.local, posted.reads); found.mr) {
      return std::move(found.mr);
    }
  } catch (const Error& error) {
    iface_->note_unregistered(error);
  }
  if (posted.local.size() <= copy_limit || transfer.is_unregistrable) {
    return nullptr;
  }
  try {
    return iface_->pd()->register_memory(posted.local, iface_->local_access(posted.reads));
  } catch (const Error& error) {
    iface_->note_unregistered(error);
    transfer.is_unregistrable = true;
    return nullptr;
  }
}

bool RmaQp::add_request(Transfer& transfer, ib::SendList& list) {
  const ib::Port& port = iface_->ibv()->port();
  const Piece piece = transfer.peek(std::min<std::size_t>(max_rdma_size, port.max_message));
  PostedWr posted;
  posted.transfer = &transfer;
  posted.key = transfer.remote.key;
  posted.local = piece.data;
  posted.reads = transfer.direction == Direction::from_peer;
  const bool is_inline = !posted.reads && piece.data.size() <= port.max_inline;
  LocalBuffer buffer = LocalBuffer::unregistered(piece.data);
  posted.mr = is_inline ? nullptr : find_mr(transfer, posted);
  if (posted.mr != nullptr) {
    buffer.key = posted.mr->lkey;
  } else if (!is_inline) {
    if (!iface_->has_send_buffers(1)) {
      lacks_buffers_ = true;
      message_qp_->retry_soon();
      return false;
    }
    posted.local = piece.data.first(std::min(piece.data.size(), segment_size));
    posted.bounce = &iface_->outgoing().take();
    buffer = posted.bounce->sge(posted.local.size());
    if (!posted.reads) {
      copy_bytes(posted.bounce->data, posted.local);
    }
    ib::Counters::add(iface_->ibv()->counters().copied_bytes, posted.local.size());
  }

  if (posted.reads && reads_in_flight_ == 0 && list.size() != 0) {
    // Signal the last write, so that the writes are known to be complete if this read stalls.
    list.requests().back().send_flags |= IBV_SEND_SIGNALED;
  }
  ibv_send_wr& request = list.add(ib::send_id(oldest_ + in_flight_.size()), {&buffer, 1});
  request.opcode = posted.reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
  request.wr.rdma = {.remote_addr = transfer.remote.address + piece.offset,
                     .rkey = static_cast<std::uint32_t>(transfer.remote.key)};
  request.send_flags = is_inline ? unsigned{IBV_SEND_INLINE} : 0U;

  ++transfer.in_flight;
  transfer.advance(posted.local.size());
  bytes_in_flight_ += posted.local.size();
  reads_in_flight_ += posted.reads ? 1 : 0;
  in_flight_.push_back(std::move(posted));
  if (transfer.peek(1).data.empty()) {
    transfer.unlink();
  }
  return true;
}

void RmaQp::retire_oldest(bool succeeded) noexcept {
  const PostedWr posted = in_flight_.pop_front();
  ++oldest_;
  bytes_in_flight_ -= posted.local.size();
  reads_in_flight_ -= posted.reads ? 1 : 0;
  if (posted.bounce != nullptr) {
    if (succeeded && posted.reads && posted.transfer != nullptr) {
      copy_bytes(const_cast<std::byte*>(posted.local.data()),
                 {posted.bounce->data, posted.local.size()});
    }
    iface_->outgoing().give(*posted.bounce);
    lacks_buffers_ = false;
  }
  if (posted.transfer != nullptr && --posted.transfer->in_flight == 0 && succeeded &&
      !posted.transfer->linked()) {
    end(*posted.transfer, TransferResult::moved);
  }
}

void RmaQp::end(Transfer& transfer, TransferResult result) noexcept {
  transfer.unlink();
  transfer.ending = result;
  ended_.push_back(transfer);
}

void RmaQp::on_completion(const ibv_wc& completion) {
  const std::uint64_t number = ib::send_number(completion);
  // Ignore the remaining CQEs of a QP that has been destroyed.
  if (number - oldest_ >= in_flight_.size()) {
    return;
  }
  const bool succeeded = completion.status == IBV_WC_SUCCESS;
  while (oldest_ < number + (succeeded ? 1 : 0)) {
    retire_oldest(true);
  }
  if (completion.status == IBV_WC_REM_ACCESS_ERR) {
    rebuild(in_flight_.front().key);
  } else if (completion.status == IBV_WC_RETRY_EXC_ERR && in_flight_.front().reads) {
    // The NAK for a read that is refused part-way may be lost, and on Soft-RoCE it always is.
    give_up_waiting(link_error_of(completion));
  } else if (!succeeded) {
    end_link(link_error_of(completion));
  }
  if (!is_idle()) {
    message_qp_->note_activity();
  }
}

void RmaQp::rebuild(std::optional<std::uint64_t> refused_key) noexcept {
  destroy_qp();
  while (!in_flight_.empty()) {
    if (const PostedWr& posted = in_flight_.front(); posted.transfer != nullptr) {
      end(*posted.transfer,
          posted.key == refused_key ? TransferResult::refused : TransferResult::failed);
    }
    retire_oldest(false);
  }
  queued_.for_each([&](Transfer& transfer) {
    if (transfer.remote.key == refused_key) {
      end(transfer, TransferResult::refused);
    }
  });
  state_ = State::failed;
  message_qp_->note_activity();
}

void RmaQp::destroy_qp() noexcept {
  if (qp_) {
    iface_->demux().remove(qp_->number());
    qp_.reset();
  }
}

std::size_t RmaQp::poll() {
  if (const auto number = message_qp_->take_control(MessageQp::ImmType::rebuilt);
      number && state_ == State::rebuilding) {
    address_.renew(*number);
    qp_->connect(address_.peer, address_.psn, iface_->retry_attrs());
    state_ = State::ready;
  } else if (state_ == State::failed) {
    iface_->demux().add(qp_.emplace(*iface_->pd(), init_attrs(*iface_)).number(), *this);
    message_qp_->send_control(MessageQp::ImmType::rebuild, qp_->number());
    state_ = State::rebuilding;
  }
  std::size_t count = 0;
  if (is_fence_due()) {
    awaited_fence_.reset();
    ++count;
  }
  while (Transfer* transfer = ended_.pop_front()) {
    ++count;
    transfer->on_end(transfer->ending);
  }
  flush();
  return count;
}

bool RmaQp::stop(Transfer& transfer) noexcept {
  const auto uses_buffer = [&](const PostedWr& posted) {
    return posted.transfer == &transfer && posted.mr != nullptr;
  };
  if (!any_in_flight(uses_buffer) || iface_->ibv()->is_inherited()) {
    cancel(transfer);
    return true;
  }
  // The transfer now ends with its last request.
  transfer.unlink();
  transfer.is_stopping = true;
  if (!stop_timer_->is_running()) {
    oldest_at_stop_ = oldest_;
    stop_timer_->start(silence_limit());
  }
  return false;
}

void RmaQp::on_stop_timer() {
  iface_->cq_poller().drain();
  if (!any_in_flight([](const PostedWr& posted) {
        return posted.transfer != nullptr && posted.transfer->is_stopping;
      })) {
    return;
  }
  if (std::exchange(oldest_at_stop_, oldest_) == oldest_) {
    give_up_waiting(silent_card());
  } else {
    stop_timer_->start(silence_limit());
  }
}

void RmaQp::cancel(Transfer& transfer) noexcept {
  transfer.unlink();
  std::optional<std::uint64_t> last_zero_copy;
  for (std::size_t index = 0; transfer.in_flight != 0; ++index) {
    if (PostedWr& posted = in_flight_[index]; posted.transfer == &transfer) {
      posted.transfer = nullptr;
      --transfer.in_flight;
      last_zero_copy = posted.mr != nullptr ? std::optional(oldest_ + index) : last_zero_copy;
    }
  }
  if (last_zero_copy && !iface_->ibv()->is_inherited()) {
    wait_for_completion(*last_zero_copy);
  }
}

std::chrono::nanoseconds RmaQp::silence_limit() noexcept {
  // If giving up would end the link, wait long enough for the card to retransmit a lost packet.
  return has_writes_in_flight()
             ? std::max<std::chrono::nanoseconds>(max_silence, iface_->retry_attrs().retry_timeout)
             : max_silence;
}

void RmaQp::wait_for_completion(std::uint64_t number) noexcept {
  const std::chrono::nanoseconds wait_limit = silence_limit();
  std::uint64_t seen = oldest_;
  Clock::time_point limit = Clock::now() + wait_limit;
  for (iface_->cq_poller().drain(); oldest_ <= number; iface_->cq_poller().drain()) {
    if (std::exchange(seen, oldest_) != oldest_) {
      limit = Clock::now() + wait_limit;
    } else if (message_qp_->read_socket()) {
      close();
    } else if (Clock::now() > limit) {
      give_up_waiting(silent_card());
    }
    std::this_thread::yield();
  }
}

bool RmaQp::has_writes_in_flight() noexcept {
  return any_in_flight([](const PostedWr& posted) {
    return posted.transfer != nullptr && !posted.transfer->is_stopping && !posted.reads;
  });
}

void RmaQp::give_up_waiting(const Error& cause) noexcept {
  has_writes_in_flight() ? end_link(cause) : rebuild(std::nullopt);
}

void RmaQp::end_link(const Error& cause) noexcept {
  close();
  message_qp_->fail(cause);
}

void RmaQp::close() noexcept {
  state_ = State::closed;
  destroy_qp();
  while (!in_flight_.empty()) {
    retire_oldest(false);
  }
}

}  // namespace verbline::detail::verbs
