#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <exception>
#include <new>

#include "commands.hpp"
#include "console.hpp"

namespace {

/// A closed standard stream would give its number to the next file or socket, and messages would
/// land there. It is opened the wrong way round instead, so that using it still fails.
void occupy_closed_streams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(fd, F_GETFD) < 0 &&
        ::open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd) {
      cli::fail_errno("cannot open /dev/null");
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  // A closed pipe and a file size limit are to be errors that name the file, not silent deaths.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    occupy_closed_streams();
    cli::dispatch(argc, argv);
    return 0;
  } catch (const verbline::Error& error) {
    cli::report(error.what());
    return error.code() == verbline::Errc::invalid_argument ? 2 : 1;
  } catch (const std::bad_alloc&) {
    cli::report("out of memory");
  } catch (const std::exception& error) {
    cli::report(error.what());
  }
  return 1;
}
