#include "transport/tcp/tcp_link.hpp"

#include <sys/socket.h>

#include <utility>

#include "net/tcp_socket.hpp"
#include "util/errors.hpp"

namespace verbline::detail::tcp {
namespace {

constexpr std::chrono::milliseconds filler_delay(1);

LinkTraits traits_with(const TlsSession* tls) noexcept {
  LinkTraits traits = link_traits;
  traits.is_encrypted = tls != nullptr;
  return traits;
}

}  // namespace

TcpLink::TcpLink(Fd socket, std::unique_ptr<TlsSession> tls, std::chrono::milliseconds keep_alive)
    : Link(traits_with(tls.get())),
      socket_(std::move(socket)),
      tls_(std::move(tls)),
      burst_(socket_, min_round_trip(socket_)),
      keep_alive_(keep_alive) {}

TcpLink::~TcpLink() {
  unwatch();
  if (socket_) {
    burst_.end();
    // Closing with unread input sends a reset, which discards the data that has not been sent yet.
    // And closing alone is not enough while a child that ran no fork handlers also holds the
    // socket.
    discard_input(socket_);
    ::shutdown(socket_.get(), SHUT_RDWR);
  }
}

void TcpLink::attach(Loop& loop, FrameSink& sink) {
  sink_ = &sink;
  watch(loop.events(), socket_.get(), EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, WatchKind::link);
  host_check_.emplace(loop, *this);
  filler_timer_.emplace(loop, *this);
}

bool TcpLink::flush() {
  if (writer_.is_empty()) {
    return true;
  }
  if (host_check_) {
    host_check_->start(keep_alive_ / 8);
  }
  writable_ = false;
  burst_.before_write(Clock::now());
  // A burst that this side answers may be waiting for the answer.
  pacer_ = {};
  const bool is_drained = writer_.flush(socket_.get());
  // The mark counts only once it has been written.
  burst_.after_write(is_drained ? last_marks_ : 0, Clock::now());
  return is_drained;
}

std::size_t TcpLink::poll() {
  const bool is_read_due = burst_.on_poll() && (!reader_.is_in_burst() || pacer_.is_read_due());
  if (!is_read_due && reader_.is_drained()) {
    return 0;
  }
  const std::size_t work = reader_.poll(socket_.get(), *sink_);
  if (work != 0) {
    if (reader_.is_in_burst() && reader_.has_short_frames()) {
      pacer_.note_read();
    }
    return work;
  }
  acknowledge_burst();
  if (host_silent_) [[unlikely]] {
    throw make_error(Errc::peer_lost, "its host has stopped answering");
  }
  if (reader_.has_ended() || writer_.error() != 0) [[unlikely]] {
    const int cause = reader_.error() != 0 ? reader_.error() : writer_.error();
    if (cause == 0 || cause == EPIPE || cause == ECONNRESET) {
      throw hung_up();
    }
    if (cause == EBADMSG && tls_ != nullptr) {
      throw make_error(Errc::protocol_error,
                       "a TLS record was altered, cut or replayed on its way ({})",
                       tls_->failure());
    }
    throw make_error(Errc::peer_lost, "the connection failed: {}", errno_text(cause));
  }
  return 0;
}

void TcpLink::acknowledge_burst() {
  if (reader_.take_ack_request()) {
    acknowledge_now(socket_);
    filler_timer_->stop();
    filler_timer_->start(filler_delay);
  }
}

void TcpLink::send_filler() {
  // Frames that are waiting carry the acknowledgement themselves. If the socket takes only part of
  // the filler, the rest goes with the next frame.
  if (reader_.is_in_burst() && writer_.is_empty() && writer_.reserve() != nullptr) {
    burst_.end();
    writer_.commit({.reserved = mark::filler});
    flush();
  }
}

bool TcpLink::prepare_to_park(bool /*wants_room*/) {
  burst_.end();
  acknowledge_burst();
  return false;
}

bool TcpLink::try_park(bool wants_room) {
  // Events are edge-triggered, so everything that an event has reported must be handled first.
  return reader_.is_drained() && !hung_up_ && !host_silent_ && !reader_.has_ended() &&
         writer_.error() == 0 && (!wants_room || (writer_.is_blocked() && !writable_));
}

bool TcpLink::on_event(std::uint32_t events) {
  if ((events & EPOLLIN) != 0) {
    reader_.note_readable();
  }
  writable_ |= (events & EPOLLOUT) != 0;
  hung_up_ |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
  return sink_->on_activity();
}

void TcpLink::check_host() {
  if (is_silent(socket_, keep_alive_ * 3 / 4)) {
    host_silent_ = true;
    sink_->on_activity();
  } else if (host_check_ && !is_acknowledged(socket_)) {
    host_check_->start(keep_alive_ / 8);
  }
}

}  // namespace verbline::detail::tcp
