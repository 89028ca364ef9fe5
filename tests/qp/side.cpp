#include "qp/side.hpp"

#include <array>
#include <cstring>

namespace verbline::test {
namespace {

testing::AssertionResult is(const Completion& completion, const QueuePair& owner, std::uint64_t id,
                            Status status) {
  return testing::AssertionResult(completion.id == id && completion.status == status &&
                                  completion.queue_pair == owner.number())
         << "it is " << completion << "; wanted " << id << " of queue pair " << owner.number()
         << ": " << status;
}

}  // namespace

bool operator==(const Outcome& outcome, Status status) {
  return outcome.error ? outcome.error->code() == status : status == Status::success;
}

MemoryAccess without(MemoryAccess rights, MemoryAccess lacking) {
  return static_cast<MemoryAccess>(static_cast<unsigned>(rights) & ~static_cast<unsigned>(lacking));
}

std::uint64_t word_at(Bytes bytes, std::size_t offset) {
  std::uint64_t value = 0;
  std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

void set_word(MutableBytes bytes, std::size_t offset, std::uint64_t value) {
  std::memcpy(&bytes[offset], &value, sizeof value);
}

Memory::Memory(ProtectionDomain& domain, std::size_t size, MemoryAccess access) : bytes(size) {
  fill_blank(bytes);
  region = domain.register_memory(bytes, access);
}

testing::AssertionResult Memory::holds_only(Bytes data, std::size_t offset) const {
  if (auto result = is_blank(part(0, offset)); !result) {
    return result << " before the data";
  }
  if (auto result = is_blank(Bytes(bytes).subspan(offset + data.size())); !result) {
    return result << " after the data";
  }
  return same(part(offset, data.size()), data);
}

Side::Side(const Route& route, Helped helped) : node(route.options(), {}, helped) {}

QueuePair Side::make(QueuePairOptions options) {
  if (options.send_completions == nullptr) {
    options.send_completions = &send_cq;
  }
  if (options.receive_completions == nullptr) {
    options.receive_completions = &receive_cq;
  }
  return QueuePair(domain, options);
}

Completion Side::next_send() { return node.await(send_cq.next()); }

Completion Side::next_receive() { return node.await(receive_cq.next()); }

AsyncEvent Side::next_event() { return node.await(node.next_event()); }

testing::AssertionResult Side::sent(std::uint64_t id, Status status) {
  return is(next_send(), qp, id, status);
}

testing::AssertionResult Side::received(std::uint64_t id, Status status) {
  return is(next_receive(), qp, id, status);
}

testing::AssertionResult Side::reports(AsyncEvent::Kind kind) {
  const AsyncEvent event = next_event();
  return testing::AssertionResult(event == AsyncEvent{kind, qp.number()}) << "it is " << event;
}

testing::AssertionResult Side::has_no_completion() {
  settle();
  for (CompletionQueue* queue : {&send_cq, &receive_cq}) {
    if (const auto found = drain(*queue); !found.empty()) {
      return testing::AssertionFailure() << "there is " << testing::PrintToString(found);
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Side::is_quiet() {
  auto result = has_no_completion();
  if (const auto event = node.try_next_event()) {
    return testing::AssertionFailure() << "there is " << *event;
  }
  return result;
}

testing::AssertionResult Side::has_failed() {
  const auto deadline = std::chrono::steady_clock::now() + patience();
  while (qp.transport() == Transport::verbs && qp.state() != QueuePairState::error &&
         std::chrono::steady_clock::now() < deadline) {
  }
  return testing::AssertionResult(qp.state() == QueuePairState::error) << "it is " << qp.state();
}

Outcome Side::run(const WorkRequest& request) { return start(request).outcome(); }

Pending<Completion> Side::start(const WorkRequest& request) {
  return node.start(qp.execute(request));
}

Pending<Completion> Side::start_receive(BufferList buffers) {
  return node.start(qp.receive(buffers));
}

void Side::post_receive(BufferList buffers, std::uint64_t id) {
  qp.post(ReceiveWorkRequest(buffers, id));
}

RemoteAddress Side::bind(const MemoryWindow& window, LocalBuffer range, MemoryAccess access,
                         std::uint8_t tag) {
  start(WorkRequest::bind_window(window.key(tag), range, access)).get();
  return {allows(access, MemoryAccess::zero_based) ? 0 : range.address, window.key(tag)};
}

std::vector<Miskeyed> Side::miskeyed(Memory& memory) {
  const MemoryRegion& foreign =
      foreign_regions_.emplace_back(foreign_domain_.register_memory(memory.bytes, all_rights));
  const MemoryRegion stale = domain.register_memory(memory.bytes, all_rights);
  const std::uint64_t start = memory.remote().address;
  const auto altered = [&](const char* why, std::uint32_t bits) {
    return Miskeyed{why,
                    {start, 8, memory.region.local_key() ^ bits},
                    {start, memory.region.remote_key() ^ bits}};
  };
  return {{"a deregistered key", stale.local(0, 8), stale.remote()},
          {"another domain's key", foreign.local(0, 8), foreign.remote()},
          altered("a key with the wrong tag", 0x5a),
          altered("a key that was never made", 0x5a5a'5a00)};
}

void connect(QueuePair& one, QueuePair& other) {
  one.connect(other.descriptor());
  other.connect(one.descriptor());
  drive_until([&] { return one.transport() && other.transport(); });
}

std::vector<Completion> drain(CompletionQueue& queue) {
  std::vector<Completion> all;
  std::array<Completion, 64> batch{};
  while (const std::size_t count = queue.poll(batch)) {
    all.insert(all.end(), batch.begin(), batch.begin() + static_cast<std::ptrdiff_t>(count));
  }
  return all;
}

}  // namespace verbline::test
