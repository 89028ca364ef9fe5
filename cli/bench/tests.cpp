#include "bench/tests.hpp"

#include <vector>

namespace cli {

std::span<const BenchTest> bench_tests() {
  static const std::vector<BenchTest> all = [] {
    std::vector<BenchTest> tests;
    for (const auto family : {message_tests(), grant_tests(), queue_tests()}) {
      tests.insert(tests.end(), family.begin(), family.end());
    }
    return tests;
  }();
  return all;
}

}  // namespace cli
