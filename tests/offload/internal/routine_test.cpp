#include <gtest/gtest.h>

#include <algorithm>
#include <memory>

#include "offload/fields.hpp"
#include "offload/pipeline.hpp"
#include "offload/routines.hpp"
#include "support/effort.hpp"
#include "support/scenario.hpp"

// What the public API cannot choose: the routine for a guard, and where a transfer is cut.

namespace verbline::test {
namespace {

using detail::GuardRoutine;
using detail::Pipeline;

void expect_as_model(std::span<const GuardRoutine> routines, const SignatureDomain& domain) {
  const Buffer bytes = pattern(5000);
  Dice dice(1);
  for (std::size_t size = 0; size < 4200; size += size < 1100 ? 1 : 31) {
    const Bytes data = Bytes(bytes).subspan(dice.below(64), size);
    const std::uint64_t state = dice.word() & seed_of_ones(domain.type);
    const std::uint64_t expected = model::advance(domain, state, data);
    for (const GuardRoutine& routine : routines) {
      ASSERT_EQ(routine.update(state, data), expected) << routine.name << ", " << size << " bytes";
    }
  }
}

TEST(GuardRoutines, EveryCrc64AgreesWithTheModelAtEveryLength) {
  ASSERT_EQ(detail::crc64_routines().back().name, "tables");
  expect_as_model(detail::crc64_routines(), {.type = SignatureType::crc64_xp10});
}

TEST(GuardRoutines, EveryChecksumAgreesWithTheModelAtEveryLength) {
  ASSERT_EQ(detail::ip_checksum_routines().back().name, "vectors");
  expect_as_model(detail::ip_checksum_routines(), {.guard = DifGuard::ip_checksum});
}

TEST(GuardRoutines, ChecksumLosesNoCarryAndKeepsItsTwoZeros) {
  const Buffer ones(5 * mib, std::byte{0xff});
  const Buffer zeros(512);
  for (const GuardRoutine& routine : detail::ip_checksum_routines()) {
    EXPECT_EQ(routine.update(1, ones), 1U) << routine.name;
    EXPECT_EQ(routine.update(0, zeros), 0U) << routine.name;
    EXPECT_EQ(routine.update(0xffff, zeros), 0xffffU) << routine.name;
  }
}

void expect_exact_copies(const SignatureDomain& domain, bool fuses) {
  const detail::Fields fields(domain, fuses);
  const Buffer bytes = pattern(5000);
  for (std::size_t shift = 0; shift < 64; ++shift) {
    const Bytes data = Bytes(bytes).subspan(shift * 7 % 64, domain.block_size);
    Buffer out(bytes.size(), std::byte{0x5a});
    Buffer expected = out;
    std::ranges::copy(data, &expected[64 + shift]);
    ASSERT_EQ(fields.copy(data, &out[64 + shift]), model::advance(domain, domain.seed, data));
    ASSERT_EQ(out, expected);
  }
}

TEST(GuardRoutines, DifCopiesExactlyItsBlockInOnePassOrTwo) {
  for (const std::uint32_t size : block_sizes) {
    for (const std::uint64_t seed : {0U, 0xffffU}) {
      SCOPED_TRACE(testing::Message() << size << " bytes, seed " << seed);
      expect_exact_copies({.block_size = size, .seed = seed}, true);
      expect_exact_copies({.block_size = size, .seed = seed}, false);
    }
  }
}

TEST(Pipelines, GiveWhatTheModelDoesHoweverTheInputIsCut) {
  for (std::uint64_t seed = 0; seed < effort(2000U, 100'000U); ++seed) {
    SCOPED_TRACE(seed);
    Scenario scenario(2'000'000 + seed);
    const TransformOptions options = scenario.options();
    const detail::TransformAttrs recipe{.signature = options.signature,
                                        .cipher = std::optional<detail::Cipher>(options.crypto)};
    detail::Extent extent;
    ASSERT_EQ(recipe.locate({scenario.offset, scenario.length}, extent) == detail::MkeyStatus::none,
              scenario.place.has_value());
    if (!scenario.place || recipe.is_plain()) {
      continue;
    }
    const auto pipeline =
        std::make_unique<Pipeline>(recipe,
                                   scenario.outward ? detail::TransformDirection::to_wire
                                                    : detail::TransformDirection::to_memory,
                                   extent);
    Buffer all;
    const std::size_t longest = scenario.dice.size_up_to(scenario.input.size()) + 16;
    for (Bytes rest = scenario.input; !rest.empty();) {
      const Bytes piece = rest.first(scenario.dice.size_up_to(std::min(longest, rest.size())));
      const std::size_t before = all.size();
      all.resize(before + Pipeline::max_output(piece.size()));
      const std::size_t written = pipeline->run(piece, &all[before]).value();
      ASSERT_LE(written, Pipeline::max_output(piece.size()));
      all.resize(before + written);
      rest = rest.subspan(piece.size());
    }
    ASSERT_TRUE(same(all, scenario.expected.bytes));
    ASSERT_EQ(pipeline->error(), scenario.expected.error);
  }
}

}  // namespace
}  // namespace verbline::test
