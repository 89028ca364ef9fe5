#include "ib/owned.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include "util/units.hpp"

namespace verbline::detail::ib {

Error verbs_error(std::string_view doing, int number) {
  Error error = system_error(doing, number);
  rlimit limit{};
  // The kernel gives EPERM for a limit of zero.
  if ((number != ENOMEM && number != EPERM) || ::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
      limit.rlim_cur == RLIM_INFINITY) {
    return error;
  }
  return {error.code(),
          fmt::format("{}; a card pins the memory that it uses, and RLIMIT_MEMLOCK allows {} KiB: "
                      "raise it with ulimit -l, limits.conf or systemd's LimitMEMLOCK",
                      error.what(), limit.rlim_cur / kib)};
}

void make_nonblocking(int fd) {
  const int flags = ::fcntl(fd, F_GETFL);
  if (flags < 0 || ::fcntl(fd, F_SETFL, flags | O_NONBLOCK) != 0) {
    throw system_error("fcntl");
  }
}

}  // namespace verbline::detail::ib
