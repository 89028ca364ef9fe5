#include "support/raw_socket.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <utility>

#include "support/node.hpp"
#include "support/system.hpp"

namespace verbline::test {
namespace {

sockaddr_in loopback(std::uint16_t port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return address;
}

sockaddr* generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

int new_socket() { return ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); }

}  // namespace

RawSocket::RawSocket(int fd) : fd_(checked(fd, "opening a socket")) {}

RawSocket::RawSocket(RawSocket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}

RawSocket::~RawSocket() { ::close(fd_); }

RawSocket RawSocket::bound() {
  RawSocket socket(new_socket());
  sockaddr_in address = loopback(0);
  checked(::bind(socket.fd_, generic(address), sizeof address), "bind");
  return socket;
}

RawSocket RawSocket::connected_to(std::uint16_t port) {
  RawSocket socket(new_socket());
  sockaddr_in address = loopback(port);
  checked(::connect(socket.fd_, generic(address), sizeof address), "connect");
  return socket;
}

SocketAddress RawSocket::address() const {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  checked(::getsockname(fd_, generic(address), &size), "getsockname");
  return {"127.0.0.1", ntohs(address.sin_port)};
}

void RawSocket::listen() { checked(::listen(fd_, 16), "listen"); }

RawSocket RawSocket::accept() {
  drive_until([this] { return is_readable(fd_); }, fd_);
  return RawSocket(::accept4(fd_, nullptr, nullptr, SOCK_CLOEXEC));
}

void RawSocket::send(Bytes data) {
  ::send(fd_, data.data(), data.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

Buffer RawSocket::receive() {
  drive_until([this] { return is_readable(fd_); }, fd_);
  Buffer data(64 * kib);
  const ssize_t size = ::recv(fd_, data.data(), data.size(), 0);
  data.resize(size > 0 ? static_cast<std::size_t>(size) : 0);
  return data;
}

void RawSocket::await_hang_up() {
  while (!receive().empty()) {
  }
}

}  // namespace verbline::test
