#include "support/queue_end.hpp"

#include <sstream>
#include <string>

namespace verbline::test {

QueueEnd::QueueEnd(Worker& worker, std::size_t size, QueuePairOptions options)
    : bytes(size),
      domain(worker),
      region(domain.register_memory(bytes, MemoryAccess::local_write | MemoryAccess::remote_write |
                                               MemoryAccess::remote_read |
                                               MemoryAccess::remote_atomic |
                                               MemoryAccess::bind_window)),
      completions(worker) {
  options.send_completions = options.receive_completions = &completions;
  pair = QueuePair(domain, options);
}

void QueueEnd::connect(QueueEnd& other) {
  pair.connect(other.pair.descriptor());
  other.pair.connect(pair.descriptor());
}

RemoteAddress QueueEnd::connect(Channel& line) {
  line.tell(pair.descriptor());
  tell_address(line, region.remote());

  const Descriptor theirs = line.hear_descriptor();
  const RemoteAddress memory = hear_address(line);
  pair.connect(theirs);
  return memory;
}

void tell_address(const Channel& line, RemoteAddress address) {
  line.tell(std::to_string(address.address) + ' ' + std::to_string(address.key));
}

RemoteAddress hear_address(Channel& line) {
  RemoteAddress address(0, 0);
  std::istringstream(line.hear()) >> address.address >> address.key;
  return address;
}

testing::AssertionResult failed_as(const Outcome& outcome, Status status) {
  return testing::AssertionResult(outcome.error && outcome.error->code() == status)
         << "it ended with " << testing::PrintToString(outcome) << ", not " << status;
}

template class Pending<Completion>;
template Pending<Completion>::Pending(Worker&, QueuePairExecute);
template Pending<Completion>::Pending(Worker&, Task<Completion>);

}  // namespace verbline::test
