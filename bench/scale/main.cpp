#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <span>
#include <string>

#include "scale.hpp"

namespace scale {
namespace {

struct Measurement {
  std::string_view name;
  void (*run)(vl::Transport);
};

constexpr std::array measurements{
    Measurement{"death", measure_death},       Measurement{"flood", measure_flood},
    Measurement{"matching", measure_matching}, Measurement{"drain", measure_drain},
    Measurement{"idle", measure_idle},         Measurement{"batch", measure_batch},
    Measurement{"revoke", measure_revoke},     Measurement{"leases", measure_leases},
    Measurement{"regions", measure_regions},   Measurement{"start", measure_start}};

void run(std::span<const std::string_view> names) {
  for (const std::string_view name : names) {
    if (std::ranges::find(measurements, name, &Measurement::name) == measurements.end()) {
      cli::fail_usage(
          "unknown name '{}'; the known ones are death, flood, matching, drain, idle, batch, "
          "revoke, leases, regions and start",
          name);
    }
  }
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  fmt::print("| Transport | Measure | Figure | At most | Details |\n|---|---|---|---|---|\n");
  std::fflush(stdout);
  for (const Measurement& each : measurements) {
    for (const vl::Transport transport : {vl::Transport::shm, vl::Transport::tcp}) {
      if (names.empty() || std::ranges::find(names, each.name) != names.end()) {
        Child([&](const Child::Announce& /*announce*/) { each.run(transport); }).join(4 * patience);
      }
    }
  }
}

}  // namespace

vl::Context context_for(vl::Transport transport) {
  return vl::Context({.transports = transport, .interfaces = "lo"});
}

vl::Endpoint connect(vl::Worker& worker, std::string_view token) {
  return worker.run(vl::within(patience, worker.connect(vl::Descriptor::parse(token))));
}

void report(vl::Transport transport, std::string_view what, double figure, double most,
            std::string_view details) {
  fmt::print("| {} | {} | {:.2f} | {}{} | {} |\n", to_string(transport), what, figure, most,
             figure > most ? ", missed" : "", details);
  std::fflush(stdout);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

std::size_t memory_status(std::string_view name) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != name;) {
  }
  std::size_t kibibytes = 0;
  if (!(status >> kibibytes)) {
    cli::fail("/proc/self/status has no {}", name);
  }
  return kibibytes * kibibyte;
}

Growth::Growth() : start_(memory_status("VmRSS:")) {
  if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush)) {
    cli::fail("cannot reset the peak of resident memory");
  }
}

double Growth::mebibytes() const {
  return static_cast<double>(std::max(memory_status("VmHWM:"), start_) - start_) / mebibyte;
}

}  // namespace scale

int main(int count, char** words) {
  try {
    scale::run(std::vector<std::string_view>(words + 1, words + count));
  } catch (const std::exception& error) {
    fmt::print(stderr, "bench-scale: {}\n", error.what());
    return 1;
  }
}
