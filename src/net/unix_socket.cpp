#include "net/unix_socket.hpp"

#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <string>

#include "util/errors.hpp"
#include "util/iovec.hpp"

namespace verbline::detail {
namespace {

struct Name {
  explicit Name(std::uint64_t name) {
    const std::string text = fmt::format("verbline-{:016x}", name);
    address.sun_family = AF_UNIX;
    std::ranges::copy(text, &address.sun_path[1]);
    length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + text.size());
  }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{};
  socklen_t length;
};

/// A `msghdr` with one buffer, and room for one passed fd.
struct Message {
  explicit Message(Bytes data) : buffer(local_range(data)) {
    header.msg_iov = &buffer;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    // Not `CMSG_SPACE`, whose padding has room for a second fd.
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  iovec buffer;
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

Fd open_socket() {
  return Fd::open([] { return ::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

}  // namespace

bool set_files(const Fd& socket, Files files) noexcept {
  constexpr int pass_rights = 83;  // SO_PASSRIGHTS, which older headers lack.
  const int taken = files == Files::taken ? 1 : 0;
  return ::setsockopt(socket.get(), SOL_SOCKET, pass_rights, &taken, sizeof taken) == 0;
}

Fd bind_unix(std::uint64_t name, Files files) {
  const Name address(name);
  Fd socket = open_socket();
  if (!socket) {
    throw system_error("opening a Unix socket");
  }
  set_files(socket, files);
  if (::bind(socket.get(), address.get(), address.length) == 0) {
    return socket;
  }
  if (errno != EADDRINUSE) {
    throw system_error("listening on a Unix socket");
  }
  return {};
}

void start_listening(const Fd& socket) {
  if (!socket || ::listen(socket.get(), SOMAXCONN) != 0) {
    throw system_error("listening on a Unix socket");
  }
}

Fd listen_unix(std::uint64_t name, Files files) {
  Fd socket = bind_unix(name, files);
  start_listening(socket);
  return socket;
}

Fd connect_unix(std::uint64_t name) {
  const Name address(name);
  Fd socket = open_socket();
  if (socket && ::connect(socket.get(), address.get(), address.length) != 0) {
    socket = Fd();
  }
  return socket;
}

bool send_with_file(const Fd& socket, Bytes data, const Fd& file) noexcept {
  Message message(data);
  if (file) {
    cmsghdr* control = CMSG_FIRSTHDR(&message.header);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof(int));
    const int number = file.get();
    std::memcpy(CMSG_DATA(control), &number, sizeof number);
  } else {
    message.header.msg_controllen = 0;
  }
  return ::sendmsg(socket.get(), &message.header, MSG_NOSIGNAL | MSG_DONTWAIT) ==
         static_cast<ssize_t>(data.size());
}

ssize_t receive_with_file(const Fd& socket, MutableBytes data, Fd& file) noexcept {
  const StdioGuard guard;
  return receive_with_memfd(socket, data, file);
}

ssize_t receive_with_memfd(const Fd& socket, MutableBytes data, Fd& file) noexcept {
  Message message(data);
  const NoFork no_fork(NoFork::During::resource_change);
  const ssize_t got = ::recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  const cmsghdr* control = got > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr;
  if (control != nullptr && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_RIGHTS &&
      control->cmsg_len == CMSG_LEN(sizeof(int))) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(control), sizeof number);
    file = Fd(number);
  }
  return got;
}

ucred peer_credentials(const Fd& socket) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    throw system_error("reading the peer's credentials");
  }
  return credentials;
}

void check_same_user(const Fd& socket) {
  if (const uid_t user = peer_credentials(socket).uid; user != ::geteuid()) {
    throw make_error(Errc::access_denied, "the peer belongs to another user, {}", user);
  }
}

}  // namespace verbline::detail
