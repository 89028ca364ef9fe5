// `bench`: agrees on the plan, connects the two sides and prints the results.

#include <algorithm>

#include "bench/measure.hpp"
#include "bench/tests.hpp"
#include "bench/transforms.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "exchange.hpp"
#include "json.hpp"
#include "pair.hpp"

namespace cli {
namespace {

constexpr std::uint64_t max_operation_size = std::uint64_t{1} << 40U;
constexpr std::uint64_t max_window = 65'536;

const BenchTest& find_test(std::string_view name) {
  std::string known;
  for (const BenchTest& test : bench_tests()) {
    if (test.name == name) {
      return test;
    }
    known += fmt::format("{}{}", known.empty() ? "" : ", ", test.name);
  }
  for (const TransformTest& test : transform_tests()) {
    known += fmt::format(", {}", test.name);
  }
  fail_usage("unknown test '{}'; the tests are {}", name, known);
}

/// Returns what is wrong with `plan`, or an empty string if it is valid.
std::string find_problem(const BenchTest& test, const Plan& plan) {
  if (test.size_is_fixed && plan.size != test.default_size) {
    return fmt::format("--size must be {} for {}", test.default_size, test.name);
  }
  if (plan.size == 0 || plan.size > max_operation_size / test.pieces) {
    return fmt::format("--size must be from 1 to {}", max_operation_size / test.pieces);
  }
  if (plan.iterations == 0) {
    return "--iterations must be at least 1";
  }
  if (plan.window == 0 || plan.window > max_window) {
    return fmt::format("--window must be from 1 to {}", max_window);
  }
  if (plan.window > 1 && test.shape == BenchTest::Shape::ping_pong) {
    return fmt::format("--window must be 1, since {} waits for each answer", test.name);
  }
  if (plan.memory != MemoryKind::user && plan.memory != MemoryKind::shared) {
    return "--memory must be user or shared";
  }
  return {};
}

Plan make_plan(const BenchTest& test, const BenchOptions& options) {
  if (options.block) {
    fail_usage("--block is for the transforms, and not for {}", test.name);
  }
  const bool stream = test.streams();
  Plan plan{.size = options.size.value_or(test.default_size),
            .window = options.window.value_or(stream ? 32 : 1),
            .memory = options.memory.value_or(test.default_memory)};
  // By default, about a second's work.
  const std::uint64_t fitting =
      2048 * mebibyte / test.pieces / std::max<std::uint64_t>(plan.size, 1);
  plan.iterations = options.iterations.value_or(
      std::clamp<std::uint64_t>(fitting, 10, stream ? 1'000'000 : 100'000));
  if (const std::string problem = find_problem(test, plan); !problem.empty()) {
    fail_usage("{}", problem);
  }
  return plan;
}

/// The leader sends the test's name and the plan. The follower replies with an error message, which
/// is empty if it accepts them.
vl::Task<> send_plan(const BenchTest& test, const Plan& plan, vl::Endpoint& peer, Seconds timeout) {
  co_await peer.tag_send(name_tag, vl::bytes_of(test.name));
  co_await peer.tag_send(plan_tag, vl::bytes_of(plan));
  const std::string refusal = co_await receive_text(peer, answer_tag);
  if (!refusal.empty()) {
    co_await close_quietly(peer, timeout);
    fail("the listening side refused: {}", refusal);
  }
}

vl::Task<Plan> receive_plan(const BenchTest& test, vl::Endpoint& peer, Seconds timeout) {
  Plan plan;
  const std::string name = co_await receive_text(peer, name_tag);
  const vl::TagInfo message = co_await peer.tag_recv(plan_tag, vl::mutable_bytes_of(plan));
  std::string refusal = find_problem(test, plan);
  if (message.length != sizeof plan) {
    refusal = "the two sides are of different versions";
  } else if (name != test.name) {
    refusal = fmt::format("one side runs {} and the other {}", test.name, name);
  }
  co_await send_text(peer, answer_tag, refusal);
  if (!refusal.empty()) {
    co_await close_quietly(peer, timeout);
    fail("refused the connecting side: {}", refusal);
  }
  co_return plan;
}

std::string describe(const Figures& figures) {
  const Plan& plan = figures.plan;
  std::string text = fmt::format(
      "{} over {}: {}, window {}, {} memory, {} iterations\n  latency    {:.3f} us", figures.test,
      describe_transport(figures.transport, figures.encrypted), format_size(plan.size), plan.window,
      to_string(plan.memory), plan.iterations, figures.latency_us);
  if (figures.percentiles) {
    text += fmt::format(" (p50 {:.3f}, p99 {:.3f})", figures.percentiles->p50_us,
                        figures.percentiles->p99_us);
  }
  text += fmt::format("\n  bandwidth  {:.4g} GB/s", figures.gb_per_s);
  if (figures.bare) {
    text +=
        fmt::format("\n  bare loop  {:.4g} GB/s ({})", figures.bare->gb_per_s, figures.bare->name);
  }
  return text + fmt::format("\n  rate       {:.4g} M/s\n  data       {}", figures.mmsg_per_s,
                            figures.verified ? "verified" : "WRONG");
}

std::string describe(const TransformFigures& figures) {
  return fmt::format(
      "{}: {} in blocks of {}, {} iterations\n  bandwidth  {:.4g} GB/s\n"
      "  bare loop  {:.4g} GB/s ({})\n  ratio      {:.2f}\n  data       {}",
      figures.test, format_size(figures.size), figures.block, figures.iterations, figures.gb_per_s,
      figures.bare_gb_per_s, figures.bare, figures.ratio(),
      figures.verified ? "verified" : "WRONG");
}

template <class Results>
void print_results(const Results& figures, const BenchOptions& options) {
  if (!options.listen) {
    print(options.json ? to_json(figures) : describe(figures));
  }
  if (!figures.verified) {
    fail("the data that arrived differs from what was sent");
  }
}

/// One run of a benchmark that has two sides: the leader, which measures, and the follower.
class Run {
 public:
  explicit Run(const BenchOptions& options)
      : options_(options),
        test_(find_test(options.test)),
        plan_(make_plan(test_, options)),
        timeout_(options.connecting.timeout) {}

  Figures perform() {
    Role leader{std::bind_front(&Run::lead, this)};
    Role follower{std::bind_front(&Run::follow, this)};
    if (!options_.cpus.empty()) {
      leader.cpu = options_.cpus.front();
      follower.cpu = options_.cpus.back();
    }
    if (options_.sleep) {
      leader.waiting = follower.waiting = Waiting::on_event_fd;
    } else if (leader.cpu != follower.cpu) {
      leader.waiting = follower.waiting = Waiting::polling;
    }
    if (options_.listen) {
      run_alone(follower);
    } else if (options_.connect) {
      run_alone(leader);
    } else {
      run_pair(options_.connecting, leader, follower);
    }
    return figures_;
  }

 private:
  void run_alone(const Role& role) {
    const std::string& address = options_.listen ? *options_.listen : *options_.connect;
    if (vl::SocketAddress::parse(address).protocol() == vl::SocketAddress::Protocol::ucx) {
      fail_usage("bench measures Verbline's own transports; ucx_perftest measures UCX");
    }
    pin_to(role.cpu);
    vl::Worker worker(vl::Context({.transports = options_.connecting.transports}));
    vl::Endpoint peer;
    if (options_.listen) {
      vl::Listener listener = worker.listen(*options_.listen);
      print("listening on " + to_string(listener.address()));
      peer = worker.run(listener.accept());
    } else {
      peer = worker.run(vl::within(timeout_, worker.connect(*options_.connect)));
    }
    run_role(role, worker, peer, timeout_);
  }

  vl::Task<> lead(vl::Worker& worker, vl::Endpoint& peer) {
    co_await vl::within(timeout_, send_plan(test_, plan_, peer, timeout_));
    const SideContext context{worker, peer, plan_, true};
    figures_ = co_await measure(test_, context, timeout_);
  }

  vl::Task<> follow(vl::Worker& worker, vl::Endpoint& peer) {
    plan_ = co_await vl::within(timeout_, receive_plan(test_, peer, timeout_));
    const SideContext context{worker, peer, plan_, false};
    figures_ = co_await measure(test_, context, timeout_);
  }

  const BenchOptions& options_;
  const BenchTest& test_;
  Plan plan_;
  Seconds timeout_;
  Figures figures_;
};

}  // namespace

void bench(const BenchOptions& options) {
  const std::span<const TransformTest> transforms = transform_tests();
  const auto transform = std::ranges::find(transforms, options.test, &TransformTest::name);
  if (transform != transforms.end()) {
    print_results(measure(*transform, options), options);
  } else {
    print_results(Run(options).perform(), options);
  }
}

std::string describe_bench_tests() {
  std::string text = "Tests:";
  for (const BenchTest& test : bench_tests()) {
    text += fmt::format("\n  {:<11}{} ({}, {} memory)", test.name, test.summary,
                        format_size(test.default_size), to_string(test.default_memory));
  }
  text += "\nTransforms, each beside a bare loop of ISA-L or libgcrypt (256 KiB):";
  for (const TransformTest& test : transform_tests()) {
    text += fmt::format("\n  {:<11}{}", test.name, test.summary);
  }
  return text;
}

}  // namespace cli
