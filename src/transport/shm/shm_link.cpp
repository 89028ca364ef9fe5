#include "transport/shm/shm_link.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "net/unix_socket.hpp"
#include "transport/shm/doorbell.hpp"
#include "transport/shm/shm_paths.hpp"
#include "util/copy.hpp"
#include "util/errors.hpp"
#include "util/os/barrier.hpp"
#include "util/os/valgrind.hpp"

namespace verbline::detail::shm {
namespace {

constexpr std::size_t max_frames_per_poll = 256;
constexpr std::size_t max_bytes_per_poll = data_size;

/// After this many frames without parking, the sender may skip its memory fence, and this side
/// calls `heavy_barrier` instead when it next parks.
constexpr std::size_t frames_before_skipping_fences = 256;

/// This many frames in one direction, with none in the other, count as a stream.
constexpr std::ptrdiff_t stream_length = 16;
constexpr std::size_t slots_read_ahead = 8;
constexpr std::size_t slots_pretouched = 16;
/// Prefetch further ahead than `pretouch` stores, so that those stores do not stall on a processor
/// where the prefetch works.
constexpr std::size_t slots_prefetched = 3 * slots_pretouched;
constexpr int pauses_when_caught_up = 64;

/// In a stream, the writer and the reader prefetch the data ring for payloads up to these sizes,
/// and this far ahead. A prefetch slows longer payloads down, and also a fast `rep movsb` and
/// streaming stores, which would not have read those cache lines.
constexpr std::size_t max_prefetched = 4 * kib;
constexpr std::size_t data_ahead = 8 * kib;
constexpr std::size_t max_read_ahead = 512;
constexpr std::size_t data_read_ahead = 1 * kib;

/// How often `await_reply` looks at the ring, which takes about a microsecond.
constexpr int max_looks_for_reply = 768;

/// In a ping-pong, a payload of up to this size is fetched together with its slot, and not after
/// it, by both sides. They guess that each frame is as long as the last one in that direction.
constexpr std::size_t max_fetched_with_slot = 256;

constexpr std::uint16_t size_to_fetch(std::size_t size) noexcept {
  return size > inline_limit && size <= max_fetched_with_slot ? static_cast<std::uint16_t>(size)
                                                              : 0;
}

constexpr std::size_t max_files_waiting = 256;

/// The byte on the socket that carries a passed memfd.
constexpr std::byte file_mark{'F'};

constexpr FrameHeader frame_in(std::uint64_t latest) noexcept {
  return frame(latest % 256, latest >> 8U);
}

[[noreturn, gnu::noinline]] void throw_hung_up() { throw hung_up(); }

}  // namespace

ShmLink::ShmLink(Segment segment, const Fd& socket, bool direct)
    : Link(link_traits),
      segment_(std::make_shared<Segment>(std::move(segment))),
      writer_(*segment_),
      reader_(*segment_),
      peer_sleep_(&segment_->peer().sleep),
      own_latest_(&segment_->own().latest_frame),
      peer_latest_(&segment_->peer().latest_frame),
      barriers_(register_for_membarrier()) {
  const ucred peer = peer_credentials(socket);
  if (peer.pid == 0) {
    unavailable_reason_ = "the peer is in another pid namespace";
  } else if (is_under_memcheck()) {
    unavailable_reason_ = "Valgrind's memcheck would not see what the peer writes";
  } else if (process_ = Process::open(peer.pid); process_ == nullptr) {
    unavailable_reason_ = fmt::format("pidfd_open: {}", errno_text());
  } else if (!direct) {
    unavailable_reason_ = "the settings turn it off";
  } else if (peer.uid != ::geteuid()) {
    unavailable_reason_ = "the peer belongs to another user";
  } else if (!process_->is_observable()) {
    unavailable_reason_ = "/proc does not show the peer's threads";
  }

  Control& own = segment_->own();
  own.sleep.store(sleep_);
  own.capabilities.uses_barriers.store(barriers_ ? 1 : 0);
  if (unavailable_reason_.empty()) {
    own.capabilities.pid.store(static_cast<std::uint64_t>(::getpid()));
    own.capabilities.probe_address.store(address_of(&own.capabilities.pid));
    own.capabilities.direct.store(1);
  }
}

ShmLink::~ShmLink() {
  unwatch();
  // Closing is not enough while a child that ran no fork handlers also holds the socket.
  if (socket_) {
    ::shutdown(socket_.get(), SHUT_RDWR);
  }
}

std::string ShmLink::open(Fd socket) {
  socket_ = std::move(socket);
  const Capabilities& capabilities = segment_->peer().capabilities;
  barriers_ = barriers_ && capabilities.uses_barriers.load() != 0;
  if (unavailable_reason_.empty() && capabilities.direct.load() == 0) {
    unavailable_reason_ = "the peer does not take part";
  }
  std::string notes;
  if (unavailable_reason_.empty()) {
    keys_ = std::make_shared<ShmKeys>(segment_, process_, socket_.get(), barriers_);
    if (!keys_->can_copy()) {
      notes = fmt::format("; kernel copies are off (process_vm_readv: {})",
                          errno_text(keys_->copy_error()));
    }
  } else {
    notes = fmt::format("; direct access is off ({})", unavailable_reason_);
  }
  return barriers_ ? notes : notes + "; each message is fenced (one side lacks membarrier)";
}

BulkPaths ShmLink::make_bulk_paths() {
  if (keys_ == nullptr) {
    return {};
  }
  assist_server_.emplace(*loop_, *segment_, keys_);
  return shm::make_bulk_paths(
      keys_, assist_initiator_.emplace(*segment_, *keys_, socket_.get(), *assist_server_));
}

void ShmLink::attach(Loop& loop, FrameSink& sink) {
  loop_ = &loop;
  sink_ = &sink;
  watch(loop.events(), socket_.get(), EPOLLIN, WatchKind::link);
}

std::byte* ShmLink::reserve(std::size_t size) {
  if (!writer_.has_room(size)) [[unlikely]] {
    refused_size_ = size;
    return nullptr;
  }
  return writer_.space(size);
}

inline void ShmLink::publish(FrameHeader header) noexcept {
  writer_.commit(header);
  consecutive_frames_ = std::max<std::ptrdiff_t>(consecutive_frames_, 0) + 1;
  // Stores become visible in order, so a stream would otherwise wait for one cache line at a time.
  if (consecutive_frames_ >= stream_length) {
    writer_.prefetch(slots_prefetched);
    writer_.pretouch(slots_pretouched);
  }
  wake_peer(wake_for_frames);
}

[[gnu::always_inline]] inline void ShmLink::publish_any_size(FrameHeader header) noexcept {
  publish(header);
  expected_out_ = size_to_fetch(header.size);
  last_out_ = header.size;
  if (consecutive_frames_ >= stream_length && header.size > inline_limit &&
      header.size <= max_prefetched &&
      (header.size < min_long_copy || !(has_fast_string_copy() || stores_.streams()))) {
    writer_.prefetch_data(data_ahead, header.size);
  }
}

void ShmLink::commit(FrameHeader header) { publish_any_size(header); }

inline bool ShmLink::is_long_in_stream(std::size_t size) const noexcept {
  return size >= min_long_copy && consecutive_frames_ >= stream_length;
}

// This is separate from `put`, so that `put` makes no call and saves no register.
[[gnu::noinline]] bool ShmLink::put_any_size(FrameHeader header, Bytes payload) noexcept {
  if (is_long_in_stream(payload.size())) {
    const std::array parts{payload};
    return gather(header, parts);
  }
  std::byte* space = reserve(header.size);
  if (space == nullptr) [[unlikely]] {
    return false;
  }
  copy_short_inline(space, payload);
  publish_any_size(header);
  return true;
}

bool ShmLink::gather(FrameHeader header, std::span<const Bytes> parts) {
  if (!is_long_in_stream(header.size)) {
    return Link::gather(header, parts);
  }
  std::byte* space = reserve(header.size);
  if (space == nullptr) {
    return false;
  }
  stores_.run(header.size, [&](bool streams) {
    (streams ? copy_joined_streaming : copy_joined)(space, parts);
    return true;
  });
  publish_any_size(header);
  return true;
}

bool ShmLink::put(FrameHeader header, Bytes payload) {
  if (!is_tiny(payload.size()) || !writer_.has_slot()) [[unlikely]] {
    return put_any_size(header, payload);
  }
  copy_tiny(writer_.space(payload.size()), payload);
  publish(header);
  return true;
}

bool ShmLink::put_latest(FrameHeader header) noexcept {
  own_latest_->store((header.word << 8U) | header.type, std::memory_order_release);
  puts_latest_ = true;
  // The peer is waiting for this frame, so it will not get ahead.
  caught_up_ = false;
  consecutive_frames_ = 0;

  wake_peer(wake_for_frames);
  return true;
}

std::optional<FrameHeader> ShmLink::latest() const noexcept {
  const std::uint64_t word = peer_latest_->load(std::memory_order_acquire);
  return word != 0 ? std::optional(frame_in(word)) : std::nullopt;
}

inline void ShmLink::wake_peer(std::uint64_t reason) noexcept {
  light_barrier();
  if (peer_sleep_->load(std::memory_order_relaxed) != 0) [[unlikely]] {
    ring_doorbell(reason);
  }
}

[[gnu::noinline]] void ShmLink::ring_doorbell(std::uint64_t reason) noexcept {
  send_doorbell_if_asleep(segment_->peer().sleep, socket_.get(), reason);
}

std::size_t ShmLink::poll() {
  if ((sleep_ & wake_for_frames) != 0) [[unlikely]] {
    set_sleep(peer_must_fence);
  }
  FrameHeader header;
  if (caught_up_) [[unlikely]] {
    // A reader that is right behind the writer takes each cache line away before the writer has
    // filled it, so let the writer get ahead.
    caught_up_ = false;
    for (int pause = 0; pause < pauses_when_caught_up; ++pause) {
      relax();
    }
  }
  if (consecutive_frames_ == 1) {
    if (!has_backed_off_ && loop_->waits_for_one_poller(brings_replies_)) {
      has_backed_off_ = true;
      begin_wait_for_reply();
    }
    reader_.prefetch_data(0, expected_in_);
  }
  if (reader_.peek(header)) {
    return deliver(header);
  }
  if ((--polls_until_latest_ == 0 || hung_up_) && poll_latest() != 0) [[unlikely]] {
    return 1;
  }
  if (hung_up_) [[unlikely]] {
    throw_hung_up();
  }
  return assist_server_ && assist_server_->has_work() && assist_server_->poll() ? 1 : 0;
}

inline void ShmLink::begin_wait_for_reply() noexcept {
  // The peer needs about as long to read the payload as this takes.
  if (last_out_ > max_fetched_with_slot) [[unlikely]] {
    writer_.pretouch_data(std::exchange(last_out_, 0));
  }
  backoff_.pause();
}

inline void ShmLink::prepare_to_answer(std::size_t size) noexcept {
  writer_.prefetch(0);
  writer_.prefetch_data(0, expected_out_);
  expected_in_ = size_to_fetch(size);
  if (size > inline_limit) {
    reader_.prefetch_data(0, std::min(size, max_fetched_with_slot));
  }
}

bool ShmLink::await_reply() noexcept {
  if (consecutive_frames_ != 1 || has_backed_off_ || !loop_->waits_for_one_poller(false) ||
      !backoff_.expects_quick_reply()) {
    return false;
  }
  begin_wait_for_reply();
  FrameHeader header;
  for (int looks = 0; looks < max_looks_for_reply; ++looks) {
    reader_.prefetch_data(0, expected_in_);
    if (reader_.peek(header)) {
      prepare_to_answer(header.size);
      backoff_.note_quick_reply();
      if (sleep_ != 0) [[unlikely]] {
        note_frames(1);
      }
      return true;
    }
  }
  has_backed_off_ = true;
  backoff_.note_slow_reply();
  return false;
}

[[gnu::noinline]] std::size_t ShmLink::poll_latest() {
  polls_until_latest_ = polls_per_latest_;
  const std::uint64_t latest = peer_latest_->load(std::memory_order_acquire);
  if (latest == latest_delivered_) {
    return 0;
  }
  // It must not overtake a frame that has arrived since the ring was found empty.
  if (FrameHeader header; !reader_.peek(header) && sink_->on_frame(frame_in(latest), {})) {
    latest_delivered_ = latest;
  } else {
    polls_until_latest_ = 1;
  }
  if (sleep_ != 0) [[unlikely]] {
    note_frames(1);
  }
  return 1;
}

[[gnu::noinline]] std::size_t ShmLink::deliver(FrameHeader header) {
  if (puts_latest_) {
    prefetch_for_write(own_latest_);
  }
  backoff_.note_frame();
  has_backed_off_ = false;
  // In a ping-pong, this side is likely to send next, and a second incoming frame is unlikely.
  const bool is_reply = consecutive_frames_ == 1;
  if (is_reply) {
    prepare_to_answer(header.size);
  }
  std::size_t frames = 0;
  std::size_t bytes = 0;
  bool paused = false;
  bool more = true;
  while (more && frames < (is_reply ? 1 : max_frames_per_poll) && bytes < max_bytes_per_poll) {
    if (header.size > max_frame) [[unlikely]] {
      throw oversized_frame(header.size, max_frame);
    }
    if (frames != 0) {
      reader_.prefetch(slots_read_ahead / 2);
    }
    paused = !sink_->on_frame(header, reader_.payload(header.size));
    if (paused) {
      break;
    }
    reader_.advance(header.size);
    ++frames;
    if (header.size > inline_limit) {
      bytes += header.size;
      release_room();
    }
    more = !is_reply && reader_.peek(header);
  }
  release_room();
  consecutive_frames_ =
      std::min<std::ptrdiff_t>(consecutive_frames_, 0) - static_cast<std::ptrdiff_t>(frames);
  caught_up_ = !more && consecutive_frames_ <= -stream_length;
  if (sleep_ != 0) [[unlikely]] {
    note_frames(frames);
  }
  return frames + (paused ? 1 : 0);
}

Taken ShmLink::take(const FramePattern& pattern, MutableBytes buffer) noexcept {
  FrameHeader header;
  if (!reader_.peek(header)) {
    caught_up_ = consecutive_frames_ <= -stream_length;
    return {};
  }
  if (!pattern.matches(header) || header.size > buffer.size()) {
    return {};
  }
  const Taken taken{.size = header.size, .word = header.word};
  if (!is_tiny(taken.size) || reader_.is_release_due()) [[unlikely]] {
    return take_and_release(taken, buffer.data());
  }
  copy_tiny(buffer.data(), consume_frame(taken.size));
  return taken;
}

// This is separate from `take`, so that `take` makes no call and saves no register.
[[gnu::noinline]] Taken ShmLink::take_and_release(Taken frame, std::byte* to) noexcept {
  if (frame.size > max_frame) {
    return {};
  }
  copy_short_inline(to, consume_frame(frame.size));
  if (frame.size > inline_limit && frame.size <= max_read_ahead && consecutive_frames_ < -1) {
    reader_.prefetch_data(data_read_ahead, frame.size);
  }
  release_room();
  return frame;
}

inline Bytes ShmLink::consume_frame(std::size_t size) noexcept {
  const Bytes payload = reader_.payload(size);
  if (consecutive_frames_ < 0) {
    reader_.prefetch(slots_read_ahead);
  }
  reader_.advance(size);
  consecutive_frames_ = std::min<std::ptrdiff_t>(consecutive_frames_, 0) - 1;
  return payload;
}

void ShmLink::scan(const std::function<void(const FrameHeader&, Bytes)>& visit) const {
  RingReader ahead = reader_;
  FrameHeader header;
  for (std::size_t seen = 0; seen < slot_count && ahead.peek(header); ++seen) {
    if (header.size <= whole_frame_limit) {
      visit(header, ahead.payload(header.size));
    }
    ahead.advance(header.size);
  }
}

inline void ShmLink::release_room() noexcept {
  if (reader_.release()) {
    wake_peer(wake_for_room);
  }
}

void ShmLink::note_frames(std::size_t count) noexcept {
  frames_since_parked_ += count;
  if (barriers_ && frames_since_parked_ >= frames_before_skipping_fences) {
    set_sleep(0);
  }
}

void ShmLink::set_sleep(std::uint64_t bits) noexcept {
  sleep_ = bits;
  segment_->own().sleep.store(bits, std::memory_order_relaxed);
}

bool ShmLink::prepare_to_park(bool wants_room) {
  const bool peer_fences = sleep_ != 0;
  frames_since_parked_ = 0;
  polls_until_latest_ = 1;
  reader_.publish_position();
  set_sleep(peer_must_fence | wake_for_frames | (wants_room ? wake_for_room : 0));
  full_barrier();
  return !peer_fences;
}

bool ShmLink::try_park(bool wants_room) {
  FrameHeader header;
  return !hung_up_ && !reader_.peek(header) && peer_latest_->load() == latest_delivered_ &&
         !(wants_room && writer_.has_room(refused_size_));
}

bool ShmLink::on_event(std::uint32_t /*events*/) {
  read_socket();
  return sink_->on_activity();
}

bool ShmLink::read_socket() {
  std::array<std::byte, 256> marks{};
  Fd file;
  const ssize_t got = receive_with_memfd(socket_, marks, file);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
    return false;
  }
  // The kernel ends a read after the byte that carries a passed fd.
  const bool has_file = got > 0 && marks[static_cast<std::size_t>(got) - 1] == file_mark;
  if (got <= 0 || (has_file && (keys_ == nullptr || files_.size() == max_files_waiting))) {
    hung_up_ = true;
    unwatch();
    return false;
  }
  if (has_file) {
    files_.push_back(std::move(file));
  }
  return true;
}

bool ShmLink::send_file(const Fd& file) { return send_with_file(socket_, {&file_mark, 1}, file); }

Fd ShmLink::take_file() {
  // A peer without direct access passes no fds, and could keep this loop reading doorbells for
  // ever.
  while (keys_ != nullptr && files_.empty() && read_socket()) {
  }
  return files_.empty() ? Fd() : files_.pop_front();
}

}  // namespace verbline::detail::shm
