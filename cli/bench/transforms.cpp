#include "bench/transforms.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <verbline/transform.hpp>

#include "bench/bare_loops.hpp"
#include "buffer.hpp"
#include "pair.hpp"
#include "pattern.hpp"

namespace cli {
namespace {

using enum vl::SignatureType;

constexpr std::uint64_t default_size = mebibyte / 4;
constexpr std::uint64_t max_size = 1024 * mebibyte;

/// The loops alternate in up to this many slices, so that a change in the machine's speed affects
/// them all equally.
constexpr std::uint64_t max_slices = 100;

TransformFigures plan(const TransformTest& test, const BenchOptions& options) {
  if (options.window || options.memory || options.sleep || options.listen || options.connect ||
      options.connecting.transports != vl::Transports()) {
    fail_usage("{} has no other side, and takes only --block, --size, --iterations and --cpus",
               test.name);
  }
  const std::uint64_t block = options.block.value_or(4096);
  if (std::ranges::count(vl::block_sizes, block) == 0) {
    fail_usage("--block must be one of {}", fmt::join(vl::block_sizes, ", "));
  }
  const std::uint64_t size = options.size.value_or(default_size / block * block);
  if (size == 0 || size % block != 0 || size > max_size) {
    fail_usage("--size must be a multiple of the block's {} bytes, up to 1 GiB", block);
  }
  return {.test = test.name,
          .block = block,
          .size = size,
          .iterations = options.iterations.value_or(
              std::clamp<std::uint64_t>(4096 * mebibyte / size, 10, 1'000'000))};
}

vl::Transform transform_for(const TransformTest& test, std::uint32_t block,
                            const vl::EncryptionKey& key) {
  vl::TransformOptions options;
  if (test.signature) {
    options.signature = {.wire = vl::SignatureDomain{.type = *test.signature, .block_size = block}};
  }
  if (test.encrypts) {
    options.crypto = {
        .key = &key, .order = vl::SignatureOrder::after_crypto, .data_unit_size = block};
  }
  return vl::Transform(options);
}

std::vector<BareLoop> baselines_of(const TransformTest& test, const TransformFigures& plan,
                                   vl::Bytes key) {
  if (test.encrypts) {
    return test.signature ? bare_xts_then_dif(plan.block, key, plan.size)
                          : bare_xts(plan.block, key);
  }
  if (test.signature == t10dif) {
    return bare_dif(plan.block);
  }
  return test.signature == crc32c ? bare_crc32c(plan.block) : bare_crc64(plan.block);
}

/// Returns, for each loop, the seconds that one run takes in the loop's median slice.
std::vector<double> time_loops(const std::vector<BareLoop>& loops, std::uint64_t iterations,
                               vl::Bytes from, vl::MutableBytes to) {
  const std::uint64_t slices = std::min(iterations, max_slices);
  std::vector<std::vector<double>> times(loops.size());
  for (std::uint64_t slice = 0; slice < slices; ++slice) {
    const std::uint64_t count = (iterations / slices) + (slice < iterations % slices ? 1 : 0);
    for (std::size_t index = 0; index < loops.size(); ++index) {
      loops[index].run(from, to);
      const Clock::time_point start = Clock::now();
      for (std::uint64_t done = 0; done < count; ++done) {
        loops[index].run(from, to);
      }
      times[index].push_back(Seconds(Clock::now() - start).count() / static_cast<double>(count));
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& each : times) {
    std::ranges::sort(each);
    medians.push_back(each[each.size() / 2]);
  }
  return medians;
}

/// Whether the transform produces the same bytes as `baseline` (unless that is null), and converts
/// them back to the original.
bool is_correct(const vl::Transform& transform, const BareLoop* baseline, vl::Bytes from) {
  const Buffer wire(transform.wire_size(from.size()));
  const Buffer back(from.size());
  if (transform.to_wire(from, wire.bytes()) || transform.to_memory(wire.bytes(), back.bytes()) ||
      !std::ranges::equal(back.bytes(), from)) {
    return false;
  }
  if (baseline == nullptr) {
    return true;
  }
  const Buffer other(wire.size());
  baseline->run(from, other.bytes());
  return std::ranges::equal(other.bytes(), wire.bytes());
}

}  // namespace

std::span<const TransformTest> transform_tests() {
  static constexpr std::array<TransformTest, 5> tests{{
      {.name = "dif", .summary = "Add T10-DIF fields", .signature = t10dif},
      {.name = "crc32c", .summary = "Add CRC32C fields", .signature = crc32c},
      {.name = "crc64", .summary = "Add CRC64-XP10 fields", .signature = crc64_xp10},
      {.name = "xts", .summary = "Encrypt with AES-256-XTS", .encrypts = true},
      {.name = "dif_xts",
       .summary = "Encrypt, and add T10-DIF fields",
       .signature = t10dif,
       .encrypts = true},
  }};
  return tests;
}

TransformFigures measure(const TransformTest& test, const BenchOptions& options) {
  TransformFigures figures = plan(test, options);
  pin_to(options.cpus.empty() ? std::nullopt : std::optional(options.cpus.front()));
  std::array<std::byte, 64> secret{};
  fill_pattern(secret, 1);
  const vl::EncryptionKey key(secret);
  const vl::Transform transform =
      transform_for(test, static_cast<std::uint32_t>(figures.block), key);
  const Buffer from(figures.size);
  const Buffer to(transform.wire_size(figures.size));
  fill_pattern(from.bytes(), 2);

  std::vector<BareLoop> loops = baselines_of(test, figures, secret);
  loops.push_back({"Transform", [&](vl::Bytes memory, vl::MutableBytes wire) {
                     static_cast<void>(transform.to_wire(memory, wire));
                   }});
  const std::vector<double> seconds =
      time_loops(loops, figures.iterations, from.bytes(), to.bytes());
  const auto best = std::min_element(seconds.begin(), seconds.end() - 1);
  const BareLoop& baseline = loops[static_cast<std::size_t>(best - seconds.begin())];
  const double gigabytes = static_cast<double>(figures.size) / 1e9;
  figures.latency_us = seconds.back() * 1e6;
  figures.gb_per_s = gigabytes / seconds.back();
  figures.bare = baseline.name;
  figures.bare_gb_per_s = gigabytes / *best;
  figures.verified =
      is_correct(transform, test.signature == crc64_xp10 ? nullptr : &baseline, from.bytes());
  return figures;
}

}  // namespace cli
