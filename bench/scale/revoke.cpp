#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <optional>
#include <random>
#include <string>

#include "scale.hpp"

// Rounds of stopping a writer, ending its grant, reusing the memory and resuming the writer.

namespace scale {
namespace {

constexpr int rounds = 10'000;
constexpr std::size_t slot_size = mebibyte;
constexpr std::byte written{1};
constexpr std::byte reused{2};

/// Writes to each grant that it is sent until that fails, and then reports back.
void write_until_refused(vl::Transport transport, const Child::Announce& announce) {
  vl::Worker worker(context_for(transport));
  announce(worker.address().token());
  announce(std::to_string(::getpid()));
  vl::Endpoint control = worker.run(worker.accept());
  const std::vector<std::byte> data(slot_size, written);
  std::string token(4 * kibibyte, ' ');
  for (int round = 0; round < rounds; ++round) {
    const vl::TagInfo info = worker.run(control.tag_recv(0, vl::mutable_bytes_of(token)));
    const auto descriptor = vl::Descriptor::parse(token.substr(0, info.length));
    vl::Endpoint owner = worker.run(worker.connect(descriptor));
    const vl::RemoteMemory memory = owner.import(descriptor);
    worker.run(owner.write(memory, 0, data, {.notify = 0}));
    while (worker.run(vl::as_result(owner.write(memory, 0, data)))) {
    }
    worker.run(control.tag_send(0, vl::Bytes()));
  }
  worker.run(control.close());
}

/// A second mapping of allocated memory, which shows what lands there once its region has gone.
class Alias {
 public:
  explicit Alias(const vl::Region& region)
      : address_(::mremap(region.data(), 0, slot_size, MREMAP_MAYMOVE)) {
    if (address_ == MAP_FAILED) {
      cli::fail_errno("mremap");
    }
  }
  Alias(const Alias&) = delete;
  Alias& operator=(const Alias&) = delete;
  ~Alias() { ::munmap(address_, slot_size); }

  [[nodiscard]] vl::MutableBytes bytes() const {
    return {static_cast<std::byte*>(address_), slot_size};
  }

 private:
  void* address_;
};

void measure(vl::Transport transport, bool allocated) {
  Child writer([&](const Child::Announce& announce) { write_until_refused(transport, announce); });
  const vl::Context context = context_for(transport);
  vl::Worker conductor(context);
  vl::Endpoint control = connect(conductor, writer.announcement(patience));
  const pid_t pid = std::stoi(writer.announcement(patience));
  std::vector<std::byte> own(slot_size);
  std::minstd_rand random(std::random_device{}());
  std::vector<double> times;
  std::ptrdiff_t late = 0;
  for (int round = 0; round < rounds; ++round) {
    std::optional<vl::Worker> owner(std::in_place, context);
    vl::Region region = allocated ? context.allocate(slot_size) : context.register_memory(own);
    const auto alias = allocated ? std::make_optional<Alias>(region) : std::nullopt;
    const vl::MutableBytes memory = alias ? alias->bytes() : region.bytes();
    vl::Grant grant = owner->grant(region, vl::Access::write);
    const std::string token = grant.descriptor().token();
    conductor.run(control.tag_send(0, vl::bytes_of(token)));
    owner->run(vl::within(patience, grant.next_notice()));
    owner->run(vl::sleep_for(random() % 300 * 1us));
    if (int status = 0; ::kill(pid, SIGSTOP) != 0 || ::waitpid(pid, &status, WUNTRACED) != pid ||
                        !WIFSTOPPED(status)) {
      cli::fail("the writer could not be stopped");
    }

    const Clock::time_point start = Clock::now();
    switch (round % 4) {
      case 0:
        owner->run(grant.revoke());
        break;
      case 1:
        grant = vl::Grant();
        break;
      case 2:
        region = vl::Region();
        break;
      default:
        owner.reset();
    }
    times.push_back(Seconds(Clock::now() - start).count() * 1e3);

    std::ranges::fill(memory, reused);
    ::kill(pid, SIGCONT);
    // The owner's agent refuses what comes in frames.
    conductor.run(vl::within(patience, control.tag_recv(0, vl::MutableBytes())));
    late += std::ssize(memory) - std::ranges::count(memory, reused);
  }
  conductor.run(control.until_closed());
  writer.join(patience);
  const char* kind = allocated ? "allocated" : "registered";
  report(transport, fmt::format("Late bytes of a stopped writer, {}", kind),
         static_cast<double>(late), 0, fmt::format("{} rounds", rounds));
  report(transport, fmt::format("Longest revoke or destruction, {} (ms)", kind),
         std::ranges::max(times), 10,
         fmt::format("median {:.2f} ms, {} over 10 ms", median(times),
                     std::ranges::count_if(times, [](double time) { return time > 10; })));
}

}  // namespace

void measure_revoke(vl::Transport transport) {
  measure(transport, true);
  measure(transport, false);
}

}  // namespace scale
