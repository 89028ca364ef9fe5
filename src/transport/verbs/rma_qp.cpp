#include "transport/verbs/rma_qp.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "util/copy.hpp"
#include "util/errors.hpp"

namespace verbline::detail::verbs {
namespace {

// These bound the memory that is pinned for a transfer, and the time that withdrawing one takes.
constexpr std::size_t max_rdma_size = 1 * mib;
constexpr std::size_t max_bytes_in_flight = 4 * mib;

/// How long a withdrawal waits for the next completion, before it takes the way for broken.
constexpr std::chrono::milliseconds max_silence(500);

}  // namespace

IbvQp::QpInitAttrs RmaQp::init_attrs(VerbsIface& iface) {
  // The right to write is for the probe of the handshake, which names no memory.
  return {.domain = iface.domain().get(),
          .send_completions = iface.cq_poller().queue(),
          .receive_completions = iface.cq_poller().queue(),
          .sends = depth,
          .max_inline = iface.ibv()->port().max_inline,
          .remote_access = IBV_ACCESS_REMOTE_WRITE};
}

RmaQp::RmaQp(VerbsIface& iface, MessageQp& message_qp, IbvQp pair, const QpAddress& address)
    : iface_(&iface), message_qp_(&message_qp), pair_(std::move(pair)), address_(address) {}

RmaQp::~RmaQp() {
  if (attached_) {
    close();
    iface_->cq_poller().trim(depth);
  }
}

void RmaQp::attach() {
  attached_ = true;
  iface_->cq_poller().enlarge(depth);
  iface_->demux().add(pair_->number(), *this);
}

bool RmaQp::can_issue() const noexcept {
  return state_ == State::ready && !queued_.empty() && flight_.size() < depth &&
         bytes_in_flight_ < max_bytes_in_flight &&
         (reads_in_flight_ == 0 || queued_.first()->direction == Direction::from_peer);
}

void RmaQp::flush() {
  if (!can_issue()) {
    return;
  }
  SendList list;
  lacks_buffers_ = false;
  std::size_t signalled_at = bytes_in_flight_;
  while (can_issue() && list.has_room() && issue(*queued_.first(), list)) {
    // Room comes back while the rest is still on its way.
    if (bytes_in_flight_ - signalled_at >= max_rdma_size || list.size() == depth / 2) {
      list.requests().back().send_flags |= IBV_SEND_SIGNALED;
      signalled_at = bytes_in_flight_;
    }
  }
  if (list.size() == 0) {
    return;
  }
  list.requests().back().send_flags |= IBV_SEND_SIGNALED;
  if (const int error = pair_->post(list).error; error != 0) [[unlikely]] {
    close();
    message_qp_->fail(
        make_error(Errc::peer_lost, "the device refused a transfer: {}", errno_text(error)));
  }
}

void RmaQp::probe() {
  if (state_ == State::ready && flight_.empty() && pair_->post_empty_write(send_id(oldest_))) {
    flight_.push_back({});
  }
}

/// Nothing if the bytes are better copied, or have to be.
std::optional<std::uint32_t> RmaQp::local_key(Transfer& job, Slot& slot) {
  try {
    if (const auto key = iface_->region_keys().find(slot.local, slot.reads)) {
      return key;
    }
  } catch (const Error& error) {
    iface_->note_unregistered(error);
  }
  if (slot.local.size() <= segment_size || job.is_unregistrable) {
    return std::nullopt;
  }
  try {
    slot.registration = iface_->ibv()->register_memory(
        iface_->domain(), slot.local, slot.reads ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0U);
    return slot.registration->lkey;
  } catch (const Error& error) {
    iface_->note_unregistered(error);
    job.is_unregistrable = true;
    return std::nullopt;
  }
}

bool RmaQp::issue(Transfer& job, SendList& list) {
  const Port& port = iface_->ibv()->port();
  const Piece piece = job.peek(std::min<std::size_t>(max_rdma_size, port.max_message));
  Slot slot;
  slot.job = &job;
  slot.key = job.remote.key;
  slot.local = piece.data;
  slot.reads = job.direction == Direction::from_peer;
  const bool is_inline = !slot.reads && piece.data.size() <= port.max_inline;
  LocalBuffer buffer = LocalBuffer::unregistered(piece.data);
  if (const auto key = is_inline ? std::nullopt : local_key(job, slot)) {
    buffer.key = *key;
    slot.borrows = true;
  } else if (!is_inline) {
    if (!iface_->has_segments(1)) {
      lacks_buffers_ = true;
      message_qp_->retry_soon();
      return false;
    }
    slot.local = piece.data.first(std::min(piece.data.size(), segment_size));
    slot.bounce = &iface_->outgoing().take();
    buffer = slot.bounce->buffer(slot.local.size());
    if (!slot.reads) {
      copy_bytes(slot.bounce->data, slot.local);
    }
    Counters::add(iface_->ibv()->counters().copied_bytes, slot.local.size());
  }

  if (slot.reads && reads_in_flight_ == 0 && list.size() != 0) {
    // So that a read which stalls leaves no doubt about the writes before it.
    list.requests().back().send_flags |= IBV_SEND_SIGNALED;
  }
  ibv_send_wr& request = list.add(send_id(oldest_ + flight_.size()), {&buffer, 1});
  request.opcode = slot.reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
  request.wr.rdma = {.remote_addr = job.remote.address + piece.offset,
                     .rkey = static_cast<std::uint32_t>(job.remote.key)};
  request.send_flags = is_inline ? unsigned{IBV_SEND_INLINE} : 0U;

  ++job.in_flight;
  job.advance(slot.local.size());
  bytes_in_flight_ += slot.local.size();
  reads_in_flight_ += slot.reads ? 1 : 0;
  flight_.push_back(std::move(slot));
  if (job.peek(1).data.empty()) {
    job.unlink();
  }
  return true;
}

void RmaQp::retire_oldest(bool moved) noexcept {
  const Slot slot = flight_.pop_front();
  ++oldest_;
  bytes_in_flight_ -= slot.local.size();
  reads_in_flight_ -= slot.reads ? 1 : 0;
  if (slot.bounce != nullptr) {
    if (moved && slot.reads && slot.job != nullptr) {
      copy_bytes(const_cast<std::byte*>(slot.local.data()), {slot.bounce->data, slot.local.size()});
    }
    iface_->outgoing().give(*slot.bounce);
    lacks_buffers_ = false;
  }
  if (slot.job != nullptr && --slot.job->in_flight == 0 && moved && !slot.job->linked()) {
    end(*slot.job, TransferResult::moved);
  }
}

void RmaQp::end(Transfer& job, TransferResult how) noexcept {
  job.unlink();
  job.ending = how;
  ended_.push_back(job);
}

void RmaQp::on_completion(const ibv_wc& completion) {
  const std::uint64_t number = send_number(completion);
  // The rest of a pair that has been stopped is of no interest.
  if (number - oldest_ >= flight_.size()) {
    return;
  }
  const bool moved = completion.status == IBV_WC_SUCCESS;
  while (oldest_ < number + (moved ? 1 : 0)) {
    retire_oldest(true);
  }
  if (completion.status == IBV_WC_REM_ACCESS_ERR) {
    rebuild(flight_.front().key);
  } else if (completion.status == IBV_WC_RETRY_EXC_ERR && flight_.front().reads) {
    // The refusal of a read that had begun may go unheard, and on Soft-RoCE it always does.
    give_up_waiting(loss_of(completion));
  } else if (!moved) {
    close();
    message_qp_->fail(loss_of(completion));
  }
  if (!is_idle()) {
    message_qp_->note_activity();
  }
}

void RmaQp::rebuild(std::optional<std::uint64_t> refused_key) noexcept {
  drop_pair();
  while (!flight_.empty()) {
    if (const Slot& slot = flight_.front(); slot.job != nullptr) {
      end(*slot.job, slot.key == refused_key ? TransferResult::refused : TransferResult::failed);
    }
    retire_oldest(false);
  }
  queued_.for_each([&](Transfer& job) {
    if (job.remote.key == refused_key) {
      end(job, TransferResult::refused);
    }
  });
  state_ = State::failed;
  message_qp_->note_activity();
}

void RmaQp::drop_pair() noexcept {
  if (pair_) {
    iface_->demux().remove(pair_->number());
    pair_.reset();
  }
}

std::size_t RmaQp::poll() {
  if (const auto number = message_qp_->take_control(MessageQp::ImmType::rebuilt);
      number && state_ == State::rebuilding) {
    address_.renew(*number);
    pair_->connect(address_.peer, address_.psn, iface_->retry_attrs());
    state_ = State::ready;
  } else if (state_ == State::failed) {
    iface_->demux().add(pair_.emplace(*iface_->ibv(), init_attrs(*iface_)).number(), *this);
    message_qp_->send_control(MessageQp::ImmType::rebuild, pair_->number());
    state_ = State::rebuilding;
  }
  std::size_t count = 0;
  while (Transfer* job = ended_.pop_front()) {
    ++count;
    job->on_end(job->ending);
  }
  flush();
  return count;
}

void RmaQp::withdraw(Transfer& job) noexcept {
  job.unlink();
  std::optional<std::uint64_t> last_borrowed;
  for (std::size_t index = 0; job.in_flight != 0; ++index) {
    if (Slot& slot = flight_[index]; slot.job == &job) {
      slot.job = nullptr;
      --job.in_flight;
      last_borrowed = slot.borrows ? std::optional(oldest_ + index) : last_borrowed;
    }
  }
  if (last_borrowed && !generation_.forked()) {
    await_return(*last_borrowed);
  }
}

void RmaQp::await_return(std::uint64_t number) noexcept {
  // Where giving up would end the link, the card gets the time to send a lost packet again.
  const std::chrono::nanoseconds wait_limit =
      has_writes_out()
          ? std::max<std::chrono::nanoseconds>(max_silence, iface_->retry_attrs().retry_timeout)
          : max_silence;
  std::uint64_t seen = oldest_;
  Clock::time_point limit = Clock::now() + wait_limit;
  for (iface_->cq_poller().drain(); oldest_ <= number; iface_->cq_poller().drain()) {
    if (std::exchange(seen, oldest_) != oldest_) {
      limit = Clock::now() + wait_limit;
    } else if (message_qp_->read_socket()) {
      close();
    } else if (Clock::now() > limit) {
      give_up_waiting(
          Error(Errc::peer_lost, "its card did not answer while a transfer was cancelled"));
    }
    std::this_thread::yield();
  }
}

bool RmaQp::has_writes_out() noexcept {
  for (std::size_t index = 0; index < flight_.size(); ++index) {
    if (flight_[index].job != nullptr && !flight_[index].reads) {
      return true;
    }
  }
  return false;
}

void RmaQp::give_up_waiting(const Error& cause) noexcept {
  if (has_writes_out()) {
    close();
    message_qp_->fail(cause);
  } else {
    rebuild(std::nullopt);
  }
}

void RmaQp::close() noexcept {
  state_ = State::closed;
  drop_pair();
  while (!flight_.empty()) {
    retire_oldest(false);
  }
}

}  // namespace verbline::detail::verbs
