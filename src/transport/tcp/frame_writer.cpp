#include "transport/tcp/frame_writer.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "transport/tcp/send_burst.hpp"
#include "util/copy.hpp"
#include "util/cpu.hpp"
#include "util/iovec.hpp"

namespace verbline::detail::tcp {
namespace {

/// A frame's header, and two filler frames before it.
constexpr std::size_t max_headers = 3 * sizeof(FrameHeader);
constexpr std::size_t staging_size = small_batch + max_headers + max_frame;
constexpr std::size_t unwritten_size = large_batch + max_headers + max_frame;

/// Below this size, copying a part is cheaper than adding an `iovec` for it.
constexpr std::size_t min_borrowed = 2 * kib;

/// Leaves enough `iovec`s for one more frame, even if its borrowed and copied parts alternate.
constexpr std::size_t max_ranges = UIO_MAXIOV - (2 * (max_frame / min_borrowed)) - 2;

/// Ciphertext is written in pieces of about this size. They stay in the processor's cache, and the
/// peer decrypts one piece while this side encrypts the next.
constexpr std::size_t ciphertext_piece = 16 * tls_record_size;

/// Ciphertext never has to be copied, so an encrypted batch is always long. The difference is room
/// for the records' headers and tags.
constexpr std::size_t encrypted_batch = large_batch - (64 * kib);

constexpr int send_flags = MSG_NOSIGNAL | MSG_DONTWAIT;

}  // namespace

FrameWriter::FrameWriter(TlsSession* tls)
    : memory_(Mapping::anonymous(staging_size + unwritten_size)),
      tls_(tls),
      limit_(tls != nullptr ? encrypted_batch : small_batch) {}

bool FrameWriter::has_room() const noexcept {
  return !blocked_ && size_ < limit_ && staged_ < small_batch && batch_.size() <= max_ranges;
}

std::byte* FrameWriter::reserve() noexcept {
  return has_room() ? memory_.data() + staged_ + sizeof(FrameHeader) : nullptr;
}

void FrameWriter::commit(FrameHeader header) {
  copy_bytes(memory_.data() + staged_, bytes_of(header));
  append_staged(sizeof header + header.size);
}

std::size_t FrameWriter::borrowed_size(std::size_t size) const noexcept {
  // Borrowed bytes get records of their own, and a record costs more than copying its bytes.
  if (tls_ != nullptr) {
    return size - (size % tls_record_size);
  }
  return size < min_borrowed ? 0 : size;
}

void FrameWriter::avoid_slow_offset(FrameHeader header, std::span<const Bytes> parts) {
  // When its earlier writes have been read, the kernel copies a batch to the start of a page.
  const std::size_t offset = size_ + sizeof header + header.size - parts.back().size();
  if (is_string_copy_slow(offset, address_of(parts.back().data()))) {
    const FrameHeader filler{.reserved =
                                 static_cast<std::uint16_t>(header.reserved | mark::filler)};
    stage(bytes_of(filler));
    stage(bytes_of(filler));
  }
}

bool FrameWriter::gather(FrameHeader header, std::span<const Bytes> parts) {
  if (!has_room()) {
    return false;
  }
  if (tls_ == nullptr && header.size >= min_borrowed) {
    avoid_slow_offset(header, parts);
  }
  stage(bytes_of(header));
  for (const Bytes part : parts) {
    const Bytes borrowed = part.last(borrowed_size(part.size()));
    if (borrowed.size() != part.size()) {
      stage(part.first(part.size() - borrowed.size()));
    }
    if (!borrowed.empty()) {
      batch_.push_back(local_range(borrowed));
      size_ += borrowed.size();
    }
  }
  return true;
}

void FrameWriter::stage(Bytes bytes) {
  copy_bytes(memory_.data() + staged_, bytes);
  append_staged(bytes.size());
}

void FrameWriter::append_staged(std::size_t size) {
  std::byte* start = memory_.data() + staged_;
  if (!batch_.empty() &&
      static_cast<std::byte*>(batch_.back().iov_base) + batch_.back().iov_len == start) {
    batch_.back().iov_len += size;
  } else {
    batch_.push_back({.iov_base = start, .iov_len = size});
  }
  staged_ += size;
  size_ += size;
}

bool FrameWriter::flush(int socket) noexcept {
  if (size_ == 0 || error_ != 0) {
    return size_ == 0;
  }
  if (tls_ != nullptr && !blocked_ && !encrypt_batch(socket)) [[unlikely]] {
    error_ = ENOMEM;
    return false;
  }
  msghdr message{};
  message.msg_iov = batch_.data();
  message.msg_iovlen = batch_.size();
  ssize_t written = 0;
  do {
    written = batch_.size() == 1 ? ::send(socket, batch_[0].iov_base, size_, send_flags)
                                 : ::sendmsg(socket, &message, send_flags);
  } while (written < 0 && errno == EINTR);
  has_trimmable_memory_ |= staged_ > idle_slack || written != static_cast<ssize_t>(size_);
  staged_ = 0;
  if (written < 0 && errno != EAGAIN) {
    error_ = errno;
    blocked_ = true;
    batch_.clear();
  } else if (written == static_cast<ssize_t>(size_)) {
    if (!blocked_ && size_ >= limit_) {
      limit_ = std::min(2 * limit_, large_batch);
    }
    blocked_ = false;
    size_ = 0;
    batch_.clear();
  } else {
    keep_unwritten(static_cast<std::size_t>(std::max<ssize_t>(written, 0)));
  }
  return size_ == 0;
}

bool FrameWriter::encrypt_batch(int socket) noexcept {
  // A blocked batch is not encrypted again, and does not raise the limit.
  blocked_ = true;
  has_trimmable_memory_ |= size_ > idle_slack;
  const MutableBytes buffer(memory_.data() + staging_size, unwritten_size);
  MutableBytes room = buffer;
  std::byte* unwritten = buffer.data();
  bool socket_has_room = true;
  for (const iovec& range : batch_) {
    for (Bytes rest(static_cast<const std::byte*>(range.iov_base), range.iov_len); !rest.empty();) {
      if (const std::ptrdiff_t size = room.data() - unwritten;
          socket_has_room && std::cmp_greater_equal(size, ciphertext_piece)) {
        // The last write of the flush reports any error.
        const ssize_t written =
            ::send(socket, unwritten, static_cast<std::size_t>(size), send_flags | MSG_MORE);
        socket_has_room = written == size;
        if (socket_has_room) {
          room = buffer;
        } else {
          unwritten += std::max<ssize_t>(written, 0);
        }
      }
      const Bytes piece = rest.first(std::min(rest.size(), ciphertext_piece));
      if (!tls_->write(piece, room)) {
        return false;
      }
      rest = rest.subspan(piece.size());
    }
  }
  size_ = static_cast<std::size_t>(room.data() - unwritten);
  batch_.erase(batch_.begin() + 1, batch_.end());
  batch_[0] = {.iov_base = unwritten, .iov_len = size_};
  return true;
}

void FrameWriter::trim() noexcept {
  if (std::exchange(has_trimmable_memory_, false) && is_empty()) {
    memory_.discard();
    batch_.shrink_to_fit();
  }
}

void FrameWriter::keep_unwritten(std::size_t written) noexcept {
  size_ -= written;
  limit_ = tls_ != nullptr ? limit_ : small_batch;
  if (blocked_) {
    batch_[0] = {.iov_base = static_cast<std::byte*>(batch_[0].iov_base) + written,
                 .iov_len = size_};
    return;
  }
  std::byte* const kept = memory_.data() + staging_size;
  std::byte* end = kept;
  for (const iovec& range : batch_) {
    const std::size_t skip = std::min(written, range.iov_len);
    written -= skip;
    copy_bytes(end, {static_cast<const std::byte*>(range.iov_base) + skip, range.iov_len - skip});
    end += range.iov_len - skip;
  }
  batch_.erase(batch_.begin() + 1, batch_.end());
  batch_[0] = {.iov_base = kept, .iov_len = size_};
  blocked_ = true;
}

}  // namespace verbline::detail::tcp
