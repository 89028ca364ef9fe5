#include "api/door.hpp"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <verbline/combinators.hpp>

#include "async/fd_wait.hpp"
#include "backends/tcp/tcp_socket.hpp"

namespace verbline::detail {
namespace {

using namespace std::chrono_literals;

/// Strangers must leave most of the process's descriptors alone.
std::size_t most_visits() noexcept {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 8, 4, 1024);
}

bool has_caller(const Fd& socket) noexcept {
  pollfd watch{.fd = socket.get(), .events = POLLIN, .revents = 0};
  return ::poll(&watch, 1, 0) != 0;
}

/// A caller that has had this long may be turned out when there is no room.
constexpr auto dawdling = 250ms;

/// Nothing tells when there are descriptors or room again.
constexpr auto pause = 10ms;

}  // namespace

Door::Door(Loop& loop, Party party, TermsFor terms_for, Welcome welcome)
    : loop_(&loop),
      party_(std::move(party)),
      terms_for_(std::move(terms_for)),
      welcome_(std::move(welcome)),
      tasks_(loop),
      takers_(std::in_place, loop) {}

void Door::serve(const Fd& socket, Transport kind) { takers_->spawn(take_callers(socket, kind)); }

Task<> Door::take_callers(const Fd& socket, Transport kind) {
  int reported = 0;
  while (true) {
    const Result<void> waited = co_await as_result(until_readable(*loop_, socket.get()));
    if (loop_->is_shut_down()) {
      co_return;
    }
    const int cause = waited ? take_waiting(socket, kind) : ENOMEM;
    if (cause == EBUSY && cause != reported) {
      loop_->log().write(LogLevel::info, "callers have to wait: too many are being screened");
    } else if (cause != 0 && cause != reported) {
      loop_->log().write(LogLevel::warning, "callers have to wait: accept: {}", errno_text(cause));
    }
    reported = cause;
    if (cause != 0) {
      co_await sleep_for(pause);
    }
  }
}

int Door::take_waiting(const Fd& socket, Transport kind) {
  const std::size_t most = most_visits();
  for (std::size_t taken = 0; taken < most; ++taken) {
    if (visit_count() >= most) {
      if (!has_caller(socket)) {
        return 0;
      }
      if (!turn_out_dawdler()) {
        return EBUSY;
      }
    }
    Fd caller = accept_from(socket);
    const int cause = errno;
    if (caller) {
      tasks_.spawn(attend(std::move(caller), kind));
    } else if (cause != ECONNABORTED && cause != EINTR) {
      while ((cause == EMFILE || cause == ENFILE) && turn_out_dawdler()) {
      }
      return cause == EAGAIN ? 0 : cause;
    }
  }
  return 0;
}

std::size_t Door::visit_count() noexcept {
  std::size_t count = 0;
  visits_.for_each([&](const Visit& /*visit*/) { ++count; });
  return count;
}

bool Door::turn_out_dawdler() noexcept {
  if (visits_.empty() || Clock::now() - visits_.first()->began < dawdling) {
    return false;
  }
  ::shutdown(visits_.pop_front()->applicant->parley().socket().get(), SHUT_RDWR);
  return true;
}

Task<> Door::attend(Fd socket, Transport kind) {
  try {
    if (kind == Transport::tcp && !party_.settings->allows_local(tcp::local_address(socket))) {
      throw make_error(Errc::rejected, "it came in on an interface that the settings leave out");
    }
    auto applicant = std::make_unique<Applicant>(*loop_, party_, std::move(socket), kind);
    co_await screen(*applicant);
    co_await welcome_(std::move(applicant));
  } catch (const Error& error) {
    ++*party_.callers_refused;
    loop_->log().write(error.code() == Errc::version_mismatch ? LogLevel::warning : LogLevel::info,
                       "a caller did not get in: {}", error.what());
  }
}

Task<> Door::screen(Applicant& applicant) {
  Visit visit;
  visit.applicant = &applicant;
  visits_.push_back(visit);
  co_await applicant.screen(terms_for_);
}

}  // namespace verbline::detail
