#include "transport/tcp/send_burst.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "net/tcp_socket.hpp"
#include "support/fixture.hpp"
#include "support/system.hpp"

namespace verbline::test {
namespace {

/// Writes on a clock of its own.
class SendBursts : public testing::Test {
 protected:
  SendBursts() {
    const detail::Fd listener(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in loopback{};
    loopback.sin_family = AF_INET;
    loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    auto* address = reinterpret_cast<sockaddr*>(&loopback);
    socklen_t size = sizeof loopback;
    checked(::bind(listener.get(), address, size), "bind");
    checked(::listen(listener.get(), 1), "listen");
    checked(::getsockname(listener.get(), address, &size), "getsockname");
    checked(::connect(socket_.get(), address, size), "connect");
    peer_ = detail::Fd(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    detail::set_nagle(socket_, false);
  }

  void receive_a_byte() const {
    checked(::send(peer_.get(), "x", 1, 0), "send");
    char byte = 0;
    checked(::recv(socket_.get(), &byte, 1, MSG_PEEK), "recv");
  }

  /// Returns whether the kernel could have held the write back.
  bool write_after(std::chrono::microseconds gap) {
    now_ += gap;
    const std::uint16_t marks = burst.marks();
    burst.before_write(now_);
    const bool may_be_held = is_nagle_on();
    EXPECT_TRUE(!may_be_held || last_marks_ != 0) << "the peer has not been told of the burst";
    burst.after_write(last_marks_ = marks, now_);
    return may_be_held;
  }

  void start_burst() {
    for (int count = 0; count < 10; ++count) {
      write_after(1us);
      burst.on_poll();
    }
    ASSERT_TRUE(is_nagle_on());
  }

  [[nodiscard]] bool is_nagle_on() const {
    int no_delay = 0;
    socklen_t size = sizeof no_delay;
    checked(::getsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &no_delay, &size), "getsockopt");
    return no_delay == 0;
  }

 private:
  detail::Fd socket_{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  detail::Fd peer_;
  detail::Clock::time_point now_;
  std::uint16_t last_marks_ = 0;

 protected:
  detail::tcp::SendBurst burst{socket_, 50us};
  detail::tcp::SendBurst distant_burst{socket_, 20ms};
};

TEST_F(SendBursts, LoneMessagesAreNeverHeld) {
  for (int count = 0; count < 20; ++count) {
    EXPECT_FALSE(write_after(100us));
  }
  start_burst();
  EXPECT_FALSE(write_after(100us));
}

TEST_F(SendBursts, RequestsOfAFewPartsAreNeverHeld) {
  for (int request = 0; request < 20; ++request) {
    for (int part = 0; part < 4; ++part) {
      EXPECT_FALSE(write_after(1us));
      burst.on_poll();
    }
    burst.on_poll();
  }
}

TEST_F(SendBursts, EndWhenTheLoopWaits) {
  start_burst();
  burst.on_poll();
  EXPECT_FALSE(is_nagle_on());
  EXPECT_EQ(burst.marks(), 0U);
}

TEST_F(SendBursts, HoldNothingBackWhileInputIsUnread) {
  start_burst();
  receive_a_byte();
  for (int count = 0; count < 20; ++count) {
    write_after(1us);
    EXPECT_FALSE(is_nagle_on());
    EXPECT_TRUE(burst.on_poll());
  }
}

TEST_F(SendBursts, NeverBeginToADistantPeer) {
  burst = distant_burst;
  for (int count = 0; count < 20; ++count) {
    EXPECT_FALSE(write_after(1us));
  }
}

}  // namespace
}  // namespace verbline::test
