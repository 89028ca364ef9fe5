#include "transport/tcp/frame_reader.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "transport/tcp/frame_writer.hpp"
#include "transport/tcp/send_burst.hpp"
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

ReadResult read_plain(int socket, MutableBytes first, MutableBytes second) noexcept {
  ssize_t got = 0;
  if (first.empty()) {
    got = ::recv(socket, second.data(), second.size(), MSG_DONTWAIT);
  } else {
    std::array<iovec, 2> ranges{local_range(first), local_range(second)};
    msghdr message{};
    message.msg_iov = ranges.data();
    message.msg_iovlen = ranges.size();
    got = ::recvmsg(socket, &message, MSG_DONTWAIT);
  }
  const int cause = got < 0 ? errno : 0;
  const auto size = static_cast<std::size_t>(std::max<ssize_t>(got, 0));
  return {.size = size,
          .is_drained = cause != EINTR && size < first.size() + second.size(),
          .has_ended = size == 0 && cause != EAGAIN && cause != EINTR,
          .error = cause};
}

}  // namespace

FrameReader::FrameReader(TlsSession* tls) : buffer_(Mapping::anonymous(buffer_size)) {
  if (tls != nullptr) {
    records_.emplace(*tls);
  }
}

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
  if (!pattern.matches(header) || (header.reserved & mark::filler) != 0 ||
      header.size > std::min(buffer.size(), end_ - begin_ - sizeof header)) {
    return {};
  }
  copy_bytes(buffer.data(), {buffer_.data() + begin_ + sizeof header, header.size});
  begin_ += sizeof header + header.size;
  is_in_burst_ = (header.reserved & mark::in_burst) != 0;
  return {.size = header.size, .word = header.word};
}

void FrameReader::trim() noexcept {
  if (std::exchange(has_trimmable_memory_, false) && begin_ == end_) {
    buffer_.discard();
  }
  if (records_) {
    records_->trim();
  }
}

std::size_t FrameReader::read(int socket, FrameSink& sink) {
  if (begin_ != 0) {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= begin_;
    begin_ = 0;
  }
  MutableBytes destination = payload_left_ != 0 ? sink.payload_space() : MutableBytes();
  // Only the kernel may write to memory that might fault, so decrypted bytes reach such memory
  // through the buffer.
  const bool is_direct = !records_ || destination.empty() || !sink.payload_space_may_fault();
  destination = destination.first(is_direct ? std::min(destination.size(), payload_left_) : 0);
  const bool stop_short =
      expect_large_ != 0 && destination.size() == payload_left_ && end_ < short_read;
  const MutableBytes spare(buffer_.data() + end_, stop_short ? short_read : buffer_size - end_);

  const ReadResult result = records_ ? records_->read(socket, destination, spare)
                                     : read_plain(socket, destination, spare);
  const std::size_t placed = std::min(result.size, destination.size());
  end_ += result.size - placed;
  has_read_ |= result.size != 0;
  has_trimmable_memory_ |= end_ > idle_slack;
  if (payload_left_ != 0) {
    payload_left_ -= placed;
    sink.on_placed(placed);
  }
  // After `EFAULT`, the bytes that could not be stored are still in the socket.
  const bool retries = result.error == EFAULT && sink.on_payload_fault();
  socket_drained_ = result.is_drained && !retries;
  ended_in_payload_ = result.size != 0 && result.size < destination.size();
  if (result.has_ended && !retries) {
    ended_ = true;
    error_ = result.error;
  }
  return result.size;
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
    is_in_burst_ = (header.reserved & mark::in_burst) != 0;
    if ((header.reserved & mark::filler) != 0) [[unlikely]] {
      if (header.size != 0) {
        throw oversized_frame(header.size, 0);
      }
      begin_ += sizeof header;
      continue;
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
