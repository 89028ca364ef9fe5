// Lets write_requester write into its memory, and prints what was written.

#include "common.hpp"

namespace {

void respond(vl::Worker& worker) {
  Text text{};
  vl::ProtectionDomain domain(worker);
  vl::MemoryRegion region = domain.register_memory(
      vl::mutable_bytes_of(text), vl::MemoryAccess::local_write | vl::MemoryAccess::remote_write);
  export_memory(region.remote());

  vl::QueuePair queue_pair(domain);
  worker.run(export_and_connect(queue_pair, "responder.vl", "requester.vl"));

  // Nothing polls here. The write still arrives, as it would on an RDMA device.
  std::clog << "Press Enter once the requester has finished\n";
  std::cin.get();

  region.deregister();  // Now no more writes can arrive.
  std::cout << "The requester wrote: " << view_of(text) << '\n';
}

}  // namespace

int main() { return run_example(respond); }
