#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <verbline/verbline.hpp>

#include "bench/figures.hpp"
#include "buffer.hpp"
#include "common.hpp"

namespace cli {

enum BenchTag : vl::Tag {
  data_tag,
  arrived_tag,
  name_tag,
  plan_tag,
  answer_tag,
  grant_tag,
  barrier_tag
};

/// The worker, connection and plan of one side of a run.
struct SideContext {
  vl::Worker& worker;
  vl::Endpoint& peer;
  Plan plan;
  /// True on the leader, which starts each operation and measures the time.
  bool is_leader = false;
};

/// A baseline: the work of one operation, without a peer or the library.
struct Bare {
  std::string_view name;
  std::function<void()> once;
};

/// One process's part in a test. Both sides call `prepare` once. In each round, both sides then
/// call `load`, `run` and `verify`, and neither side starts a step before the other has finished
/// the previous step.
class Side {
 public:
  explicit Side(const SideContext& context)
      : worker_(context.worker),
        peer_(context.peer),
        plan_(context.plan),
        is_leader_(context.is_leader) {}
  Side(const Side&) = delete;
  Side& operator=(const Side&) = delete;
  virtual ~Side() = default;

  /// Allocates memory, and exchanges grants.
  virtual vl::Task<> prepare() = 0;

  /// Performs `count` operations. This is the timed step, so on the leader it ends only when the
  /// receiver has all the data.
  virtual vl::Task<> run(std::uint64_t count) = 0;

  /// Fills `source_` with this round's pattern.
  virtual void load(std::uint64_t round);

  /// Whether `target_` holds what the other side loaded.
  [[nodiscard]] virtual bool verify(std::uint64_t round) const;

  /// The test's baseline, if it has one. It is called only on the leader, after the rounds.
  [[nodiscard]] virtual std::optional<Bare> bare() { return std::nullopt; }

 protected:
  /// The `run` of a passive side, whose worker serves the peer without any task.
  static vl::Task<> nothing() { co_return; }

  /// Allocates memory of the plan's kind, which is valid as long as this object.
  vl::MutableBytes memory(std::size_t size);

  /// Like `memory`, and grants the memory through `grant_`. The other side must call
  /// `import_grant`.
  vl::Task<vl::MutableBytes> granted_memory(std::size_t size, vl::Access access);

  /// Sets `remote_`.
  vl::Task<> import_grant();

  /// Runs `work`. The follower then confirms to the leader that it has received everything.
  vl::Task<> then_confirm(vl::Task<> work);

  /// Divides `count` operations among concurrent tasks, one for each slot of the plan's window.
  /// Each task is `run_task(its number of operations)`.
  template <class RunTask>
  vl::Task<> in_tasks(std::uint64_t count, RunTask run_task) {
    vl::Scope tasks(worker_);
    const std::uint64_t width = std::min(plan_.window, count);
    for (std::uint64_t task = 0; task < width; ++task) {
      tasks.spawn(run_task((count / width) + (task < count % width ? 1 : 0)));
    }
    co_await tasks.join();
  }

  /// Awaits `start()` `count` times, with as many operations in flight as the plan's window.
  template <class Start>
  vl::Task<> in_window(std::uint64_t count, Start start) {
    return in_tasks(count, [start](std::uint64_t operations) { return repeat(operations, start); });
  }

  template <class Start>
  static vl::Task<> repeat(std::uint64_t count, Start start) {
    for (; count > 0; --count) {
      co_await start();
    }
  }

  /// Makes `count` round trips, which the leader begins.
  template <class Send, class Receive>
  vl::Task<> ping_pong(std::uint64_t count, Send send, Receive receive) {
    if (is_leader_) {
      for (; count > 0; --count) {
        co_await send();
        co_await receive();
      }
    } else {
      for (; count > 0; --count) {
        co_await receive();
        co_await send();
      }
    }
  }

  vl::Worker& worker_;
  vl::Endpoint& peer_;
  Plan plan_;
  bool is_leader_;
  /// As in ucx_perftest, every operation in the window uses the same buffer.
  vl::MutableBytes source_;
  vl::MutableBytes target_;
  vl::Grant grant_;
  vl::RemoteMemory remote_;

 private:
  // A region must be destroyed before its memory.
  std::deque<Buffer> buffers_;
  std::deque<vl::Region> regions_;
};

}  // namespace cli
