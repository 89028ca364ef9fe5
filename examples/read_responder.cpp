// Offers a text for read_requester to read.

#include "common.hpp"

namespace {

void respond(vl::Worker& worker) {
  Text text{"Hello through a read"};
  vl::ProtectionDomain domain(worker);
  const vl::MemoryRegion region =
      domain.register_memory(vl::mutable_bytes_of(text), vl::MemoryAccess::remote_read);
  export_memory(region.remote());
  std::cout << "Offering: " << view_of(text) << '\n';

  vl::QueuePair queue_pair(domain);
  worker.run(export_and_connect(queue_pair, "responder.vl", "requester.vl"));

  // This program takes no part in a read, and gets no completion for it.
  std::clog << "Press Enter once the requester has finished\n";
  std::cin.get();
}

}  // namespace

int main() { return run_example(respond); }
