#include "connect/acceptor.hpp"

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <verbline/combinators.hpp>

#include "runtime/fd_wait.hpp"

namespace verbline::detail {
namespace {

using namespace std::chrono_literals;

bool has_waiting_connection(const Fd& listener) noexcept {
  pollfd watch{.fd = listener.get(), .events = POLLIN, .revents = 0};
  return ::poll(&watch, 1, 0) != 0;
}

/// How long a client may keep its handshake waiting before it can be evicted. A client that has
/// shown the key gets longer, though it may only have replayed another client's message.
Clock::duration patience_with(const HandshakeSocket& socket) noexcept {
  return socket.has_shown_key() ? 3s : 250ms;
}

/// The acceptor retries after this time, because no event reports that a file descriptor has become
/// free or that the number of handshakes has fallen below the limit.
constexpr auto retry_delay = 10ms;

}  // namespace

std::size_t max_pending_handshakes() noexcept {
  return std::clamp<std::size_t>(fd_limit() / 8, 4, 1024);
}

Acceptor::Acceptor(Loop& loop, LocalInfo local, Handlers handlers, PortShare* share)
    : loop_(&loop),
      local_(std::move(local)),
      handlers_(std::move(handlers)),
      share_(share),
      handshakes_(loop),
      accept_loops_(std::in_place, loop) {
  if (share != nullptr) {
    accept_loops_->spawn(accept_loop(share->ready_fd(), [this] { return admit_from_share(); }));
  }
}

void Acceptor::serve(const Fd& listener, SocketKind kind) {
  accept_loops_->spawn(
      accept_loop(listener, [this, &listener, kind] { return admit_from(listener, kind); }));
}

Task<> Acceptor::accept_loop(const Fd& ready, Admit admit) {
  int reported = 0;
  while (true) {
    const Result<void> waited = co_await as_result(until_readable(*loop_, ready.get()));
    if (loop_->is_shut_down()) {
      co_return;
    }
    if (handlers_.until_room) {
      co_await handlers_.until_room();
    }
    const int cause = waited ? admit_waiting(ready, admit) : ENOMEM;
    if (cause == EBUSY && cause != reported) {
      loop_->log().write(LogLevel::info,
                         "callers have to wait: too many handshakes are in progress");
    } else if (cause != 0 && cause != reported) {
      loop_->log().write(LogLevel::warning, "callers have to wait: accept: {}", errno_text(cause));
    }
    reported = cause;
    if (cause != 0) {
      co_await sleep_for(retry_delay);
    }
  }
}

int Acceptor::admit_waiting(const Fd& ready, const Admit& admit) {
  // A small batch, so that the loop's other work goes on while many clients call.
  constexpr int batch = 16;
  for (int admitted = 0; admitted < batch; ++admitted) {
    if (admitted != 0 && !has_waiting_connection(ready)) {
      return 0;
    }
    int cause = check_room();
    if (cause != 0 && !has_waiting_connection(ready)) {
      return 0;
    }
    if (cause == 0) {
      cause = admit();
    }
    if ((cause == EBUSY || cause == EMFILE || cause == ENFILE) && evict_slowest()) {
      continue;
    }
    if (cause != 0 && cause != ECONNABORTED && cause != EINTR) {
      return cause == EAGAIN ? 0 : cause;
    }
  }
  return 0;
}

int Acceptor::check_room() noexcept {
  std::size_t pending = 0;
  pending_.for_each([&](const PendingHandshake& /*pending*/) { ++pending; });
  if (pending >= max_pending_handshakes()) {
    return EBUSY;
  }
  // A handshake needs more file descriptors as it goes on. A client that waits for them is better
  // off than a client that fails for lack of them.
  const std::size_t reserve =
      std::min(fds_per_handshake + (2 * handshakes_.size()), fd_limit() / 4);
  if (make_room_for_fds(1 + reserve)) {
    return 0;
  }
  return handshakes_.size() != 0 ? EBUSY : EMFILE;
}

int Acceptor::admit_from(const Fd& listener, SocketKind kind) {
  Fd client = accept_from(listener);
  if (!client) {
    return errno;
  }
  handshakes_.spawn(handle_new_client(std::move(client), kind));
  return 0;
}

int Acceptor::admit_from_share() {
  std::unique_ptr<ServerHandshake> handshake = share_->take();
  if (handshake == nullptr) {
    return EAGAIN;
  }
  handshakes_.spawn(handle_client(std::move(handshake), true));
  return 0;
}

bool Acceptor::evict_slowest() noexcept {
  PendingHandshake* slowest = nullptr;
  pending_.for_each([&](PendingHandshake& each) {
    const HandshakeSocket& socket = each.handshake->socket();
    if (slowest == nullptr && socket.has_waited_for(patience_with(socket))) {
      slowest = &each;
    }
  });
  if (slowest == nullptr) {
    return false;
  }
  slowest->unlink();
  slowest->is_evicted = true;
  slowest->handshake->evict(Errc::timed_out);
  return true;
}

Task<> Acceptor::handle_new_client(Fd socket, SocketKind kind) {
  std::unique_ptr<ServerHandshake> handshake;
  try {
    handshake = std::make_unique<ServerHandshake>(local_, std::move(socket), kind);
  } catch (const Error& error) {
    note_refusal(error);
    co_return;
  }
  co_await handle_client(std::move(handshake), false);
}

Task<> Acceptor::handle_client(std::unique_ptr<ServerHandshake> handshake, bool is_identified) {
  PendingHandshake pending;
  pending.handshake = handshake.get();
  pending_.push_back(pending);
  try {
    if (!is_identified) {
      co_await identify(handshake, pending);
    }
    if (handshake == nullptr) {
      co_return;
    }
    // On a shared port, the settings that count are those of the share that the client came for.
    if (share_ != nullptr) {
      check_interface(*handshake);
    }
    co_await handshake->authenticate(local_, handlers_.policy_for);
    pending.unlink();
    co_await handlers_.on_authenticated(std::move(handshake));
  } catch (const Error& error) {
    // A client that tries several addresses hangs up on all but one.
    const bool has_withdrawn = handshake != nullptr && handshake->socket().has_shown_key() &&
                               error.code() == Errc::peer_lost;
    if (pending.is_evicted) {
      note_refusal(Error(Errc::timed_out, "it was slow, and other callers were waiting"));
    } else if (!has_withdrawn) {
      note_refusal(error);
    }
  }
}

Task<> Acceptor::identify(std::unique_ptr<ServerHandshake>& handshake, PendingHandshake& pending) {
  if (share_ == nullptr) {
    check_interface(*handshake);
  }
  co_await handshake->identify();
  // A client that waited here for another share would take a place from this share's own clients.
  if (share_ != nullptr && handshake->socket().kind() == SocketKind::network &&
      !share_->try_pass_on(handshake, max_pending_handshakes())) {
    handshake->evict(Errc::queue_full);
    handshake.reset();
  }
  if (handshake == nullptr) {
    pending.unlink();
  }
}

void Acceptor::check_interface(const ServerHandshake& handshake) const {
  if (handshake.socket().kind() == SocketKind::network &&
      !local_.settings->allows_local(handshake.local_address())) {
    throw make_error(Errc::rejected, "it came in on an interface that the settings leave out");
  }
}

void Acceptor::note_refusal(const Error& cause) const {
  ++*local_.callers_refused;
  loop_->log().write(cause.code() == Errc::version_mismatch ? LogLevel::warning : LogLevel::info,
                     "a caller did not get in: {}", cause.what());
}

}  // namespace verbline::detail
