#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

#include "ib/mlx5/stand_in.hpp"
#include "qp/offloads.hpp"

namespace verbline::test {

/// A queue pair with offloads on the stand-in, connected to itself.
class OnStandIn : public testing::Test {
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

  /// Executes `request`, and returns what the card received. Throws if the request fails.
  mlx5::Request given(const WorkRequest& request) {
    const std::size_t before = card.requests.size();
    side->start(request).get();
    EXPECT_EQ(card.requests.size(), before + 1);
    return card.requests.at(before);
  }

  mlx5::Request configured(const Mkey& mkey, const MkeyConfig& config) {
    return given(WorkRequest::configure_mkey(mkey.key(), config));
  }

  [[nodiscard]] Feature feature(std::string_view name) const {
    const std::vector<Feature> all = side->node.context().info().features;
    return *std::ranges::find(all, name, &Feature::name);
  }

  mlx5::Card card;
  std::optional<Side> side;
  std::optional<Memory> memory;
};

inline testing::AssertionResult is_only(const std::optional<std::vector<ibv_sge>>& list,
                                        LocalBuffer buffer) {
  return testing::AssertionResult(
      list && list->size() == 1 && list->front().addr == buffer.address &&
      list->front().length == buffer.length && list->front().lkey == buffer.key);
}

}  // namespace verbline::test
