// Receives a text and an immediate from send_requester, and prints them.

#include "common.hpp"

namespace {

void respond(vl::Worker& worker) {
  Text text{};
  vl::ProtectionDomain domain(worker);
  const vl::MemoryRegion inbox =
      domain.register_memory(vl::mutable_bytes_of(text), vl::MemoryAccess::local_write);

  // As in verbs, the receive is posted first, and its completion goes to a queue.
  vl::CompletionQueue completions(worker);
  vl::QueuePair queue_pair(domain, {.receive_completions = &completions});
  queue_pair.post(vl::ReceiveWorkRequest(inbox.local()));
  worker.run(export_and_connect(queue_pair, "responder.vl", "requester.vl"));

  const vl::Completion received = worker.run(completions.next());
  if (received.status != vl::Status::success) {
    throw std::system_error(received.status, "receive");
  }
  std::cout << "Received: " << vl::text_of(inbox.bytes().first(received.length)) << '\n'
            << "Immediate: " << received.immediate.value() << '\n';
}

}  // namespace

int main() { return run_example(respond); }
