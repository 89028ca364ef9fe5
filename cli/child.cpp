#include "child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <csignal>

#include "util/os/file_io.hpp"

namespace cli {
namespace {

/// Runs `body` in the child. On the pipe to the parent, an announced line ends with a newline, and
/// an error message has no newline.
[[noreturn]] void run_child(const std::function<void(const Child::Announce&)>& body, pid_t parent,
                            int pipe) noexcept {
  const auto send = [pipe](const std::string& text) {
    if (!util::write_all(pipe, vl::bytes_of(text))) {
      ::_exit(1);
    }
  };
  // The parent may have died before `PR_SET_PDEATHSIG` took effect.
  if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent) {
    ::_exit(1);
  }
  try {
    body([&](std::string_view line) { send(fmt::format("{}\n", line)); });
  } catch (const std::exception& error) {
    std::string text = error.what();
    std::ranges::replace(text, '\n', ' ');
    send(text);
    ::_exit(1);
  }
  ::_exit(0);
}

}  // namespace

Child::Child(const std::function<void(const Announce&)>& body) {
  // If SIGCHLD were inherited as ignored, the kernel would discard the child's exit status.
  std::signal(SIGCHLD, SIG_DFL);
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    fail_errno("cannot make a pipe");
  }
  pipe_ = util::Fd(ends[0]);
  util::Fd child_end(ends[1]);
  child_end.keep_on_fork();
  const pid_t parent = ::getpid();
  pid_ = ::fork();
  if (pid_ < 0) {
    fail_errno("cannot start a second process");
  }
  if (pid_ == 0) {
    run_child(body, parent, child_end.get());
  }
}

Child::~Child() {
  if (pid_ > 0) {
    ::kill(pid_, SIGKILL);
    reap();
  }
}

std::string Child::announcement(Seconds timeout) {
  while (received_.find('\n') == std::string::npos) {
    if (!receive_more(timeout)) {
      join(timeout);
      fail("the second process ended without a word");
    }
  }
  std::string line = received_.substr(0, received_.find('\n'));
  received_.erase(0, line.size() + 1);
  return line;
}

bool Child::is_ending() const noexcept {
  pollfd hang_up{.fd = pipe_.get(), .events = 0, .revents = 0};
  return ::poll(&hang_up, 1, 1000) > 0;
}

void Child::join(Seconds timeout) {
  while (receive_more(timeout)) {
  }
  const int status = reap();
  if (WIFSIGNALED(status)) {
    fail("the second process was killed by signal {}", WTERMSIG(status));
  }
  if (!received_.empty()) {
    fail("in the second process: {}", received_);
  }
  if (WEXITSTATUS(status) != 0) {
    fail("the second process ended with status {}", WEXITSTATUS(status));
  }
}

bool Child::receive_more(Seconds timeout) {
  pollfd wanted{.fd = pipe_.get(), .events = POLLIN, .revents = 0};
  const double milliseconds = std::min<double>(std::ceil(timeout.count() * 1e3), INT_MAX);
  const int ready = ::poll(&wanted, 1, static_cast<int>(milliseconds));
  if (ready == 0) {
    fail("timed out waiting for the second process");
  }
  std::array<char, 4096> text{};
  const ssize_t count = ready < 0 ? -1 : ::read(pipe_.get(), text.data(), text.size());
  if (count > 0) {
    received_.append(text.data(), static_cast<std::size_t>(count));
  } else if (count < 0 && errno != EINTR) {
    fail_errno("cannot hear the second process");
  }
  return count != 0;
}

int Child::reap() noexcept {
  int status = 0;
  while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = -1;
  return status;
}

}  // namespace cli
