#include <sys/socket.h>

#include "transport/verbs/message_qp.hpp"
#include "util/errors.hpp"

// A line's timer, and what becomes of it after its link.

namespace verbline::detail::verbs {

void MessageQp::hang_up() noexcept {
  sink_ = nullptr;
  phase_ = Phase::parting;
  packer_.clear();
  unpacker_.clear();
  ::send(socket_.get(), &segments_sent_, sizeof segments_sent_, MSG_NOSIGNAL | MSG_DONTWAIT);
  if (signalled_ != posted_ && !peer_hung_up_) {
    probe();
  }
  timer_->stop();
  timer_->start(iface_->keep_alive() / 2);
  iface_->cq_poller().wake();
  go_on_ending();
}

void MessageQp::close_socket() noexcept {
  unwatch();
  // Closing alone is not enough while a forked child holds the socket too.
  if (socket_ && !pair_->is_inherited()) {
    ::shutdown(socket_.get(), SHUT_RDWR);
  }
  socket_ = Fd();
}

void MessageQp::go_on_ending() noexcept {
  if (phase_ == Phase::parting && (completed_ == posted_ || peer_hung_up_ || failure_)) {
    on_timer();
  }
}

void MessageQp::on_timer() {
  timer_->stop();
  switch (phase_) {
    case Phase::open:
      if (peer_hung_up_ && std::exchange(has_waited_for_last_, true)) {
        fail(make_error(Errc::peer_lost, "its last frames never came"));
      }
      // An idle line would keep the segments of its last, unsignalled sends.
      if (!lent_.empty() && completed_ >= signalled_) {
        probe();
      }
      on_tick_();
      timer_->start(iface_->keep_alive() / 4);
      break;
    case Phase::parting:
      phase_ = Phase::releasing;
      pair_->set_error();
      close_socket();
      timer_->start(max_release);
      break;
    default:
      phase_ = Phase::spent;
      iface_->note_spent();
  }
}

}  // namespace verbline::detail::verbs
