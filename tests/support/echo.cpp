#include "support/echo.hpp"

namespace verbline::test {

Task<> echo(Endpoint& peer, std::size_t longest) {
  Buffer buffer(longest);
  for (;;) {
    const Result<TagInfo> info = co_await as_result(peer.tag_recv(0, TagMask::any, buffer));
    if (!info) {
      EXPECT_TRUE(is_one_of({info.error()}, {Errc::closed, Errc::peer_lost}));
      co_return;
    }
    co_await peer.tag_send(info->tag, Bytes(buffer).first(info->length));
  }
}

Task<> ping(Endpoint& peer, std::size_t size, int count) {
  Buffer sent(size);
  Buffer received(size);
  for (Tag tag = 0; std::cmp_less(tag, count); ++tag) {
    fill_pattern(sent, tag);
    co_await peer.tag_send(tag, sent);
    co_await peer.tag_recv(tag, received);
    EXPECT_TRUE(same(received, sent));
  }
}

PeerBody echo_server(const ContextOptions& settings, const WorkerOptions& options) {
  return [settings, options](Channel& test) {
    Worker worker(Context(settings), options);
    test.tell(worker.address());
    Endpoint peer = worker.run(within(patience(), worker.accept()));
    worker.run(echo(peer, large));
  };
}

PeerBody memory_server(const Route& route, std::size_t size) {
  return [route, size](Channel& test) {
    Node node(route.options());
    const Exposed exposed(node, route, size);
    fill_pattern(exposed.bytes);
    test.tell(exposed.grant.descriptor());
    test.hear();
  };
}

}  // namespace verbline::test
