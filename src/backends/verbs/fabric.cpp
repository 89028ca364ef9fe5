#include "backends/verbs/fabric.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "backends/verbs/line.hpp"
#include "base/errors.hpp"

namespace verbline::detail::verbs {
namespace {

using namespace std::chrono_literals;

/// Beyond this the links share their receives, and a sender that finds none tries again.
constexpr std::uint32_t most_receives = 1024;
constexpr std::size_t repost_batch = 16;
constexpr std::size_t outgoing_step = 32;

/// How long a sender that finds no receive waits. Soft-RoCE's driver sends its whole window again
/// each time, from a soft interrupt. If a few senders do so without rest, a thread that posts on
/// that core never leaves the kernel. So there it is the longest delay that verbs has.
constexpr std::chrono::microseconds card_rnr_delay = 640us;
constexpr std::chrono::microseconds soft_roce_rnr_delay = 655ms;

/// How long a worker that stops waits for its last frames to be acknowledged.
constexpr auto longest_farewell = 1s;

}  // namespace

Fabric::Fabric(const LinkSettings& settings)
    : adapter_(std::make_shared<const Adapter>(settings.port, settings.counters)),
      keep_alive_(settings.keep_alive),
      domain_(adapter_->make_domain()),
      region_keys_(*adapter_, domain_, settings.regions),
      most_incoming_(std::min(most_receives, settings.port.max_shared_requests)),
      shared_queue_(
          adapter_->make_shared_queue(domain_, static_cast<std::uint32_t>(most_incoming_), 1)) {
  outgoing_.grow(outgoing_step);
  incoming_.grow(std::min(most_incoming_, credit_window + (2 * repost_batch)));
  post_receives();
}

Fabric::~Fabric() = default;

Persistence Fabric::persistence() const noexcept {
  // The card rounds up by a factor below two, and a probe goes out each quarter of the time. Long
  // tries would make one lost packet costly.
  return {.retry_timeout = std::min<std::chrono::milliseconds>(keep_alive_ / 4, 4s),
          .rnr_retries = 7,
          .rnr_delay = adapter_->port().is_soft_roce ? soft_roce_rnr_delay : card_rnr_delay};
}

void Fabric::add_link(Loop& loop) {
  if (!dispatcher_.is_attached()) {
    dispatcher_.attach(loop);
    reaper_.emplace(loop, *this);
    pump_.enlarge(most_incoming_);
  }
  ++links_;
  const std::size_t wanted =
      std::min(most_incoming_, (links_ * credit_window) + (2 * repost_batch));
  try {
    if (wanted > incoming_.size()) {
      incoming_.grow(wanted - incoming_.size());
      post_receives();
    }
  } catch (const Error& error) {
    loop.log().write(LogLevel::info, "the links share {} receives: {}", incoming_.size(),
                     error.what());
  }
  pump_.wake();
}

void Fabric::retire(std::unique_ptr<Line> line) noexcept {
  --links_;
  if (!origin_.forked()) {
    retired_.emplace_back(std::move(line))->hang_up();
  }
}

void Fabric::note_spent() noexcept { reaper_->start({}); }

void Fabric::reap() {
  // Destroying a queue pair may drop its completions, and the receives with them.
  pump_.drain();
  std::erase_if(retired_, [](const std::unique_ptr<Line>& line) { return line->is_spent(); });
}

void Fabric::close() noexcept {
  const auto is_parting = [](const std::unique_ptr<Line>& line) { return line->is_parting(); };
  for (const Clock::time_point limit = Clock::now() + longest_farewell;
       std::ranges::any_of(retired_, is_parting) && Clock::now() < limit && !origin_.forked();
       std::this_thread::yield()) {
    pump_.drain();
    for (const std::unique_ptr<Line>& line : retired_) {
      line->read_socket();
    }
  }
  retired_.clear();
  reaper_.reset();
  region_keys_.clear();
  Loop::retire(pump_);
  dispatcher_.detach();
}

bool Fabric::has_segments(std::size_t count) noexcept {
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

void Fabric::recycle(Segment& segment) noexcept {
  incoming_.give(segment);
  if (incoming_.free_count() >= std::min(repost_batch, incoming_.size() / 2)) {
    post_receives();
  }
}

void Fabric::post_receives() noexcept {
  while (incoming_.free_count() != 0 && !origin_.forked()) {
    ReceiveList list;
    while (incoming_.free_count() != 0 && list.has_room()) {
      const Segment& segment = incoming_.take();
      const LocalBuffer buffer = segment.buffer(segment_size);
      list.add(receive_id(&segment), {&buffer, 1});
    }
    const Posted posted = post(*adapter_, shared_queue_.get(), list);
    for (const ibv_recv_wr& refused : list.requests().subspan(posted.count)) {
      incoming_.give(entry_of<Segment>(refused.wr_id));
    }
    if (posted.error != 0) {
      return;
    }
  }
}

void Fabric::on_completion(const ibv_wc& completion) {
  if (is_receive(completion)) {
    recycle(entry_of<Segment>(completion.wr_id));
  }
}

void Fabric::note_unregistered(const Error& cause) noexcept {
  dispatcher_.loop().log().write(
      std::exchange(has_warned_, true) ? LogLevel::debug : LogLevel::warning,
      "transfers are slower than they could be: {}", cause.what());
}

}  // namespace verbline::detail::verbs
