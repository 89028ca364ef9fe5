#include "support/everything.hpp"

namespace verbline::test {

void use_everything_of(Channel& server, Node& node, Endpoint& peer,
                       std::array<AccessPath, 2> paths) {
  for (const std::size_t size : {small, large}) {
    node.run(within(patience(), ping(peer, size, 3)));
  }
  for (const AccessPath path : paths) {
    const RemoteMemory memory = peer.import(server.hear_descriptor());
    Buffer copy(large);
    node.await(peer.write(memory, 0, pattern(large)));
    node.await(peer.read(memory, 0, copy));
    EXPECT_TRUE(same(copy, pattern(large)));
    EXPECT_TRUE(path == AccessPath::unknown || memory.path() == path) << to_string(memory.path());
  }
  node.await(peer.close());
}

void serve_everything(Channel& test) {
  Node node;
  Exposed allocated(node, {.name = "", .backing = Backing::allocated}, large);
  Exposed registered(node, {.name = "", .backing = Backing::registered}, large);
  test.tell(node.address());
  test.tell(allocated.grant.descriptor());
  test.tell(registered.grant.descriptor());
  Endpoint peer = node.await(node.accept());
  node.run(within(patience(), echo(peer, large)));
  node.await(allocated.grant.revoke());
  node.await(registered.grant.revoke());
}

}  // namespace verbline::test
