#include "transport/tcp/frame_reader.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "transport/tcp/frame_writer.hpp"
#include "util/copy.hpp"
#include "util/errors.hpp"
#include "util/iovec.hpp"

namespace verbline::detail::tcp {
namespace {

constexpr std::size_t buffer_size = 64 * kib;
constexpr std::size_t short_read = 512;
constexpr std::size_t large_frame = 24 * kib;
constexpr unsigned small_frames_before_long_reads = 8;
constexpr int max_reads_per_poll = 8;

}  // namespace

FrameReader::FrameReader() : buffer_(Mapping::anonymous(buffer_size)) {}

std::size_t FrameReader::poll(int socket, FrameSink& sink) {
  std::size_t work = paused_ ? parse(sink) : 0;
  if (work != 0) {
    return work;
  }
  // Read again only in the middle of a payload, so that a task whose message is complete runs at
  // once.
  for (int reads = 0; reads < max_reads_per_poll && read(socket, sink) != 0; ++reads) {
    work += 1 + parse(sink);
    if (socket_drained_ || payload_left_ == 0) {
      break;
    }
  }
  return work;
}

Taken FrameReader::take(const FramePattern& pattern, MutableBytes buffer) noexcept {
  FrameHeader header;
  if (!paused_ || end_ - begin_ < sizeof header) {
    return {};
  }
  std::memcpy(&header, buffer_.data() + begin_, sizeof header);
  if (!pattern.matches(header) ||
      header.size > std::min(buffer.size(), end_ - begin_ - sizeof header)) {
    return {};
  }
  copy_bytes(buffer.data(), {buffer_.data() + begin_ + sizeof header, header.size});
  begin_ += sizeof header + header.size;
  return {.size = header.size, .word = header.word};
}

void FrameReader::trim() noexcept {
  if (std::exchange(has_trimmable_memory_, false) && begin_ == end_) {
    buffer_.discard();
  }
}

std::size_t FrameReader::read(int socket, FrameSink& sink) {
  if (begin_ != 0) {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= begin_;
    begin_ = 0;
  }
  MutableBytes destination = payload_left_ != 0 ? sink.payload_space() : MutableBytes();
  destination = destination.first(std::min(destination.size(), payload_left_));
  const bool stop_short =
      expect_large_ != 0 && destination.size() == payload_left_ && end_ < short_read;
  const MutableBytes spare(buffer_.data() + end_, stop_short ? short_read : buffer_size - end_);

  ssize_t got = 0;
  if (destination.empty()) {
    got = ::recv(socket, spare.data(), spare.size(), MSG_DONTWAIT);
  } else {
    std::array<iovec, 2> ranges{local_range(destination), local_range(spare)};
    msghdr message{};
    message.msg_iov = ranges.data();
    message.msg_iovlen = ranges.size();
    got = ::recvmsg(socket, &message, MSG_DONTWAIT);
  }
  const int cause = got < 0 ? errno : 0;
  const auto size = static_cast<std::size_t>(std::max<ssize_t>(got, 0));
  const std::size_t placed = std::min(size, destination.size());
  end_ += size - placed;
  has_trimmable_memory_ |= end_ > idle_slack;
  if (payload_left_ != 0) {
    payload_left_ -= placed;
    sink.on_placed(placed);
  }
  // After `EFAULT`, the bytes that could not be stored are still in the socket.
  const bool retries = cause == EINTR || (cause == EFAULT && sink.on_payload_fault());
  socket_drained_ = !retries && size < destination.size() + spare.size();
  ended_in_payload_ = size != 0 && size < destination.size();
  if (size == 0 && cause != EAGAIN && !retries) {
    ended_ = true;
    error_ = cause;
  }
  return size;
}

std::size_t FrameReader::parse(FrameSink& sink) {
  paused_ = false;
  if (const std::size_t more = std::min(payload_left_, end_ - begin_); more != 0) {
    sink.on_payload({buffer_.data() + begin_, more});
    payload_left_ -= more;
    begin_ += more;
  }
  std::size_t frames = 0;
  while (end_ - begin_ >= sizeof(FrameHeader)) {
    FrameHeader header;
    std::memcpy(&header, buffer_.data() + begin_, sizeof header);
    if (header.size > max_frame) {
      throw oversized_frame(header.size, max_frame);
    }
    const std::size_t available = std::min<std::size_t>(header.size, end_ - begin_ - sizeof header);
    if (available < header.size && header.size <= whole_frame_limit) {
      expect_large_ = 0;
      break;
    }
    ++frames;
    if (!sink.on_frame(header, {buffer_.data() + begin_ + sizeof header, available})) {
      paused_ = true;
      break;
    }
    begin_ += sizeof header + available;
    payload_left_ = header.size - available;
    if (header.size >= large_frame) {
      expect_large_ = small_frames_before_long_reads;
    } else if (expect_large_ != 0) {
      --expect_large_;
    }
  }
  return frames;
}

}  // namespace verbline::detail::tcp
