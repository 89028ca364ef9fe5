// The program's own epoll loop drives a worker, together with an unrelated timer.

#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <cstdint>
#include <iostream>
#include <system_error>
#include <verbline/verbline.hpp>

namespace vl = verbline;

namespace {

constexpr vl::AmId tick = 1;
constexpr int tick_count = 3;

int checked(int result) {
  return result >= 0 ? result : throw std::system_error(errno, std::generic_category());
}

void watch(int epoll, int fd) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  checked(::epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
}

vl::Task<> print_ticks(vl::Worker& worker) {
  for (int count = 1; count <= tick_count; ++count) {
    const vl::ActiveMessage message = co_await worker.am_recv(tick);
    std::cout << vl::text_of(message.header()) << ' ' << count << '\n';
  }
}

}  // namespace

int main() try {
  vl::Worker worker(vl::Context{});
  vl::Endpoint self = worker.run(worker.connect(worker.address()));
  vl::Scope printing(worker);
  vl::Scope sending(worker);
  printing.spawn(print_ticks(worker));

  const int timer = checked(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
  const itimerspec often{.it_interval = {0, 10'000'000}, .it_value = {0, 10'000'000}};
  checked(::timerfd_settime(timer, 0, &often, nullptr));
  const int epoll = checked(::epoll_create1(EPOLL_CLOEXEC));
  watch(epoll, timer);
  watch(epoll, worker.event_fd());

  while (true) {
    // Sleep only if `arm` returns true. Otherwise, check the other fds without waiting.
    const bool may_sleep = worker.progress() == 0 && worker.arm();
    if (printing.size() == 0) {
      break;
    }
    epoll_event event{};
    std::uint64_t expirations = 0;
    if (::epoll_wait(epoll, &event, 1, may_sleep ? -1 : 0) == 1 && event.data.fd == timer &&
        ::read(timer, &expirations, sizeof expirations) > 0) {
      sending.spawn(self.am_send(tick, vl::bytes_of(std::string_view("Tick"))));
    }
  }
  ::close(epoll);
  ::close(timer);
  worker.run(printing.join());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
