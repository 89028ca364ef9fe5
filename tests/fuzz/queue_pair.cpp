#include <algorithm>
#include <vector>

#include "fuzz/input.hpp"
#include "qp/soft/frames.hpp"
#include "support/mock_peer.hpp"

// Any frames from both halves of a queue pair's peer, while it has requests and receives posted.

namespace verbline::test {
namespace {

using detail::frame;
using detail::soft::FrameType;

constexpr std::size_t guard = 64;
constexpr std::size_t keyed = 40 * kib;

std::size_t any_length(Input& input) { return input.word({0, 8, 16, 9 * kib}) % ((32 * kib) - 64); }

void send_request(MockPeer& requester, Input& input, const MemoryRegion& memory) {
  const RemoteAddress start = memory.remote();
  const detail::soft::RequestHead head{
      .length = static_cast<std::uint32_t>(input.word({0, 8, 9 * kib, keyed})),
      .key = start.key + static_cast<std::uint32_t>(input.word({0, 0, 0})),
      .opcode = static_cast<std::uint8_t>(input.below(16))};
  detail::Encoder body;
  body.bytes(bytes_of(head));
  body.bytes(pattern(any_length(input)));
  requester.send(frame(FrameType::request, start.address + input.word({0, keyed - 8})),
                 body.view());
}

void post(QueuePair& queue_pair, std::size_t kind, LocalBuffer buffer, std::uint64_t id) {
  const RequestOptions options{.id = id, .signalled = true};
  if (kind == 0) {
    queue_pair.post(ReceiveWorkRequest(buffer, id));
  } else if (kind == 1) {
    queue_pair.post(WorkRequest::send(buffer, options));
  } else if (kind == 2) {
    queue_pair.post(WorkRequest::read(buffer, {0, 0}, options));
  } else {
    queue_pair.post(WorkRequest::fetch_add(buffer, {0, 0}, 1, options));
  }
}

void run(Input input) {
  const ContextOptions options{.transports = Transport::shm};
  static const Context context(options);
  Node node(context);
  Buffer bytes = blank(keyed + (2 * guard));
  ProtectionDomain domain(node);
  const MemoryRegion memory =
      domain.register_memory(MutableBytes(bytes).subspan(guard, keyed),
                             MemoryAccess::local_write | MemoryAccess::remote_write |
                                 MemoryAccess::remote_read | MemoryAccess::remote_atomic);
  CompletionQueue completions(node);
  QueuePair queue_pair(domain,
                       {.send_completions = &completions, .receive_completions = &completions});
  MockPeer responder(options, queue_pair);
  MockPeer requester(options, queue_pair.descriptor());
  requester.send(frame(FrameType::hello, detail::soft::identity(MockPeer::number, MockPeer::psn)));
  Input plain(nullptr, 0);
  send_request(requester, plain, memory);
  requester.take(FrameType::resume);
  requester.send(frame(FrameType::restart));

  std::uint64_t posted = 0;
  for (int steps = 0; steps < 100 && input.has_more(); ++steps) {
    const std::size_t choice = input.below(22);
    if (choice < 9) {
      const auto type = static_cast<FrameType>(static_cast<std::size_t>(FrameType::hello) + choice);
      const std::uint8_t flags = input.byte();
      const std::uint64_t word = input.word({0, 1, 2});
      (type < FrameType::ack ? requester : responder)
          .send(frame(type, word, 0, flags), pattern(any_length(input)));
    } else if (choice < 13) {
      post(queue_pair, choice - 9, memory.local(0, any_length(input)), posted++);
    } else if (choice < 17) {
      send_request(requester, input, memory);
    } else if (choice == 20) {
      const detail::soft::RequestHead head{.opcode = static_cast<std::uint8_t>(input.below(8))};
      requester.send(frame(FrameType::probe, input.word({1, 2})), bytes_of(head));
    } else if (choice == 21) {
      responder.send(frame(FrameType::credit, input.word({1, 2})));
    } else {
      requester.exchange();
      responder.exchange();
    }
  }
  requester.exchange();
  queue_pair.set_error();
  std::vector<Completion> ended(posted + 1);
  ended.resize(completions.poll(ended));
  std::ranges::sort(ended, {}, &Completion::id);
  require(ended.size() == posted &&
              std::ranges::adjacent_find(ended, {}, &Completion::id) == ended.end(),
          "each request ends once");
  require(is_blank(Bytes(bytes).first(guard)), "the bytes before the region");
  require(is_blank(Bytes(bytes).last(guard)), "the bytes after the region");
}

}  // namespace
}  // namespace verbline::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbline::test::run({data, size});
  return 0;
}
