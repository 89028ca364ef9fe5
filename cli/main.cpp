#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <exception>
#include <new>

#include "commands.hpp"
#include "console.hpp"

namespace {

/// If a standard stream is closed, the next file or socket would get its fd number, and messages
/// would be written there. So /dev/null is opened in its place, in the opposite direction, so that
/// using the stream still fails.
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
  // A closed pipe and a file size limit should give errors that name the file, and not kill the
  // process silently.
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
