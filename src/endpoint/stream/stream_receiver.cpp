#include "endpoint/stream/stream_receiver.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "endpoint/connection.hpp"

namespace verbline::detail {

StreamReceiver::Chunk::Owner StreamReceiver::Chunk::create(std::uint64_t offset, std::size_t size) {
  static_assert(sizeof(Chunk) + cache_line <= eager_overhead);
  Owner chunk(&new_with_payload<Chunk>(size));
  chunk->offset = offset;
  chunk->size = size;
  return chunk;
}

StreamReceiver::~StreamReceiver() {
  chunks_.for_each([](Chunk& chunk) { PayloadDeleter()(&chunk); });
}

void StreamReceiveRequest::start() {
  if (!connection) {
    fail(empty_handle("stream_recv", "endpoint"));
    return;
  }
  const WorkerGuard locked(connection->worker_lock());
  connection->stream_in().start(*this);
}

void StreamReceiveRequest::restore() {
  if (filled != 0) {
    const WorkerGuard locked(connection->worker_lock());
    connection->stream_in().take_back(*this);
  }
}

void StreamReceiver::start(StreamReceiveRequest& receive) {
  if (receive.buffer.empty() && !receive.is_exact) {
    connection_->requests().refuse(
        receive,
        Error(Errc::invalid_argument, "the buffer is empty, and zero bytes mean the stream's end"));
  } else if (!connection_->has_tables()) {
    connection_->requests().refuse(receive, connection_->cause());
  } else {
    waiting_.push_back(receive);
    serve();
    if (is_awaited() &&
        connection_->credits().rx(CreditKind::stream).pending_request() != nullptr) {
      // While a receive waits, the sender is guaranteed a little credit, however full the budget
      // is.
      connection_->want_to_send();
    }
  }
}

void StreamReceiver::withdraw(StreamReceiveRequest& receive) {
  receive.Hook<InQueue>::unlink();
  put_back(receive);
}

void StreamReceiver::take_back(StreamReceiveRequest& receive) {
  if (!connection_->has_tables() || is_discarded_) {
    return;
  }
  if (StreamReceiveRequest* next = oldest()) {
    put_back(*next);
  }
  put_back(receive);
  // Serve the waiting receives later, because other receives may be about to return the bytes that
  // follow these.
  if (is_awaited()) {
    connection_->want_to_work();
  }
}

void StreamReceiver::put_back(StreamReceiveRequest& receive) {
  if (receive.filled == 0) {
    return;
  }
  Chunk::Owner chunk = Chunk::create(receive.start_offset, receive.filled);
  copy_bytes(chunk->rest().data(), receive.buffer.first(std::exchange(receive.filled, 0)));
  // The chunk is no larger than the program's own buffer, so it is held even if the budget is full.
  connection_->credits().hold(CreditKind::stream, eager_cost(chunk->size));
  Chunk* later = chunks_.first();
  while (later != nullptr && later->offset + later->position < chunk->offset) {
    later = chunks_.after(*later);
  }
  later != nullptr ? List<Chunk>::insert_before(*later, *chunk.release())
                   : chunks_.push_back(*chunk.release());
}

bool StreamReceiver::on_data(const FrameHeader& header, Bytes payload) {
  Connection& connection = *connection_;
  const std::size_t cost = eager_cost(header.size);
  connection.credits().check(CreditKind::stream, cost);
  if (state_ != State::open || header.size == 0) {
    violation("it sent {} bytes of a stream that is empty or has ended", header.size);
  }
  if (waiting_.empty() && chunks_.empty() &&
      connection.recv_in_place().expects_receives(connection.loop().tick())) {
    return false;
  }
  connection.credits().rx(CreditKind::stream).spend_covered(cost);
  // The receive may end before the frame does, and then the remainder needs memory.
  connection.credits().rx(CreditKind::stream).reserve_in_progress(cost);
  connection.stats().counts().bytes_received += header.size;
  frame_left_ = header.size;
  connection.rx_state().begin(this, header.size, payload);
  return true;
}

void StreamReceiver::on_end(bool aborted) {
  connection_->stats().note_received();
  if (state_ == State::open) {
    state_ = aborted ? State::broken : State::ended;
  }
}

MutableBytes StreamReceiver::space() {
  if (StreamReceiveRequest* receive = oldest();
      receive != nullptr && filling_ == nullptr && chunks_.empty()) {
    const MutableBytes room = receive->buffer.subspan(receive->filled);
    return room.first(std::min(room.size(), frame_left_));
  }
  if (filling_ == nullptr) {
    filling_ = Chunk::create(offset_, frame_left_);
    connection_->credits().rx(CreditKind::stream).reserve_in_progress(0);
    connection_->credits().hold(CreditKind::stream, eager_cost(frame_left_));
  }
  return filling_->rest();
}

void StreamReceiver::placed(std::size_t count) {
  frame_left_ -= count;
  offset_ += count;
  if (filling_ != nullptr) {
    filling_->position += count;
    return;
  }
  StreamReceiveRequest& receive = *oldest();
  if (receive.filled == 0) {
    receive.start_offset = offset_ - count;
  }
  receive.filled += count;
  if (receive.filled == receive.buffer.size()) {
    connection_->recv_in_place().note_matched();
    serve();
  }
}

void StreamReceiver::frame_ended() {
  connection_->stats().note_received();
  connection_->credits().rx(CreditKind::stream).reserve_in_progress(0);
  connection_->credits().rx(CreditKind::stream).review();
  if (filling_ != nullptr) {
    filling_->position = 0;
    chunks_.push_back(*filling_.release());
    on_pause();
  }
}

void StreamReceiver::serve() {
  while (StreamReceiveRequest* receive = oldest()) {
    fill(*receive);
    if (receive->filled == receive->buffer.size() || (receive->filled != 0 && !receive->is_exact)) {
      connection_->requests().finish(*receive);
    } else if (state_ != State::open || connection_->has_ended()) {
      end_short_receive(*receive);
    } else {
      return;
    }
  }
}

void StreamReceiver::fill(StreamReceiveRequest& receive) {
  while (!chunks_.empty() && receive.filled != receive.buffer.size()) {
    Chunk& chunk = *chunks_.first();
    const std::size_t count = std::min(chunk.rest().size(), receive.buffer.size() - receive.filled);
    if (receive.filled == 0) {
      receive.start_offset = chunk.offset + chunk.position;
    }
    copy_bytes(&receive.buffer[receive.filled], chunk.rest().first(count));
    receive.filled += count;
    chunk.position += count;
    if (chunk.rest().empty()) {
      retire(Chunk::Owner(&chunk));
    }
  }
}

void StreamReceiver::end_short_receive(StreamReceiveRequest& receive) {
  if (state_ == State::ended && !receive.is_exact) {
    connection_->requests().finish(receive);
    return;
  }
  Error cause = connection_->cause();
  if (state_ == State::ended) {
    cause = make_error(Errc::closed, "the stream ends after {} of the {} bytes", receive.filled,
                       receive.buffer.size());
  } else if (state_ == State::broken) {
    cause = Error(Errc::aborted, "the sender cancelled a send part-way, which broke the stream");
  }
  withdraw(receive);
  connection_->requests().fail(receive, cause);
}

void StreamReceiver::retire(Chunk::Owner chunk) {
  connection_->credits().release(CreditKind::stream, eager_cost(chunk->size));
}

void StreamReceiver::on_connection_ended() {
  if (filling_ != nullptr) {
    retire(std::move(filling_));
  }
  serve();
}

void StreamReceiver::discard() {
  is_discarded_ = true;
  // If bytes are dropped, a later receive must not report a proper end of the stream.
  state_ = chunks_.empty() ? state_ : State::open;
  chunks_.for_each([&](Chunk& chunk) { retire(Chunk::Owner(&chunk)); });
}

}  // namespace verbline::detail
