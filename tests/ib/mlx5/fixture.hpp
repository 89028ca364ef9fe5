#pragma once

// These tests run the library's back end for cards on the device of `verbline run --as mlx5`, with
// its quirks. None of this has run on hardware.

#include <gtest/gtest.h>
#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "qp/offloads.hpp"

namespace verbline::test {

/// Makes the device a lesser card while it exists, and shows what the library asks of libmlx5.
struct Libmlx5Spy {
  Libmlx5Spy();
  Libmlx5Spy(const Libmlx5Spy&) = delete;
  Libmlx5Spy& operator=(const Libmlx5Spy&) = delete;
  ~Libmlx5Spy();

  std::function<void(mlx5dv_context&)> on_query;
  std::function<void()> on_destroy_mkey;
  /// The next mkey that is destroyed is given out again, with its number.
  bool reuses_an_mkey = false;
  bool has_mkeys = true;
  bool has_dc = true;

  /// How many setters each configuration of an mkey has had.
  std::vector<unsigned> setters;
  std::size_t copies = 0;
  std::size_t raw_wqes = 0;
  /// The byte of the last raw WQE that has its fence mode and its signalling.
  std::uint8_t raw_wqe_flags = 0;
  /// How many encryption keys the card holds.
  int deks = 0;
};

/// Runs the test again in a new process, because the device takes its quirks once. Returns whether
/// this is that process.
bool is_device_with(const char* quirks);

/// A queue pair with offloads, connected to itself.
class OnMlx5 : public testing::Test {
 protected:
  /// Creates the context and the QP. Call it after setting up `card`.
  void start(QueuePairOptions options = {}) {
    side.emplace(verbs_route());
    memory.emplace(side->domain, mib);
    renew(options);
  }

  void renew(QueuePairOptions options = {}) {
    options.offloads = true;
    side->qp = side->make(options);
    side->qp.connect(side->qp.parameters());
  }

  Outcome configure(const Mkey& mkey, const MkeyConfig& config) {
    return side->run(WorkRequest::configure_mkey(mkey.key(), config));
  }

  [[nodiscard]] Feature feature(std::string_view name) const {
    const std::vector<Feature> all = side->node.context().info().features;
    return *std::ranges::find(all, name, &Feature::name);
  }

  Libmlx5Spy card;
  std::optional<Side> side;
  std::optional<Memory> memory;
};

}  // namespace verbline::test
