#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <verbline/descriptor.hpp>

#include "support/data.hpp"

// Bytes that any process can check, and buffers that show a stray or a late byte.

namespace verbline::test {

inline constexpr std::size_t longest_payload = 1200 * kib;
inline constexpr std::size_t granted_size = 2 * mib;
inline constexpr std::size_t guard_size = 64;

/// The bytes from `position` on of an endless sequence, in which none is blank or poison.
Bytes content(std::uint64_t position, std::size_t size);

/// Where in that sequence a grant's bytes start. All writers write the same bytes to one place.
std::uint64_t origin_of(const Descriptor& grant);

/// What a buffer holds once nothing may touch it.
void fill_poison(MutableBytes bytes);
testing::AssertionResult is_poison(Bytes bytes);

/// Whether each byte is that of `content`, or else blank if it may be. Writers may be at work.
testing::AssertionResult holds_content(Bytes bytes, std::uint64_t position, bool may_be_blank);

/// Keeps the buffers of ended operations for a while, and fails the test if one changes.
class Quarantine {
 public:
  Quarantine() = default;
  Quarantine(const Quarantine&) = delete;
  Quarantine& operator=(const Quarantine&) = delete;
  ~Quarantine() { release(0); }

  void admit(Buffer buffer);

 private:
  void release(std::size_t keep);

  std::deque<Buffer> buffers_;
};

/// The buffer of one operation, between guard bytes. It starts out blank, or as a copy.
class Loan {
 public:
  Loan(Quarantine& quarantine, std::size_t size);
  Loan(Quarantine& quarantine, Bytes original);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  [[nodiscard]] MutableBytes bytes() const { return bytes_; }

 private:
  Quarantine* quarantine_;
  Buffer storage_;
  MutableBytes bytes_;
};

}  // namespace verbline::test
