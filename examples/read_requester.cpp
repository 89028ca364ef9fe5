// Reads a text from the memory of read_responder, and prints it.

#include "common.hpp"

namespace {

void request(vl::Worker& worker) {
  Text text{};
  vl::ProtectionDomain domain(worker);
  const vl::MemoryRegion target =
      domain.register_memory(vl::mutable_bytes_of(text), vl::MemoryAccess::local_write);

  vl::QueuePair queue_pair(domain);
  worker.run(export_and_connect(queue_pair, "requester.vl", "responder.vl"));

  worker.run(queue_pair.execute(vl::WorkRequest::read(target.local(), import_memory())));
  std::cout << "Read: " << view_of(text) << '\n';
}

}  // namespace

int main() { return run_example(request); }
