#include "transport/verbs/verbs_iface.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "transport/verbs/message_qp.hpp"
#include "util/errors.hpp"

namespace verbline::detail::verbs {
namespace {

using namespace std::chrono_literals;

/// Beyond this the links share their receives, and a sender that finds none tries again.
constexpr std::uint32_t max_receives = 1024;
constexpr std::size_t repost_batch = 16;
constexpr std::size_t outgoing_step = 32;

/// How long a sender that finds no receive waits. Soft-RoCE's driver sends its whole window again
/// each time, from a soft interrupt. If a few senders do so without rest, a thread that posts on
/// that core never leaves the kernel. So there it is the longest delay that verbs has.
constexpr std::chrono::microseconds encoded_rnr_delay = 640us;
constexpr std::chrono::microseconds soft_roce_rnr_delay = 655ms;

/// How long a worker that stops waits for its last frames to be acknowledged.
constexpr auto max_farewell = 1s;

}  // namespace

VerbsIface::VerbsIface(const LinkSettings& settings)
    : ibv_(std::make_shared<const IbvContext>(settings.port, settings.counters)),
      keep_alive_(settings.keep_alive),
      domain_(ibv_->make_domain()),
      region_keys_(*ibv_, domain_, settings.regions),
      max_incoming_(std::min(max_receives, settings.port.max_shared_requests)),
      shared_queue_(
          ibv_->make_shared_queue(domain_, static_cast<std::uint32_t>(max_incoming_), 1)) {
  outgoing_.grow(outgoing_step);
  incoming_.grow(std::min(max_incoming_, credit_window + (2 * repost_batch)));
  post_receives();
}

VerbsIface::~VerbsIface() = default;

RetryAttrs VerbsIface::retry_attrs() const noexcept {
  // The card rounds up by a factor below two, and a probe goes out each quarter of the time. Long
  // tries would make one lost packet costly.
  return {.retry_timeout = std::min<std::chrono::milliseconds>(keep_alive_ / 4, 4s),
          .rnr_retries = 7,
          .rnr_delay = ibv_->port().is_soft_roce ? soft_roce_rnr_delay : encoded_rnr_delay};
}

void VerbsIface::add_link(Loop& loop) {
  if (!demux_.is_attached()) {
    demux_.attach(loop);
    reaper_.emplace(loop, *this);
    cq_poller_.enlarge(max_incoming_);
  }
  ++links_;
  const std::size_t wanted = std::min(max_incoming_, (links_ * credit_window) + (2 * repost_batch));
  try {
    if (wanted > incoming_.size()) {
      incoming_.grow(wanted - incoming_.size());
      post_receives();
    }
  } catch (const Error& error) {
    loop.log().write(LogLevel::info, "the links share {} receives: {}", incoming_.size(),
                     error.what());
  }
  cq_poller_.wake();
}

void VerbsIface::retire(std::unique_ptr<MessageQp> message_qp) noexcept {
  --links_;
  if (!generation_.forked()) {
    retired_.emplace_back(std::move(message_qp))->hang_up();
  }
}

void VerbsIface::note_spent() noexcept { reaper_->start({}); }

void VerbsIface::reap() {
  // Destroying a queue pair may drop its completions, and the receives with them.
  cq_poller_.drain();
  std::erase_if(retired_, [](const std::unique_ptr<MessageQp>& message_qp) {
    return message_qp->is_spent();
  });
}

void VerbsIface::close() noexcept {
  const auto is_parting = [](const std::unique_ptr<MessageQp>& message_qp) {
    return message_qp->is_parting();
  };
  for (const Clock::time_point limit = Clock::now() + max_farewell;
       std::ranges::any_of(retired_, is_parting) && Clock::now() < limit && !generation_.forked();
       std::this_thread::yield()) {
    cq_poller_.drain();
    for (const std::unique_ptr<MessageQp>& message_qp : retired_) {
      message_qp->read_socket();
    }
  }
  retired_.clear();
  reaper_.reset();
  region_keys_.clear();
  Loop::retire(cq_poller_);
  demux_.detach();
}

bool VerbsIface::has_segments(std::size_t count) noexcept {
  if (outgoing_.free_count() < count && (!short_of_segments_ || Clock::now() >= next_growth_)) {
    try {
      outgoing_.grow(outgoing_step);
      short_of_segments_ = false;
    } catch (const Error& error) {
      short_of_segments_ = true;
      next_growth_ = Clock::now() + 1s;
      note_unregistered(error);
    }
  }
  return outgoing_.free_count() >= count;
}

void VerbsIface::recycle(BounceBuffer& segment) noexcept {
  incoming_.give(segment);
  if (incoming_.free_count() >= std::min(repost_batch, incoming_.size() / 2)) {
    post_receives();
  }
}

void VerbsIface::post_receives() noexcept {
  while (incoming_.free_count() != 0 && !generation_.forked()) {
    ReceiveList list;
    while (incoming_.free_count() != 0 && list.has_room()) {
      const BounceBuffer& segment = incoming_.take();
      const LocalBuffer buffer = segment.buffer(segment_size);
      list.add(receive_id(&segment), {&buffer, 1});
    }
    const Posted posted = post(*ibv_, shared_queue_.get(), list);
    for (const ibv_recv_wr& refused : list.requests().subspan(posted.count)) {
      incoming_.give(entry_of<BounceBuffer>(refused.wr_id));
    }
    if (posted.error != 0) {
      return;
    }
  }
}

void VerbsIface::on_completion(const ibv_wc& completion) {
  if (is_receive(completion)) {
    recycle(entry_of<BounceBuffer>(completion.wr_id));
  }
}

void VerbsIface::note_unregistered(const Error& cause) noexcept {
  demux_.loop().log().write(std::exchange(has_warned_, true) ? LogLevel::debug : LogLevel::warning,
                            "transfers are slower than they could be: {}", cause.what());
}

}  // namespace verbline::detail::verbs
