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
  meeting_tag
};

/// What one side of a run works with.
struct Setting {
  vl::Worker& worker;
  vl::Endpoint& peer;
  Plan plan;
  /// True on the side that starts each operation and holds the clock.
  bool leads = false;
};

/// What one operation costs without a peer or a library.
struct Bare {
  std::string_view name;
  std::function<void()> once;
};

/// One process's part in a test. Both sides are prepared once. Then in each round both `load`, both
/// `run` and both `verify`, and neither starts a step before the other has ended the one before.
class Side {
 public:
  explicit Side(const Setting& setting)
      : worker_(setting.worker), peer_(setting.peer), plan_(setting.plan), leads_(setting.leads) {}
  Side(const Side&) = delete;
  Side& operator=(const Side&) = delete;
  virtual ~Side() = default;

  /// Gets memory, and exchanges grants.
  virtual vl::Task<> prepare() = 0;

  /// Performs `count` operations. This is what is timed, so on the leading side it ends only when
  /// their receiver has everything.
  virtual vl::Task<> run(std::uint64_t count) = 0;

  /// Fills `source_` with this round's pattern.
  virtual void load(std::uint64_t round);

  /// Whether `target_` holds what the other side loaded.
  [[nodiscard]] virtual bool verify(std::uint64_t round) const;

  /// For a test that is judged against such a loop. Only the leading side is asked, after its
  /// rounds.
  [[nodiscard]] virtual std::optional<Bare> bare() { return std::nullopt; }

 protected:
  /// For a side whose worker does all there is to do.
  static vl::Task<> nothing() { co_return; }

  /// Memory of the plan's kind, which lives as long as this side.
  vl::MutableBytes memory(std::size_t size);

  /// The same, granted to the other side through `grant_`. That side must call `import_grant`.
  vl::Task<vl::MutableBytes> granted_memory(std::size_t size, vl::Access access);

  /// Sets `remote_`.
  vl::Task<> import_grant();

  /// Runs `work`, and then the receiving side tells the leading one that it has everything.
  vl::Task<> then_confirm(vl::Task<> work);

  /// Shares `count` operations out among as many tasks `play(share)` as the plan's window is wide.
  template <class Play>
  vl::Task<> in_lanes(std::uint64_t count, Play play) {
    vl::Scope lanes(worker_);
    const std::uint64_t width = std::min(plan_.window, count);
    for (std::uint64_t lane = 0; lane < width; ++lane) {
      lanes.spawn(play((count / width) + (lane < count % width ? 1 : 0)));
    }
    co_await lanes.join();
  }

  /// Awaits `start()` `count` times, with the plan's window of them in flight.
  template <class Start>
  vl::Task<> in_window(std::uint64_t count, Start start) {
    return in_lanes(count, [start](std::uint64_t share) { return repeat(share, start); });
  }

  template <class Start>
  static vl::Task<> repeat(std::uint64_t count, Start start) {
    for (; count > 0; --count) {
      co_await start();
    }
  }

  /// `count` round trips, which the leading side begins.
  template <class Send, class Receive>
  vl::Task<> ping_pong(std::uint64_t count, Send send, Receive receive) {
    if (leads_) {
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
  bool leads_;
  /// As in ucx_perftest, every operation in the window uses the same buffer.
  vl::MutableBytes source_;
  vl::MutableBytes target_;
  vl::Grant grant_;
  vl::RemoteMemory remote_;

 private:
  // A region must go before its memory.
  std::deque<Buffer> buffers_;
  std::deque<vl::Region> regions_;
};

}  // namespace cli
