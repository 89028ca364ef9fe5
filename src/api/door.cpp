#include "api/door.hpp"

#include <sys/socket.h>

#include <chrono>
#include <utility>
#include <verbline/combinators.hpp>

#include "async/fd_wait.hpp"
#include "backends/tcp/tcp_socket.hpp"

namespace verbline::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_visits = 128;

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
  while (true) {
    const Result<void> waited = co_await as_result(until_readable(*loop_, socket.get()));
    if (loop_->is_shut_down()) {
      co_return;
    }
    int cause = waited ? 0 : ENOMEM;
    for (std::size_t taken = 0; cause == 0 && taken < most_visits; ++taken) {
      if (!make_room()) {
        cause = EBUSY;
      } else if (Fd caller(::accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
                 caller) {
        tasks_.spawn(attend(std::move(caller), kind));
      } else if (errno != ECONNABORTED && errno != EINTR) {
        cause = errno;
      }
    }
    if (cause != 0 && cause != EAGAIN) {
      loop_->log().write(LogLevel::debug, "callers have to wait: {}", errno_text(cause));
      co_await sleep_for(pause);
    }
  }
}

bool Door::make_room() noexcept {
  std::size_t count = 0;
  visits_.for_each([&](const Visit& /*visit*/) { ++count; });
  if (count < most_visits) {
    return true;
  }
  if (Clock::now() - visits_.first()->began < dawdling) {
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
