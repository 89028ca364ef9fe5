#include "support/node.hpp"

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <vector>

#include "support/effort.hpp"

namespace verbline::test {
namespace {

using Clock = std::chrono::steady_clock;

thread_local std::vector<Node*> nodes;

/// Returns true if no node had work, and all are armed.
bool progress_or_arm() {
  std::size_t work = 0;
  for (Node* node : nodes) {
    work += node->paused ? 0 : node->progress();
  }
  return work == 0 &&
         std::ranges::all_of(nodes, [](Node* node) { return node->paused || node->arm(); });
}

/// Returns false if `limit` passed in silence.
bool sleep_on_nodes(std::chrono::milliseconds limit, int fd) {
  std::vector<pollfd> watches{{.fd = fd, .events = POLLIN, .revents = 0}};
  for (const Node* node : nodes) {
    watches.push_back({.fd = node->paused ? -1 : node->event_fd(), .events = POLLIN, .revents = 0});
  }
  return ::poll(watches.data(), watches.size(), static_cast<int>(limit.count())) != 0;
}

WorkerOptions with_help(WorkerOptions options, Helped helped) {
  options.agent = helped == Helped::by_agent;
  return options;
}

}  // namespace

void drive_until(const std::function<bool()>& done, int fd) {
  const auto deadline = Clock::now() + patience();
  while (!done()) {
    const bool may_sleep = progress_or_arm();
    if (may_sleep && done()) {
      return;
    }
    if (may_sleep && !sleep_on_nodes(patience(), fd)) {
      throw std::runtime_error("the wait timed out, with every worker asleep");
    }
    if (Clock::now() > deadline) {
      throw std::runtime_error("the wait timed out, though the workers kept waking");
    }
  }
}

void settle() {
  // A card works by itself, while every node sleeps.
  const std::chrono::milliseconds lull(is_verbs_run() ? 5 : 0);
  const auto deadline = Clock::now() + patience();
  while (!progress_or_arm() || sleep_on_nodes(lull, -1)) {
    if (Clock::now() > deadline) {
      throw std::runtime_error("the workers never came to rest");
    }
  }
}

void step(int turns) {
  for (std::size_t turn = 0; std::cmp_less(turn, turns); ++turn) {
    if (Node* node = nodes[turn % nodes.size()]; !node->paused) {
      node->progress();
    }
  }
}

void forget_nodes() { nodes.clear(); }

Node::Node(const ContextOptions& settings, const WorkerOptions& options, Helped helped)
    : Node(Context(settings), options, helped) {}

Node::Node(const Context& shared, const WorkerOptions& options, Helped helped)
    : Worker(shared, with_help(options, helped)) {
  nodes.push_back(this);
}

Node::~Node() { std::erase(nodes, this); }

template class Pending<void>;
template class Pending<TagInfo>;
template class Pending<Notice>;
template class Pending<Endpoint>;
template Pending<void>::Pending(Worker&, Task<>);
template Pending<void>::Pending(Worker&, TagSend);
template Pending<void>::Pending(Worker&, Transfer);
template Pending<void>::Pending(Worker&, EndpointWait);
template Pending<void>::Pending(Worker&, GrantRevoke);
template Pending<TagInfo>::Pending(Worker&, TagReceive);
template Pending<TagInfo>::Pending(Worker&, TagProbe);
template Pending<Notice>::Pending(Worker&, NextNotice);
template Pending<Endpoint>::Pending(Worker&, Task<Endpoint>);

}  // namespace verbline::test
