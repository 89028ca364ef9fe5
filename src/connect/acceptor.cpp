#include "connect/acceptor.hpp"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <verbline/combinators.hpp>

#include "net/tcp_socket.hpp"
#include "runtime/fd_wait.hpp"

namespace verbline::detail {
namespace {

using namespace std::chrono_literals;

/// Strangers must leave most of the process's descriptors alone.
std::size_t max_visits() noexcept {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 8, 4, 1024);
}

bool has_caller(const Fd& socket) noexcept {
  pollfd watch{.fd = socket.get(), .events = POLLIN, .revents = 0};
  return ::poll(&watch, 1, 0) != 0;
}

/// A caller that has had this long may be turned out when there is no room.
constexpr auto eviction_age = 250ms;

/// Nothing tells when there are descriptors or room again.
constexpr auto pause = 10ms;

}  // namespace

Acceptor::Acceptor(Loop& loop, LocalInfo local_info, AuthPolicyFor policy_for,
                   OnAuthenticated on_authenticated)
    : loop_(&loop),
      local_info_(std::move(local_info)),
      policy_for_(std::move(policy_for)),
      on_authenticated_(std::move(on_authenticated)),
      tasks_(loop),
      takers_(std::in_place, loop) {}

void Acceptor::serve(const Fd& socket, Transport kind) {
  takers_->spawn(take_callers(socket, kind));
}

Task<> Acceptor::take_callers(const Fd& socket, Transport kind) {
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

int Acceptor::take_waiting(const Fd& socket, Transport kind) {
  const std::size_t most = max_visits();
  for (std::size_t taken = 0; taken < most; ++taken) {
    if (pending_count() >= most) {
      if (!has_caller(socket)) {
        return 0;
      }
      if (!evict_oldest()) {
        return EBUSY;
      }
    }
    Fd caller = accept_from(socket);
    const int cause = errno;
    if (caller) {
      tasks_.spawn(attend(std::move(caller), kind));
    } else if (cause != ECONNABORTED && cause != EINTR) {
      while ((cause == EMFILE || cause == ENFILE) && evict_oldest()) {
      }
      return cause == EAGAIN ? 0 : cause;
    }
  }
  return 0;
}

std::size_t Acceptor::pending_count() noexcept {
  std::size_t count = 0;
  pending_.for_each([&](const PendingHandshake& /*pending*/) { ++count; });
  return count;
}

bool Acceptor::evict_oldest() noexcept {
  if (pending_.empty() || Clock::now() - pending_.first()->began < eviction_age) {
    return false;
  }
  ::shutdown(pending_.pop_front()->server->handshake_socket().socket().get(), SHUT_RDWR);
  return true;
}

Task<> Acceptor::attend(Fd socket, Transport kind) {
  try {
    if (kind == Transport::tcp && !local_info_.settings->allows_local(local_address(socket))) {
      throw make_error(Errc::rejected, "it came in on an interface that the settings leave out");
    }
    auto server = std::make_unique<ServerHandshake>(*loop_, local_info_, std::move(socket), kind);
    co_await authenticate(*server);
    co_await on_authenticated_(std::move(server));
  } catch (const Error& error) {
    ++*local_info_.callers_refused;
    loop_->log().write(error.code() == Errc::version_mismatch ? LogLevel::warning : LogLevel::info,
                       "a caller did not get in: {}", error.what());
  }
}

Task<> Acceptor::authenticate(ServerHandshake& server) {
  PendingHandshake pending;
  pending.server = &server;
  pending_.push_back(pending);
  co_await server.authenticate(policy_for_);
}

}  // namespace verbline::detail
