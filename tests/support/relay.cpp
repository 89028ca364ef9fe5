#include "support/relay.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "support/system.hpp"

namespace verbline::test {
namespace {

constexpr std::size_t record_header = 5;
constexpr int patience_after_damage_ms = 40;

void append(Buffer& to, Bytes more) { to.insert(to.end(), more.begin(), more.end()); }

/// Returns false if the connection is to be cut after `output`.
bool append_damaged(Buffer& output, Bytes record, std::size_t at, const Relay::Damage& damage) {
  using enum Relay::Damage::Kind;
  const std::size_t end = std::min(record.size(), at + damage.size);
  const std::size_t start = output.size();
  switch (damage.kind) {
    case flip:
      append(output, record);
      output[start + at] ^= std::byte{0x10};
      break;
    case drop:
      append(output, record.first(at));
      append(output, record.subspan(end));
      break;
    case repeat:
      append(output, record.first(end));
      append(output, record.subspan(at));
      break;
    case cut:
      append(output, record.first(at));
      return false;
    case drop_record:
      break;
    case repeat_record:
      append(output, record);
      append(output, record);
  }
  return true;
}

}  // namespace

struct Relay::Direction {
  int from = -1;
  int to = -1;
  bool is_damaged = false;
  /// The start of a record, and how many bytes came before it.
  Buffer held{};
  std::size_t offset = 0;
};

Relay::Relay(std::optional<Damage> damage)
    : damage_(damage), stop_fd_(checked(::eventfd(0, EFD_CLOEXEC), "eventfd")) {
  door_.listen();
}

Relay::~Relay() {
  ::eventfd_write(stop_fd_, 1);
  if (thread_.joinable()) {
    thread_.join();
  }
  ::close(stop_fd_);
}

void Relay::start(std::uint16_t server_port) {
  thread_ = std::thread([this, server_port] { run(server_port); });
}

Buffer Relay::capture() const {
  const std::lock_guard lock(mutex_);
  return capture_;
}

bool Relay::has_damaged() const {
  const std::lock_guard lock(mutex_);
  return has_damaged_;
}

void Relay::run(std::uint16_t server_port) {
  const auto readable = [](int fd) { return pollfd{.fd = fd, .events = POLLIN, .revents = 0}; };
  std::array watches{readable(stop_fd_), readable(door_.fd()), readable(-1)};
  if (::poll(watches.data(), watches.size(), -1) < 0 || watches[0].revents != 0) {
    return;
  }
  const int client = ::accept4(door_.fd(), nullptr, nullptr, SOCK_CLOEXEC);
  ::shutdown(door_.fd(), SHUT_RDWR);
  const RawSocket server = RawSocket::connected_to(server_port);
  std::array directions{Direction{client, server.fd(), damage_ && damage_->towards_server},
                        Direction{server.fd(), client, damage_ && !damage_->towards_server}};
  for (const int socket : {client, server.fd()}) {
    const int on = 1;
    ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }
  watches = {readable(stop_fd_), readable(client), readable(server.fd())};
  while (::poll(watches.data(), watches.size(), has_damaged() ? patience_after_damage_ms : -1) >
             0 &&
         watches[0].revents == 0 && (watches[1].revents == 0 || pass_on(directions[0])) &&
         (watches[2].revents == 0 || pass_on(directions[1]))) {
  }
  ::close(client);
}

bool Relay::pass_on(Direction& direction) {
  Buffer output(64 * kib);
  const ssize_t got = ::recv(direction.from, output.data(), output.size(), 0);
  if (got <= 0) {
    return false;
  }
  output.resize(static_cast<std::size_t>(got));
  bool goes_on = true;
  {
    const std::lock_guard lock(mutex_);
    append(capture_, output);
    if (direction.is_damaged) {
      append(direction.held, std::exchange(output, {}));
      goes_on = damage_records(direction, output);
    }
  }
  for (Bytes rest = output; !rest.empty();) {
    std::array watches{pollfd{.fd = stop_fd_, .events = POLLIN, .revents = 0},
                       pollfd{.fd = direction.to, .events = POLLOUT, .revents = 0}};
    ::poll(watches.data(), watches.size(), -1);
    const ssize_t sent =
        ::send(direction.to, rest.data(), rest.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent <= 0 || watches[0].revents != 0) {
      return false;
    }
    rest = rest.subspan(static_cast<std::size_t>(sent));
  }
  return goes_on;
}

bool Relay::damage_records(Direction& direction, Buffer& output) {
  Bytes rest = direction.held;
  bool goes_on = true;
  while (goes_on && rest.size() >= record_header) {
    const std::size_t size = record_header + (std::to_integer<std::size_t>(rest[3]) << 8U) +
                             std::to_integer<std::size_t>(rest[4]);
    if (size > rest.size()) {
      break;
    }
    if (!has_damaged_ && damage_->offset < direction.offset + size) {
      goes_on =
          append_damaged(output, rest.first(size), damage_->offset - direction.offset, *damage_);
      has_damaged_ = true;
    } else {
      append(output, rest.first(size));
    }
    direction.offset += size;
    rest = rest.subspan(size);
  }
  // After the damage, a side may answer with something that is no record.
  if (has_damaged_ && goes_on) {
    append(output, std::exchange(rest, {}));
    direction.is_damaged = false;
  }
  direction.held = Buffer(rest.begin(), rest.end());
  return goes_on;
}

bool shows(Bytes whole, Bytes part) {
  return ::memmem(whole.data(), whole.size(), part.data(), part.size()) != nullptr;
}

}  // namespace verbline::test
