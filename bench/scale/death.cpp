#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <string>
#include <thread>

#include "scale.hpp"

// The time from a peer's SIGKILL to the failure of a receive that is tied to it.

namespace scale {
namespace {

/// It announces its address, and then the time of its death.
void die(vl::Transport transport, bool leaves_child, const Child::Announce& announce) {
  vl::Worker worker(context_for(transport));
  announce(worker.address().token());
  const vl::Endpoint peer = worker.run(worker.accept());
  // Without the fork handlers, which would close the sockets.
  if (leaves_child && ::_Fork() == 0) {
    std::this_thread::sleep_for(500ms);
    ::_exit(0);
  }
  worker.run(vl::sleep_for(20ms));
  announce(std::to_string(Clock::now().time_since_epoch().count()));
  std::raise(SIGKILL);
}

double milliseconds_to_notice(vl::Transport transport, bool polls, bool leaves_child) {
  Child child([&](const Child::Announce& announce) { die(transport, leaves_child, announce); });
  vl::Worker worker(context_for(transport));
  vl::Endpoint peer = connect(worker, child.announcement(patience));
  auto receive = vl::as_result(peer.tag_recv(0, vl::MutableBytes()));
  const auto result = polls ? worker.polling(std::move(receive)) : worker.run(std::move(receive));
  const Clock::time_point noticed = Clock::now();
  if (result || result.error().code() != vl::Errc::peer_lost) {
    cli::fail("the receive did not fail with peer_lost");
  }
  const Clock::time_point died(Clock::duration(std::stoll(child.announcement(patience))));
  return Seconds(noticed - died).count() * 1e3;
}

void measure(vl::Transport transport, std::string_view how, bool polls, bool leaves_child) {
  std::vector<double> times(100);
  std::ranges::generate(times,
                        [&] { return milliseconds_to_notice(transport, polls, leaves_child); });
  report(transport, fmt::format("Longest time to notice a death, {} (ms)", how),
         std::ranges::max(times), 100, fmt::format("median {:.2f} ms", median(times)));
}

}  // namespace

void measure_death(vl::Transport transport) {
  measure(transport, "asleep", false, false);
  measure(transport, "polling", true, false);
  measure(transport, "while its child holds its sockets", false, true);
}

}  // namespace scale
