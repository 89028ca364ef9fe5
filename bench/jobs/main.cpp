// Runs one job between this process, which is the client, and a child. It prints the iterations
// per second.

#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <iostream>
#include <map>
#include <stdexcept>
#include <system_error>

#include "job.hpp"

namespace jobs {
namespace {

constexpr const char* usage =
    "round_trip|stream|requests|page_writes|page_reads shm|tcp SIZE ITERATIONS CPU CPU\n"
    "SIZE is a multiple of 8, up to 1 MiB.";

void require(bool succeeded, const char* call) {
  if (!succeeded) {
    throw std::system_error(errno, std::generic_category(), call);
  }
}

void pin_to(const std::string& cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(std::stoul(cpu), &set);
  require(::sched_setaffinity(0, sizeof set, &set) == 0, "sched_setaffinity");
}

Job parse(const std::vector<std::string>& words) {
  const std::map<std::string, Kind> kinds{{"round_trip", Kind::round_trip},
                                          {"stream", Kind::stream},
                                          {"requests", Kind::requests},
                                          {"page_writes", Kind::page_writes},
                                          {"page_reads", Kind::page_reads}};
  if (words.size() == 7 && kinds.contains(words[1])) {
    Job job{.kind = kinds.at(words[1]),
            .transport = words[2],
            .size = std::stoul(words[3]),
            .iterations = std::stoul(words[4])};
    if (job.size != 0 && job.size % 8 == 0 && job.size <= pool_size / batch_pages / 2) {
      return job;
    }
  }
  throw std::invalid_argument(std::string("the arguments are ") + usage);
}

int run(const std::vector<std::string>& words) {
  Job job = parse(words);
  std::array<int, 2> sockets{};
  require(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) == 0, "socketpair");
  const pid_t server = ::fork();
  require(server >= 0, "fork");
  job.is_client = server != 0;
  job.socket = sockets[job.is_client ? 0 : 1];
  ::close(sockets[job.is_client ? 1 : 0]);
  pin_to(words[job.is_client ? 5 : 6]);
  if (!job.is_client) {
    require(::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0, "prctl");
    run_side(job);
    return 0;
  }
  const std::chrono::duration<double> time = run_side(job);
  int status = 0;
  if (::waitpid(server, &status, 0) != server || status != 0) {
    throw std::runtime_error("the server has failed");
  }
  std::cout << std::fixed << static_cast<double>(job.iterations) / time.count() << '\n';
  return 0;
}

}  // namespace

std::string Job::exchange(std::string_view ours) const {
  require(::send(socket, ours.data(), ours.size(), MSG_NOSIGNAL) >= 0, "send");
  std::string theirs(std::size_t{1} << 16U, '\0');
  const ssize_t count = ::recv(socket, theirs.data(), theirs.size(), 0);
  if (count <= 0) {
    throw std::runtime_error("the other process has ended");
  }
  theirs.resize(static_cast<std::size_t>(count));
  return theirs;
}

}  // namespace jobs

int main(int count, char** words) {
  try {
    return jobs::run({words, words + count});
  } catch (const std::exception& error) {
    std::cerr << words[0] << ": " << error.what() << '\n';
    return 1;
  }
}
