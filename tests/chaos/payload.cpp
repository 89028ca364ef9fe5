#include "chaos/payload.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <utility>

namespace verbline::test {
namespace {

/// A prime, so that no page, frame or ring is a multiple of it.
constexpr std::size_t period = 65521;
constexpr int poison = 0xdd;

}  // namespace

Bytes content(std::uint64_t position, std::size_t size) {
  static const Buffer sequence = [] {
    std::mt19937 random(1);
    Buffer bytes(period + granted_size);
    for (std::size_t index = 0; index < bytes.size(); ++index) {
      bytes[index] =
          index < period ? static_cast<std::byte>(random() % 200) : bytes[index - period];
    }
    return bytes;
  }();
  return Bytes(sequence).subspan(position % period, size);
}

std::uint64_t origin_of(const Descriptor& grant) {
  return std::hash<std::string>()(grant.token()) % period;
}

void fill_poison(MutableBytes bytes) { std::memset(bytes.data(), poison, bytes.size()); }

testing::AssertionResult is_poison(Bytes bytes) {
  if (bytes[0] == std::byte{poison} &&
      std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) == 0) {
    return testing::AssertionSuccess();
  }
  return same(bytes, Buffer(bytes.size(), std::byte{poison})) << ", so it was written late";
}

// An agent may be storing the very bytes that are there already.
__attribute__((no_sanitize("thread", "address", "undefined"))) testing::AssertionResult
holds_content(Bytes bytes, std::uint64_t position, bool may_be_blank) {
  const std::byte* actual = bytes.data();
  const std::byte* expected = content(position, bytes.size()).data();
  const std::byte canary = blank(1)[0];
  for (std::size_t index = 0, size = bytes.size(); index < size; ++index) {
    if (const std::byte each = actual[index];
        each != expected[index] && (each != canary || !may_be_blank)) {
      return testing::AssertionFailure()
             << "byte " << index << " of " << size << " is " << std::to_integer<int>(each);
    }
  }
  return testing::AssertionSuccess();
}

void Quarantine::admit(Buffer buffer) {
  fill_poison(buffer);
  buffers_.push_back(std::move(buffer));
  release(64);
}

void Quarantine::release(std::size_t keep) {
  for (; buffers_.size() > keep; buffers_.pop_front()) {
    EXPECT_TRUE(is_poison(buffers_.front()));
  }
}

Loan::Loan(Quarantine& quarantine, std::size_t size)
    : quarantine_(&quarantine),
      storage_(blank(size + (2 * guard_size))),
      bytes_(MutableBytes(storage_).subspan(guard_size, size)) {}

Loan::Loan(Quarantine& quarantine, Bytes original) : Loan(quarantine, original.size()) {
  std::ranges::copy(original, bytes_.begin());
}

Loan::~Loan() {
  EXPECT_TRUE(is_blank(Bytes(storage_).first(guard_size)));
  EXPECT_TRUE(is_blank(Bytes(storage_).last(guard_size)));
  quarantine_->admit(std::move(storage_));
}

}  // namespace verbline::test
