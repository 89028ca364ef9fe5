#include <sys/socket.h>

#include <array>
#include <verbline/combinators.hpp>

#include "connect/server_handshake.hpp"
#include "descriptor/transport_bits.hpp"
#include "fuzz/input.hpp"
#include "net/unix_socket.hpp"
#include "runtime/loop_scope.hpp"
#include "support/scripted_peer.hpp"
#include "transport/shm/segment.hpp"

// Any bytes as each message of a handshake, and as all that a caller says from some point on.

namespace verbline::test {
namespace {

using detail::Fd;

template <class Message>
Message decoded(Bytes body) {
  detail::Decoder in(body);
  Message message;
  decode(in, message);
  return message;
}

void decode_each(Bytes body) {
  decoded<detail::Hello>(body);
  try {
    const detail::Identity identity = detail::Identity::parse(text_of(body));
    require(detail::Identity::parse(to_string(identity)) == identity, "an identity is kept");
  } catch (const Error& error) {
    require(is_printable(error.what()), "the message is printable");
  }
  std::string text = decoded<detail::AuthReply>(body).reason;
  for (const auto& failure : decoded<detail::TransportRequest>(body).failures) {
    text += failure.reason;
  }
  require(is_printable(text), "a peer's text is escaped");
}

Task<> answer(detail::ServerHandshake& server, const detail::LocalInfo& local, bool& passed,
              bool& ended) {
  const detail::AuthPolicyFor policy = [](const detail::ServerHandshake& /*client*/) {
    return detail::AuthPolicy();
  };
  try {
    co_await server.identify();
    co_await server.authenticate(local, policy);
    passed = true;
    Task<detail::HandshakeResult> rest = server.accept(local);
    co_await std::move(rest);
  } catch (const Error& error) {
    require(is_printable(error.what()), "the message is printable");
  }
  ended = true;
}

/// A file that is a true segment, or is something else.
Fd any_file(Input& input) {
  Fd file;
  switch (input.below(4)) {
    case 0:
      detail::shm::Segment::create(file);
      return file;
    case 1:
      return detail::create_sealed_memfd("short", input.byte());
    case 2:
      return Fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    default:
      return file;
  }
}

void run(Input input) {
  static const detail::LocalInfo local_info{
      .settings = std::make_shared<const detail::Settings>(ContextOptions()),
      .worker_id = 2,
      .namespaces = {},
      .keep_alive = std::chrono::hours(1),
      .handshake_timeout = std::chrono::hours(1)};
  decode_each(input.rest());

  std::array<int, 2> ends{};
  require(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "socketpair");
  const auto loop = detail::make_ref<detail::Loop>(local_info.settings->logger);
  detail::ServerHandshake server(local_info, Fd(ends[1]), detail::SocketKind::local);
  bool passed = false;
  bool ended = false;
  detail::LoopScope scope(*loop);
  scope.spawn(answer(server, local_info, passed, ended));
  const auto settle_server = [&](int /*fd*/ = 0) {
    while (!loop->arm()) {
      loop->run_once();
    }
  };
  ScriptedPeer caller(Fd{ends[0]}, settle_server);

  // The good steps are the first message of TLS, the rest of TLS, and the hello.
  const std::size_t good_steps = input.below(4);
  if (good_steps >= 1) {
    caller.begin(to_string(detail::Identity()), {});
  }
  if (good_steps >= 2) {
    require(caller.finish(), "it accepts the true key");
  }
  if (good_steps == 3) {
    caller.send(wire(
        detail::Hello{.client = {.transports = detail::transports_from_bits(3), .worker_id = 1}}));
  }
  settle_server();
  while (input.has_more() && !ended) {
    const std::size_t form = input.below(8);
    const Fd file = any_file(input);
    const Bytes body = input.up_to(input.byte());
    const auto size = static_cast<std::uint8_t>(body.size());
    if (form == 0) {
      caller.send_in_clear(body, file);
    } else if (form == 1 || good_steps < 2) {
      const auto type = static_cast<std::uint8_t>(20 + (form % 4));
      caller.send_in_clear(joined(raw(std::array<std::uint8_t, 5>{type, 3, 3, 0, size}), body),
                           file);
    } else {
      const detail::Preamble preamble{.size = size};
      caller.send(joined(form == 2 ? Bytes() : bytes_of(preamble), body), file);
    }
    settle_server();
  }
  ::shutdown(caller.socket().get(), SHUT_WR);
  settle_server();
  require(ended, "the handshake ends with its socket");
  require(passed ? good_steps >= 2 : good_steps < 3, "the key, and only the key, passes");
}

}  // namespace
}  // namespace verbline::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbline::test::run({data, size});
  return 0;
}
