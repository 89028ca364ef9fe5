// Sends a text and an immediate to send_responder.

#include "common.hpp"

namespace {

void request(vl::Worker& worker) {
  constexpr std::string_view text = "Hello through a send";
  constexpr std::uint32_t immediate = 42;

  vl::ProtectionDomain domain(worker);
  vl::QueuePair queue_pair(domain);
  worker.run(export_and_connect(queue_pair, "requester.vl", "responder.vl"));

  // Inline data is copied at once, so it needs no registered memory.
  const auto data = vl::LocalBuffer::unregistered(vl::bytes_of(text));
  const auto send = vl::WorkRequest::send_with_immediate(data, immediate, {.inline_data = true});
  worker.run(queue_pair.execute(send));
  std::cout << "Sent: " << text << '\n';
}

}  // namespace

int main() { return run_example(request); }
