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

/// Unauthenticated clients may take only a small part of the process's file descriptors.
std::size_t max_pending_handshakes() noexcept {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 8, 4, 1024);
}

bool has_waiting_connection(const Fd& listener) noexcept {
  pollfd watch{.fd = listener.get(), .events = POLLIN, .revents = 0};
  return ::poll(&watch, 1, 0) != 0;
}

/// A handshake of this age may be evicted when the limit is reached.
constexpr auto eviction_age = 250ms;

/// The acceptor retries after this time, because no event reports that a file descriptor has become
/// free or that the number of handshakes has fallen below the limit.
constexpr auto retry_delay = 10ms;

}  // namespace

Acceptor::Acceptor(Loop& loop, LocalInfo local, AuthPolicyFor policy_for,
                   OnAuthenticated on_authenticated)
    : loop_(&loop),
      local_(std::move(local)),
      policy_for_(std::move(policy_for)),
      on_authenticated_(std::move(on_authenticated)),
      handshakes_(loop),
      accept_loops_(std::in_place, loop) {}

void Acceptor::serve(const Fd& listener, SocketKind kind) {
  accept_loops_->spawn(accept_loop(listener, kind));
}

Task<> Acceptor::accept_loop(const Fd& listener, SocketKind kind) {
  int reported = 0;
  while (true) {
    const Result<void> waited = co_await as_result(until_readable(*loop_, listener.get()));
    if (loop_->is_shut_down()) {
      co_return;
    }
    const int cause = waited ? accept_waiting(listener, kind) : ENOMEM;
    if (cause == EBUSY && cause != reported) {
      loop_->log().write(LogLevel::info,
                         "callers have to wait: too many handshakes are not authenticated yet");
    } else if (cause != 0 && cause != reported) {
      loop_->log().write(LogLevel::warning, "callers have to wait: accept: {}", errno_text(cause));
    }
    reported = cause;
    if (cause != 0) {
      co_await sleep_for(retry_delay);
    }
  }
}

int Acceptor::accept_waiting(const Fd& listener, SocketKind kind) {
  const std::size_t limit = max_pending_handshakes();
  for (std::size_t accepted = 0; accepted < limit; ++accepted) {
    if (pending_count() >= limit) {
      if (!has_waiting_connection(listener)) {
        return 0;
      }
      if (!evict_oldest()) {
        return EBUSY;
      }
    }
    Fd client = accept_from(listener);
    const int cause = errno;
    if (client) {
      handshakes_.spawn(handle_client(std::move(client), kind));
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
  if (pending_.empty() || Clock::now() - pending_.first()->started < eviction_age) {
    return false;
  }
  ::shutdown(pending_.pop_front()->handshake->socket().fd().get(), SHUT_RDWR);
  return true;
}

Task<> Acceptor::handle_client(Fd socket, SocketKind kind) {
  try {
    if (kind == SocketKind::network && !local_.settings->allows_local(local_address(socket))) {
      throw make_error(Errc::rejected, "it came in on an interface that the settings leave out");
    }
    auto handshake = std::make_unique<ServerHandshake>(*loop_, local_, std::move(socket), kind);
    co_await authenticate(*handshake);
    co_await on_authenticated_(std::move(handshake));
  } catch (const Error& error) {
    ++*local_.callers_refused;
    loop_->log().write(error.code() == Errc::version_mismatch ? LogLevel::warning : LogLevel::info,
                       "a caller did not get in: {}", error.what());
  }
}

Task<> Acceptor::authenticate(ServerHandshake& handshake) {
  PendingHandshake pending;
  pending.handshake = &handshake;
  pending_.push_back(pending);
  co_await handshake.authenticate(policy_for_);
}

}  // namespace verbline::detail
