#include "qp/send_queue.hpp"

#include "util/errors.hpp"

namespace verbline::detail {

void SendQueue::take_slots(std::size_t count) {
  if (count > capacity_ - taken_) {
    throw make_error(Errc::queue_full,
                     "the send queue has {} of {} places taken, and {} requests came; a place is "
                     "free once its completion, or a later one, has been polled",
                     taken_, capacity_, count);
  }
  taken_ += static_cast<std::uint32_t>(count);
}

}  // namespace verbline::detail
