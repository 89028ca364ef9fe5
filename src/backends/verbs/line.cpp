#include "backends/verbs/line.hpp"

#include <endian.h>
#include <sys/socket.h>

#include <cstring>
#include <utility>

#include "base/errors.hpp"

namespace verbline::detail::verbs {
namespace {

constexpr unsigned word_shift = 24;
constexpr std::uint64_t signal_interval = 16;

/// A poll delivers at most this many segments.
constexpr std::size_t most_a_poll = 32;

std::size_t place_of(Line::Word word) noexcept { return word == Line::Word::rebuild ? 0 : 1; }

}  // namespace

Error loss_of(const ibv_wc& failure) {
  return make_error(Errc::peer_lost, "{} ({})",
                    failure.status == IBV_WC_RETRY_EXC_ERR ? "its card has stopped answering"
                                                           : "the connection failed",
                    ibv_wc_status_str(failure.status));
}

RcPair::Shape Line::shape(Fabric& fabric) {
  // Probes need the right to write, though they name no memory.
  return {.domain = fabric.domain().get(),
          .send_completions = fabric.pump().queue(),
          .receive_completions = fabric.pump().queue(),
          .shared_receives = fabric.shared_queue(),
          .sends = depth,
          .max_inline = fabric.adapter()->port().max_inline,
          .remote_access = IBV_ACCESS_REMOTE_WRITE};
}

Line::Line(Fabric& fabric, RcPair pair, Fd socket)
    : fabric_(&fabric),
      pair_(std::move(pair)),
      socket_(std::move(socket)),
      packer_(fabric),
      unpacker_(fabric) {}

Line::~Line() {
  close_socket();
  if (timer_) {
    fabric_->dispatcher().remove(pair_->number());
    fabric_->pump().shrink(depth);
  }
  pair_.reset();
  while (!lent_.empty()) {
    fabric_->outgoing().give(*lent_.pop_front().segment);
  }
}

void Line::attach(Loop& loop, FrameSink& sink, std::function<void()> on_tick) {
  sink_ = &sink;
  on_tick_ = std::move(on_tick);
  retry_.emplace(loop, *this);
  timer_.emplace(loop, *this).start(fabric_->keep_alive() / 4);
  fabric_->pump().enlarge(depth);
  fabric_->dispatcher().add(pair_->number(), *this);
  watch(loop.events(), socket_.get(), EPOLLIN | EPOLLRDHUP, For::link);
  // If the peer has gone, reading will tell.
  const std::byte ready{1};
  ::send(socket_.get(), &ready, sizeof ready, MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool Line::can_post_frames() const noexcept {
  return !packer_.empty() && credit_ != 0 && places() > spare_places && socket_bytes_ != 0 &&
         !failure_;
}

bool Line::has_words_due() const noexcept {
  return (owed_ >= credit_window / 2 || to_say_[0] || to_say_[1]) && places() >= spare_places &&
         !failure_;
}

ibv_send_wr& Line::add(SendList& list, Word word, std::uint32_t number,
                       std::span<const LocalBuffer> payload) {
  ibv_send_wr& request = list.add(send_id(++posted_), payload);
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.imm_data = htobe32((static_cast<std::uint32_t>(word) << word_shift) | number);
  if (posted_ - signalled_ >= signal_interval || fabric_->is_short_of_segments()) {
    request.send_flags = IBV_SEND_SIGNALED;
    signalled_ = posted_;
  }
  return request;
}

bool Line::flush() {
  if (socket_bytes_ == 0) [[unlikely]] {
    read_socket();
  }
  if (!can_post_frames() && !has_words_due()) {
    return packer_.empty();
  }
  const auto give_back = [&] {
    held_ -= owed_;
    return std::exchange(owed_, 0);
  };
  SendList list;
  for (const Word word : {Word::rebuild, Word::rebuilt}) {
    if (auto& number = to_say_[place_of(word)]; number && places() >= spare_places) {
      add(list, word, *std::exchange(number, std::nullopt), {});
    }
  }
  while (can_post_frames() && list.has_room()) {
    Segment& segment = packer_.take();
    const LocalBuffer payload = segment.buffer(segment.size);
    ibv_send_wr& request = add(list, Word::frames, give_back(), {&payload, 1});
    --credit_;
    ++segments_sent_;
    if (segment.size <= fabric_->adapter()->port().max_inline) {
      // Nothing takes it before the list has been posted.
      request.send_flags |= IBV_SEND_INLINE;
      fabric_->outgoing().give(segment);
    } else {
      lent_.push_back({.segment = &segment, .number = posted_});
    }
  }
  if (owed_ >= credit_window / 2 && places() >= spare_places && list.has_room()) {
    add(list, Word::credit, give_back(), {});
  }
  if (const int error = pair_->post(list).error; error != 0) [[unlikely]] {
    fail(make_error(Errc::peer_lost, "the device refused a send: {}", errno_text(error)));
    return false;
  }
  return packer_.empty();
}

void Line::probe() noexcept {
  if (places() != 0 && !failure_ && pair_->post_empty_write(send_id(posted_ + 1))) {
    signalled_ = ++posted_;
  }
}

std::size_t Line::poll() {
  fabric_->pump().wake();
  std::size_t work = 0;
  for (bool more = true; more && work < most_a_poll && !unpacker_.empty(); ++work) {
    more = unpacker_.deliver_oldest(*sink_);
    owed_ += more ? 1 : 0;
  }
  if (work == 0 && (failure_ || peer_hung_up_)) [[unlikely]] {
    check_end();
  }
  if (has_words_due()) {
    flush();
  }
  return work;
}

void Line::check_end() {
  // What the peer sent before it went may still be in the card's queue.
  fabric_->pump().drain();
  if (!unpacker_.empty()) {
    return;
  }
  if (failure_ && (!peer_hung_up_ || failure_->code() == Errc::protocol_error)) {
    throw Error(*failure_);
  }
  if (failure_ || !awaits_segments()) {
    throw hung_up();
  }
}

bool Line::awaits_segments() const noexcept {
  std::uint64_t sent = 0;
  std::memcpy(&sent, &from_socket_[1], sizeof sent);
  return socket_bytes_ == from_socket_.size() && segments_received_ < sent;
}

bool Line::is_idle(bool wants_room) const noexcept {
  return unpacker_.empty() && !failure_ && (!peer_hung_up_ || awaits_segments()) &&
         !can_post_frames() && !has_words_due() && !heard_[0] && !heard_[1] &&
         (!wants_room || !packer_.empty());
}

void Line::say(Word word, std::uint32_t number) noexcept {
  to_say_[place_of(word)] = number;
  note_activity();
}

std::optional<std::uint32_t> Line::hear(Word word) noexcept {
  return std::exchange(heard_[place_of(word)], std::nullopt);
}

void Line::note_activity() noexcept {
  if (sink_ != nullptr) {
    sink_->on_activity();
  } else {
    go_on_ending();
  }
}

void Line::retry_soon() noexcept { retry_->start(std::chrono::milliseconds(1)); }

void Line::fail(Error cause) noexcept {
  if (!failure_) {
    failure_ = std::move(cause);
  }
  note_activity();
}

void Line::on_completion(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    if (is_receive(completion)) {
      fabric_->recycle(entry_of<Segment>(completion.wr_id));
    }
    fail(loss_of(completion));
  } else if (is_receive(completion)) {
    on_received(completion);
  } else {
    completed_ = send_number(completion);
    while (!lent_.empty() && lent_.front().number <= completed_) {
      fabric_->outgoing().give(*lent_.pop_front().segment);
    }
    // A probe's answer is no reason to poll.
    if (sink_ == nullptr || can_post_frames() || has_words_due()) {
      note_activity();
    }
  }
}

void Line::on_received(const ibv_wc& completion) {
  auto& segment = entry_of<Segment>(completion.wr_id);
  const std::uint32_t immediate = be32toh(completion.imm_data);
  const auto word = static_cast<Word>(immediate >> word_shift);
  const std::uint32_t number = immediate & mask_of_24_bits;
  const bool gives_credit = word == Word::frames || word == Word::credit;
  const char* fault = nullptr;
  if (completion.opcode != IBV_WC_RECV || (completion.wc_flags & IBV_WC_WITH_IMM) == 0 ||
      word > Word::rebuilt || (word == Word::frames) != (completion.byte_len != 0)) {
    fault = "it sent a segment of no known kind";
  } else if (gives_credit && number > credit_window - credit_) {
    fault = "it gave back credit that it never had";
  } else if (word == Word::frames && held_ == credit_window) {
    fault = "it sent more segments than it has credit for";
  }
  const bool is_wanted = fault == nullptr && phase_ == Phase::open &&
                         !(failure_ && failure_->code() == Errc::protocol_error);
  if (is_wanted && word == Word::frames) {
    ++held_;
    ++segments_received_;
    segment.size = completion.byte_len;
    unpacker_.add(segment);
  } else {
    fabric_->recycle(segment);
  }
  if (fault != nullptr) {
    fail(Error(Errc::protocol_error, fault));
  } else if (gives_credit) {
    credit_ += number;
  } else {
    heard_[place_of(word)] = number;
  }
  note_activity();
}

void Line::on_async_event(ibv_event_type event) {
  if (event == IBV_EVENT_QP_LAST_WQE_REACHED && phase_ == Phase::releasing) {
    on_timer();
  } else {
    fail(make_error(Errc::peer_lost, "the device reports: {}", ibv_event_type_str(event)));
  }
}

bool Line::on_event(std::uint32_t /*events*/) {
  read_socket();
  return true;
}

bool Line::read_socket() noexcept {
  while (socket_ && !peer_hung_up_ && !pair_->is_inherited()) {
    const MutableBytes room = MutableBytes(from_socket_).subspan(socket_bytes_);
    const ssize_t got = ::recv(socket_.get(), room.data(), room.size(), MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
      break;
    }
    socket_bytes_ += static_cast<std::size_t>(std::max<ssize_t>(got, 0));
    peer_hung_up_ = got <= 0 || socket_bytes_ == from_socket_.size();
    if (peer_hung_up_) {
      unwatch();
    }
    note_activity();
  }
  return peer_hung_up_;
}

}  // namespace verbline::detail::verbs
