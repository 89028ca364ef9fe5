#include <array>

#include "fuzz/input.hpp"
#include "support/mock_peer.hpp"

// Any frames from a peer that holds one grant, while the worker has operations of every kind open
// with it, and cancels some.

namespace verbline::test {
namespace {

using detail::FrameType;

constexpr std::size_t guard = 64;
constexpr std::size_t granted = 40 * kib;

/// How many words the body of such a frame has.
std::size_t usual_words(FrameType type) {
  switch (type) {
    case FrameType::region:
      return 1;
    case FrameType::put_assist:
    case FrameType::read:
    case FrameType::notice:
    case FrameType::validate:
    case FrameType::segment_header:
      return 2;
    case FrameType::atomic:
    case FrameType::credit_request:
      return 3;
    case FrameType::rts:
    case FrameType::import:
    case FrameType::am_rts:
      return 4;
    case FrameType::imported:
      return 5;
    default:
      return 0;
  }
}

Task<> operate(Worker& worker, Endpoint& peer, RemoteMemory memory, std::size_t kind,
               std::size_t size) {
  // Of its own, so that the sanitizer sees any byte that is late or out of place.
  Buffer buffer(size);
  try {
    switch (kind) {
      case 0:
        co_await worker.tag_recv(0, TagMask::any, buffer);
        break;
      case 1:
        co_await peer.tag_send(1, buffer);
        break;
      case 2:
        co_await peer.tag_send_sync(1, buffer);
        break;
      case 3:
        co_await peer.am_send(1, Bytes(), buffer);
        break;
      case 4: {
        ActiveMessage message = co_await worker.am_recv();
        co_await message.fetch(buffer);
        break;
      }
      case 5:
        co_await peer.stream_send(buffer);
        break;
      case 6:
        co_await peer.stream_recv_exactly(buffer);
        break;
      case 7:
        co_await peer.write(memory, 0, buffer, {.notify = 1});
        break;
      case 8:
        co_await peer.read(memory, 0, buffer);
        break;
      case 9:
        co_await peer.fetch_add(memory, 0, 1);
        break;
      case 10:
        co_await peer.flush();
        break;
      default:
        co_await peer.close();
    }
  } catch (const Error& error) {
    require(is_printable(error.what()), "the message is printable");
  }
}

void send_any(MockPeer& mock, Input& input, FrameType type) {
  // The last is the first id that the worker gives to a send.
  const auto word = [&] {
    return input.word({0, 1, 2, 7, 8, granted, 9 * kib, std::uint64_t{1} << 32U});
  };
  const std::uint8_t flags = input.byte();
  const std::uint64_t first = word();
  detail::Encoder body;
  for (std::size_t count = usual_words(type); count != 0; --count) {
    body.number(word());
  }
  if (flags >= 0x80) {
    body.bytes(pattern(word() % ((32 * kib) - body.view().size())));
  }
  mock.send(type, first, body.view(), flags);
}

void run(Input input) {
  static const Context context({.direct_access = false});
  const ContextOptions options{.transports = input.below(4) == 0 ? Transport::tcp : Transport::shm};
  Node server(context, {.unmatched_budget = input.below(2) == 0 ? 64 * mib : 64 * kib});
  Exposed exposed(server, {.name = "", .backing = Backing::registered}, granted + (2 * guard),
                  Access::read | Access::write | Access::atomic,
                  {.offset = guard, .size = granted, .allow_messages = true});
  const Exposed other(server, {.name = "", .backing = Backing::registered}, small);
  const Descriptor grant = exposed.grant.descriptor();
  MockPeer mock(options, grant);
  Endpoint peer = server.await(server.accept());
  mock.send(FrameType::import, detail::data_of(grant).grant_id, mock.proof_for(grant));
  mock.send(FrameType::target, detail::data_of(grant).grant_id);
  mock.give_credit(64 * kib);
  const RemoteMemory memory = peer.import(detail::make_descriptor(
      {.kind = Descriptor::Kind::grant,
       .worker = {.worker_id = MockPeer::worker_id(), .transports = {}, .addresses = {}}}));

  std::array<std::optional<Scope>, 4> tasks;
  for (int steps = 0; steps < 100 && input.has_more(); ++steps) {
    const std::size_t choice = input.below(48);
    if (choice < 32) {
      send_any(mock, input, static_cast<FrameType>(choice + 1));
    } else if (choice < 44) {
      const std::size_t size = input.word({8, 9 * kib, granted}) % (64 * kib);
      tasks.at(input.below(tasks.size()))
          .emplace(server)
          .spawn(operate(server, peer, memory, choice - 32, size));
    } else if (choice == 44) {
      server.await(exposed.grant.revoke());
    } else {
      mock.exchange();
    }
  }
  mock.exchange();
  require(server.unmatched_bytes() <= 64 * mib, "it keeps to its budget");
  server.stop();
  settle();
  for (const std::optional<Scope>& each : tasks) {
    require(!each || each->size() == 0, "every operation ends");
  }
  require(is_blank(exposed.bytes.first(guard)), "the bytes before the grant");
  require(is_blank(exposed.bytes.last(guard)), "the bytes after the grant");
  require(is_blank(other.bytes), "another grant");
}

}  // namespace
}  // namespace verbline::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbline::test::run({data, size});
  return 0;
}
