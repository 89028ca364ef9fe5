#include "transport/tcp/tcp_link.hpp"

#include <sys/socket.h>

#include <utility>

#include "net/tcp_socket.hpp"
#include "util/errors.hpp"

namespace verbline::detail::tcp {
namespace {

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
      keep_alive_(keep_alive) {}

TcpLink::~TcpLink() {
  unwatch();
  if (socket_) {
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
}

bool TcpLink::flush() {
  if (writer_.is_empty()) {
    return true;
  }
  if (host_check_) {
    host_check_->start(keep_alive_ / 8);
  }
  writable_ = false;
  return writer_.flush(socket_.get());
}

std::size_t TcpLink::poll() {
  const std::size_t work = reader_.poll(socket_.get(), *sink_);
  if (work != 0) {
    return work;
  }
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
