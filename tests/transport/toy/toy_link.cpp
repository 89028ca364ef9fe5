#include "transport/toy/toy_link.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "transport/toy/provider.hpp"

namespace verbline::detail::toy {
namespace {

constexpr std::size_t max_frame = 32 * kib;
constexpr std::size_t max_unsent = 8;
constexpr std::size_t max_frames_per_poll = 64;

}  // namespace

ToyLink::ToyLink(Fd socket)
    : Link({.transport = id,
            .max_frame = max_frame,
            .max_reserve = max_frame,
            .eager_limit = max_frame,
            .buffered = true,
            .poll_cost = 64}),
      socket_(std::move(socket)) {
  // Some tests send 300 messages to a peer that is not polling. The default buffer holds fewer.
  const int bytes = 256 * kib;
  if (::setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes) != 0) {
    throw system_error("setsockopt");
  }
}

void ToyLink::attach(Loop& loop, FrameSink& sink) {
  sink_ = &sink;
  watch(loop.events(), socket_.get(), EPOLLIN | EPOLLOUT | EPOLLET, WatchKind::link);
}

std::byte* ToyLink::reserve(std::size_t size) {
  if (unsent_.size() == max_unsent) {
    return nullptr;
  }
  reserved_.resize(sizeof(FrameHeader) + size);
  return reserved_.data() + sizeof(FrameHeader);
}

void ToyLink::commit(FrameHeader header) {
  std::memcpy(reserved_.data(), &header, sizeof header);
  unsent_.push_back(std::exchange(reserved_, {}));
}

bool ToyLink::flush() {
  while (!unsent_.empty() &&
         ::send(socket_.get(), unsent_.front().data(), unsent_.front().size(), MSG_NOSIGNAL) > 0) {
    unsent_.pop_front();
  }
  return unsent_.empty();
}

bool ToyLink::receive() {
  // A peer that closes with unread input causes one ECONNRESET, after which its packets still come.
  for (int attempt = 0; attempt < 2; ++attempt) {
    const ssize_t size = ::recv(socket_.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC);
    if (size > 0) {
      received_.resize(static_cast<std::size_t>(size));
      if (::recv(socket_.get(), received_.data(), received_.size(), 0) == size) {
        return true;
      }
      received_.clear();
    } else if (size == 0 || errno != ECONNRESET) {
      peer_has_gone_ = size == 0;
      break;
    }
  }
  return false;
}

std::size_t ToyLink::poll() {
  std::size_t count = 0;
  while (count < max_frames_per_poll && (!received_.empty() || receive())) {
    ++count;
    FrameHeader header;
    std::memcpy(&header, received_.data(), std::min(sizeof header, received_.size()));
    if (header.size > max_frame || received_.size() != sizeof header + header.size) {
      throw oversized_frame(header.size, max_frame);
    }
    if (!sink_->on_frame(header, Bytes(received_).subspan(sizeof header))) {
      break;
    }
    received_.clear();
  }
  if (count == 0 && peer_has_gone_) {
    throw hung_up();
  }
  return count;
}

bool ToyLink::try_park(bool wants_room) {
  const auto events = static_cast<short>(POLLIN | (wants_room ? POLLOUT : 0));
  pollfd ready{.fd = socket_.get(), .events = events, .revents = 0};
  return received_.empty() && ::poll(&ready, 1, 0) == 0;
}

}  // namespace verbline::detail::toy
