#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "qp/offloads.hpp"
#include "support/scenario.hpp"

// Random configurations, layouts and ranges, against the scalar model.

namespace verbline::test {
namespace {

/// A random layout of at least `size` bytes, and where in its memory each of them lies.
struct Scattering {
  Scattering(ProtectionDomain& domain, Dice& dice, std::size_t size)
      : memory(domain, (8 * size) + (64 * kib)) {
    const std::size_t count = 1 + dice.below(15);
    rounds =
        dice.one_in(2) ? 0 : static_cast<std::uint32_t>((size / 30'000) + dice.size_up_to(size));
    const std::size_t repeats = std::max(rounds, 1U);
    std::size_t left = (size + repeats - 1) / repeats;
    // From the end of the memory to its start, so that no order is taken for granted.
    std::size_t start = memory.bytes.size();
    std::vector<std::size_t> starts;
    while (left != 0) {
      const std::size_t length = entries.size() + 1 == count ? left : dice.size_up_to(left);
      const auto skip = static_cast<std::uint32_t>(dice.below(length + 1));
      start -= (repeats * (length + skip)) + dice.below(9);
      starts.push_back(start);
      list.push_back(memory.local(start, length));
      entries.push_back({list.back(), skip});
      left -= length;
    }
    for (std::size_t round = 0; round < repeats; ++round) {
      for (std::size_t index = 0; index < entries.size(); ++index) {
        const std::size_t length = list[index].length;
        for (std::size_t byte = 0; byte < length; ++byte) {
          places.push_back(starts[index] + (round * (length + entries[index].skip)) + byte);
        }
      }
    }
  }

  [[nodiscard]] MkeyConfig config(const TransformOptions& transform) const {
    MkeyConfig config{
        .access = mkey_rights, .signature = transform.signature, .crypto = transform.crypto};
    if (rounds == 0) {
      config.list = list;
    } else {
      config.interleaved = entries;
      config.repeat_count = rounds;
    }
    return config;
  }

  /// Its memory, with `bytes` at `offset` of the layout and nothing else.
  [[nodiscard]] Buffer holding(Bytes bytes, std::size_t offset) const {
    Buffer all = blank(memory.bytes.size());
    for (std::size_t index = 0; index < bytes.size(); ++index) {
      all[places[offset + index]] = bytes[index];
    }
    return all;
  }

  Memory memory;
  /// Zero for a list.
  std::uint32_t rounds = 0;
  std::vector<LocalBuffer> list;
  std::vector<InterleavedEntry> entries;
  std::vector<std::size_t> places;
};

class RandomMkeys : public OffloadTest {
 protected:
  void expect_as_model(Scenario& scenario, Role role) {
    const model::Place place = *scenario.place;
    Scattering layout(requester.domain, scenario.dice, place.offset + place.length);
    ASSERT_EQ(configure(mkey, layout.config(scenario.options())), success);
    const Buffer memory =
        layout.holding(scenario.outward ? scenario.input : scenario.expected.bytes, place.offset);
    Buffer wire = scenario.outward ? blank(scenario.length) : scenario.input;
    if (scenario.outward) {
      std::ranges::copy(memory, layout.memory.bytes.begin());
    }
    ASSERT_EQ(transfer(role, mkey, scenario.offset, wire), success);
    ASSERT_TRUE(same(wire, scenario.outward ? scenario.expected.bytes : scenario.input));
    ASSERT_TRUE(same(layout.memory.bytes, memory));
    ASSERT_EQ(mkey.take_error(), scenario.expected.error);
  }

  void expect_refused(Scenario& scenario, Role role) {
    const Scattering layout(requester.domain, scenario.dice,
                            (2 * (scenario.offset + scenario.length)) + 16);
    ASSERT_EQ(configure(mkey, layout.config(scenario.options())), success);
    Buffer wire = scenario.outward ? blank(scenario.length) : pattern(scenario.length);
    const Outcome outcome = transfer(role, mkey, scenario.offset, wire);
    ASSERT_TRUE(outcome == refusal(role) || outcome == refusal(role, Status::local_length_error))
        << outcome.message();
    ASSERT_TRUE(is_blank(scenario.outward ? wire : layout.memory.bytes));
    renew(offloading, offloading);
  }

  Mkey mkey;
};
ON_ROUTES(RandomMkeys, back_ends());

TEST_P(RandomMkeys, MoveWhatTheModelDoes) {
  const std::uint64_t count = route().on_card() ? effort(100U, 2000U) : effort(400U, 20'000U);
  for (std::uint64_t seed = 0; seed < count && !HasFailure(); ++seed) {
    Scenario scenario(seed);
    mkey = Mkey(requester.domain, {.max_entries = 16,
                                   .signature = scenario.recipe.signature.has_value(),
                                   .crypto = scenario.recipe.crypto.has_value()});
    const std::span<const Role> possible = roles(mkey, scenario.outward);
    const Role role = possible[scenario.dice.below(possible.size())];
    SCOPED_TRACE(testing::Message() << "the seed " << seed << ", " << role);
    scenario.place ? expect_as_model(scenario, role) : expect_refused(scenario, role);
  }
}

TEST(RandomTransforms, GiveWhatTheModelDoes) {
  std::map<std::string, int> seen;
  for (std::uint64_t seed = 0; seed < effort(2000U, 100'000U); ++seed) {
    SCOPED_TRACE(seed);
    const Scenario scenario(1'000'000 + seed);
    const Transform transform(scenario.options());
    Buffer out = blank(scenario.outward ? scenario.length : transform.memory_size(scenario.length));
    if (!scenario.place) {
      const Buffer in(scenario.outward ? transform.memory_size(scenario.length) : scenario.length);
      ASSERT_EQ(OUTCOME(scenario.outward ? transform.to_wire(in, out, scenario.offset)
                                         : transform.to_memory(in, out, scenario.offset)),
                Errc::invalid_argument);
      ASSERT_TRUE(is_blank(out));
      ++seen["refused"];
      continue;
    }
    const auto error = scenario.outward ? transform.to_wire(scenario.input, out, scenario.offset)
                                        : transform.to_memory(scenario.input, out, scenario.offset);
    ASSERT_TRUE(same(out, scenario.expected.bytes));
    ASSERT_EQ(error, scenario.expected.error);
    ++seen[error ? "error " + std::to_string(static_cast<int>(error->kind)) : "clean"];
    seen["offset"] += scenario.offset != 0 ? 1 : 0;
  }
  for (const char* kind : {"refused", "clean", "error 0", "error 1", "error 2", "offset"}) {
    EXPECT_GT(seen[kind], 10) << "too few scenarios are of the kind " << kind;
  }
}

}  // namespace
}  // namespace verbline::test
