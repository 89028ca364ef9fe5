// Writes a text into the memory of write_responder.

#include "common.hpp"

namespace {

void request(vl::Worker& worker) {
  Text text{"Hello through a write"};
  vl::ProtectionDomain domain(worker);
  const vl::MemoryRegion source =
      domain.register_memory(vl::mutable_bytes_of(text), vl::MemoryAccess::none);

  vl::QueuePair queue_pair(domain);
  worker.run(export_and_connect(queue_pair, "requester.vl", "responder.vl"));

  // The write completes when the bytes are in the responder's memory.
  worker.run(queue_pair.execute(vl::WorkRequest::write(source.local(), import_memory())));
  std::cout << "Wrote: " << view_of(text) << '\n';
}

}  // namespace

int main() { return run_example(request); }
