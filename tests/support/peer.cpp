#include "support/peer.hpp"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <stdexcept>
#include <utility>

#include "support/effort.hpp"
#include "support/node.hpp"
#include "support/system.hpp"

namespace verbline::test {
namespace {

void run_body(const PeerBody& body, Channel& test) {
  try {
    body(test);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "the peer threw: " << error.what();
  }
}

/// A child may be killed before it ends, so a failure cannot wait until then.
class ExitOnFailure final : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) {
      std::cerr << "in the peer process: " << result << std::flush;
      ::_exit(1);
    }
  }
};

/// To `kill`, the 0 of a child that has been reaped would mean the whole process group.
void signal_child(pid_t pid, int number) {
  if (pid == 0) {
    throw std::logic_error("the peer process has ended");
  }
  ::kill(pid, number);
}

[[noreturn]] void be_child(const PeerBody& body, int fd, PeerProcess::Files files) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::alarm(static_cast<unsigned>(3 * patience().count()));
  if (files == PeerProcess::Files::closed) {
    for (const int inherited : open_fds()) {
      if (inherited > STDERR_FILENO && inherited != fd) {
        ::close(inherited);
      }
    }
  }
  forget_nodes();
  testing::UnitTest::GetInstance()->listeners().Append(new ExitOnFailure);
  Channel test(fd);
  run_body(body, test);
  ::_exit(0);
}

}  // namespace

Channel::~Channel() { ::close(fd_); }

int Channel::open() {
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  fd_ = ends[0];
  return ends[1];
}

void Channel::tell(std::string_view words) const {
  checked(::send(fd_, words.data(), words.size(), MSG_NOSIGNAL), "telling the other side");
}

std::string Channel::hear() {
  drive_until([this] { return is_readable(fd_); }, fd_);
  std::string words = hear_without_progress();
  if (words.empty()) {
    throw std::runtime_error("the other side of the test has ended");
  }
  return words;
}

std::string Channel::hear_without_progress() {
  if (!is_readable(fd_, patience())) {
    throw std::runtime_error("the other side of the test stays silent");
  }
  std::array<char, 4096> words{};
  const ssize_t size = ::recv(fd_, words.data(), words.size(), 0);
  return {words.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
}

PeerThread::PeerThread(PeerBody body) {
  thread_ = std::thread([work = std::move(body), fd = open()] {
    Channel test(fd);
    run_body(work, test);
  });
}

PeerThread::~PeerThread() {
  ::shutdown(fd_, SHUT_RDWR);
  if (thread_.joinable()) {
    thread_.join();
  }
}

void PeerThread::join() {
  drive_until([this] { return is_readable(fd_); }, fd_);
  thread_.join();
}

PeerProcess::PeerProcess(const PeerBody& body, Files files) {
  const int theirs = open();
  static_cast<void>(std::fflush(nullptr));
  pid_ = checked(::fork(), "fork");
  if (pid_ == 0) {
    ::close(fd_);
    be_child(body, theirs, files);
  }
  ::close(theirs);
}

PeerProcess::~PeerProcess() {
  if (pid_ != 0) {
    kill();
  }
}

int PeerProcess::wait_for(int change) {
  int status = 0;
  checked(::waitpid(pid_, &status, change), "waitpid");
  if (WIFEXITED(status) || WIFSIGNALED(status)) {
    pid_ = 0;
  }
  return status;
}

void PeerProcess::join() {
  drive_until([this] { return is_readable(fd_); }, fd_);
  EXPECT_EQ(wait_for(0), 0) << "the peer process failed";
}

void PeerProcess::begin_to_kill() const { signal_child(pid_, SIGKILL); }

void PeerProcess::kill() {
  begin_to_kill();
  const int status = wait_for(0);
  EXPECT_TRUE(status == 0 || status == SIGKILL) << "the peer process had failed: " << status;
}

void PeerProcess::stop() {
  signal_child(pid_, SIGSTOP);
  const int status = wait_for(WUNTRACED);
  EXPECT_TRUE(WIFSTOPPED(status)) << "the peer process had ended: " << status;
}

void PeerProcess::resume() { signal_child(pid_, SIGCONT); }

void run_in_namespaces(int kinds, const std::function<void()>& body) {
  PeerProcess process([&](Channel& test) {
    const bool entered = enter_namespaces(kinds);
    test.tell(entered ? "entered" : "refused");
    if (entered) {
      body();
    }
  });
  const bool entered = process.hear() == "entered";
  process.join();
  if (!entered) {
    GTEST_SKIP() << "this process may not make namespaces";
  }
}

}  // namespace verbline::test
