#include <sys/socket.h>

#include <array>
#include <verbline/combinators.hpp>

#include "connect/server_handshake.hpp"
#include "descriptor/transport_bits.hpp"
#include "fuzz/input.hpp"
#include "net/unix_socket.hpp"
#include "runtime/loop_scope.hpp"
#include "support/wire.hpp"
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
  decoded<detail::Challenge>(body);
  decoded<detail::Proof>(body);
  std::string text = decoded<detail::AuthReply>(body).reason;
  for (const auto& failure : decoded<detail::TransportRequest>(body).failures) {
    text += failure.reason;
  }
  require(is_printable(text), "a peer's text is escaped");
}

Task<> answer(detail::ServerHandshake& server, bool& passed, bool& ended) {
  const detail::AuthPolicyFor policy = [](const detail::Hello& /*hello*/) {
    return detail::AuthPolicy();
  };
  try {
    co_await server.authenticate(policy);
    passed = true;
    co_await server.accept();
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
  const Fd caller(ends[0]);
  const auto loop = detail::make_ref<detail::Loop>(local_info.settings->logger);
  detail::ServerHandshake server(*loop, local_info, Fd(ends[1]), detail::SocketKind::local);
  bool passed = false;
  bool ended = false;
  detail::LoopScope scope(*loop);
  scope.spawn(answer(server, passed, ended));
  const auto send = [&](Bytes bytes, const Fd& file = Fd()) {
    detail::send_with_file(caller, bytes, file);
    while (!loop->arm()) {
      loop->run_once();
    }
  };

  const std::size_t good_messages = input.below(3);
  const detail::Hello hello{
      .client = {.transports = detail::transports_from_bits(3), .worker_id = 1}};
  if (good_messages >= 1) {
    send(wire(hello));
  }
  if (good_messages == 2) {
    Buffer reply(kib);
    const ssize_t size = ::recv(caller.get(), reply.data(), reply.size(), 0);
    require(size > 0, "it answers a hello");
    reply.resize(static_cast<std::size_t>(size));
    const auto challenge = decoded<detail::Challenge>(body_of(reply));
    send(wire(detail::Proof{proofs_of({}, hello, challenge).of_client()}));
  }
  while (input.has_more() && !ended) {
    const bool is_framed = input.below(4) != 0;
    const Fd file = any_file(input);
    const Bytes body = input.up_to(input.byte());
    const detail::Preamble preamble{.size = static_cast<std::uint16_t>(body.size())};
    send(joined(is_framed ? bytes_of(preamble) : Bytes(), body), file);
  }
  ::shutdown(caller.get(), SHUT_WR);
  send({});
  require(ended, "the handshake ends with its socket");
  require(passed == (good_messages == 2), "only a true proof passes");
}

}  // namespace
}  // namespace verbline::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbline::test::run({data, size});
  return 0;
}
