#include <algorithm>
#include <sstream>

#include "scale.hpp"

// What a process pays for its first context and worker.

namespace scale {

void measure_start(vl::Transport transport) {
  std::vector<double> milliseconds;
  std::vector<double> mebibytes;
  for (int run = 0; run < 21; ++run) {
    Child child([&](const Child::Announce& announce) {
      const Growth growth;
      const Clock::time_point start = Clock::now();
      const vl::Worker worker(context_for(transport));
      const Seconds taken = Clock::now() - start;
      announce(fmt::format("{} {}", taken.count() * 1e3, growth.mebibytes()));
    });
    std::istringstream(child.announcement(patience)) >> milliseconds.emplace_back() >>
        mebibytes.emplace_back();
    child.join(patience);
  }
  report(transport, "Time to make a context and a worker (ms)", median(milliseconds), 2,
         fmt::format("at most {:.2f} ms", std::ranges::max(milliseconds)));
  report(transport, "Their resident memory (MiB)", median(mebibytes), 4,
         fmt::format("at most {:.2f} MiB", std::ranges::max(mebibytes)));
}

}  // namespace scale
