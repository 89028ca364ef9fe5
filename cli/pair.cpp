#include "pair.hpp"

#include <poll.h>
#include <sched.h>

#include <verbline/combinators.hpp>
#include <verbline/scope.hpp>

#include "child.hpp"
#include "exchange.hpp"

namespace cli {
namespace {

vl::Task<> fail_when_gone(vl::Endpoint& peer, Seconds timeout) {
  co_await peer.until_closed();
  // A peer that closes has sent everything, but this side may still have to receive it.
  co_await vl::sleep_for(timeout);
  fail("{} left before the end", peer.name());
}

template <vl::Operation Work>
void run_on_event_fd(vl::Worker& worker, Work work) {
  vl::Scope scope(worker);
  scope.spawn(std::move(work));
  pollfd watch{.fd = worker.event_fd(), .events = POLLIN, .revents = 0};
  while (scope.size() != 0) {
    if (worker.progress() == 0 && worker.arm() && ::poll(&watch, 1, -1) < 0 && errno != EINTR) {
      fail_errno("cannot wait on the event fd");
    }
  }
  worker.run(scope.join());
}

vl::Worker local_worker(const ConnectSettings& connecting, const Role& role) {
  pin_to(role.cpu);
  // An RDMA device has its own network interface, so verbs cannot be restricted to loopback.
  const bool uses_verbs = connecting.transports.contains(vl::Transport::verbs);
  // The two processes cannot both have a port that the environment gives.
  return vl::Worker(
      vl::Context({.transports = connecting.transports, .interfaces = uses_verbs ? "" : "lo"}),
      {.port = 0});
}

}  // namespace

void pin_to(std::optional<unsigned> cpu) {
  if (!cpu) {
    return;
  }
  cpu_set_t set{};
  CPU_SET(*cpu, &set);
  if (::sched_setaffinity(0, sizeof set, &set) != 0) {
    fail("cannot run on CPU {}: it is absent, offline or not allowed to this process", *cpu);
  }
}

void run_role(const Role& role, vl::Worker& worker, vl::Endpoint& peer, Seconds timeout) {
  auto work = vl::when_any(role.work(worker, peer), fail_when_gone(peer, timeout));
  if (role.waiting == Waiting::polling) {
    worker.polling(std::move(work));
  } else if (role.waiting == Waiting::on_event_fd) {
    run_on_event_fd(worker, std::move(work));
  } else {
    worker.run(std::move(work));
  }
  worker.run(close_quietly(peer, timeout));
}

void run_pair(const ConnectSettings& connecting, const Role& here, const Role& there) {
  Child child([&](const Child::Announce& announce) {
    vl::Worker worker = local_worker(connecting, there);
    announce(worker.address().token());
    vl::Endpoint peer = worker.run(worker.accept());
    run_role(there, worker, peer, connecting.timeout);
  });
  vl::Worker worker = local_worker(connecting, here);
  const vl::Descriptor address = vl::Descriptor::parse(child.announcement(connecting.timeout));
  bool connected = false;
  try {
    vl::Endpoint peer = worker.run(vl::within(connecting.timeout, worker.connect(address)));
    connected = true;
    run_role(here, worker, peer, connecting.timeout);
    child.join(connecting.timeout);
  } catch (const vl::Error& error) {
    if (error.code() == vl::Errc::peer_lost || (!connected && child.is_ending())) {
      child.join(connecting.timeout);  // The child's error says more about the cause.
    }
    throw;
  }
}

}  // namespace cli
