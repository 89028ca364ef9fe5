#pragma once

// Client processes for the examples that put a server to the test.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <verbline/verbline.hpp>

namespace vl = verbline;

/// Runs this program again, as a client process. The destructor kills that process.
class Child {
 public:
  Child(std::string role, std::string server) : role_(std::move(role)) {
    std::string program = "/proc/self/exe";
    std::array<char*, 4> arguments{program.data(), role_.data(), server.data(), nullptr};
    const int error =
        posix_spawn(&pid_, program.c_str(), nullptr, nullptr, arguments.data(), environ);
    if (error != 0) {
      throw std::system_error(error, std::generic_category(), "cannot start a client");
    }
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (pid_ != 0) {
      kill(pid_, SIGKILL);
      waitpid(pid_, nullptr, 0);
    }
  }

  // Each of these waits throws if the process ends or stops in any other way.
  vl::Task<> succeeds() { return reaches(CLD_EXITED, 0); }
  vl::Task<> is_killed() { return reaches(CLD_KILLED, SIGKILL); }
  vl::Task<> is_stopped() { return reaches(CLD_STOPPED, SIGSTOP); }

  void resume() const { kill(pid_, SIGCONT); }

 private:
  vl::Task<> reaches(int code, int status) {
    siginfo_t news{};
    while (waitid(P_PID, static_cast<id_t>(pid_), &news, WEXITED | WSTOPPED | WNOHANG) == 0 &&
           news.si_pid == 0) {
      co_await vl::sleep_for(std::chrono::milliseconds(5));
    }
    if (news.si_code != CLD_STOPPED) {
      pid_ = 0;
    }
    if (news.si_code != code || news.si_status != status) {
      throw std::runtime_error("the client '" + role_ + "' has failed");
    }
  }

  std::string role_;
  pid_t pid_ = 0;
};

/// Runs a client process to its end.
inline vl::Task<> run_alone(const char* role, const std::string& server) {
  Child child(role, server);
  co_await child.succeeds();
}

inline void require(bool holds, const std::string& otherwise) {
  if (!holds) {
    throw std::runtime_error(otherwise);
  }
}

/// Sends `signal` to this process a moment from now. The destructor waits for that.
inline std::jthread signal_soon(int signal) {
  return std::jthread([signal] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    kill(getpid(), signal);
  });
}
