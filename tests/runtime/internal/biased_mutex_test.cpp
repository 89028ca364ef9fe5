#include "runtime/biased_mutex.hpp"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

namespace verbline::test {
namespace {

using detail::BiasedMutex;

/// Returns whether the bias was used.
bool lock(BiasedMutex& mutex) {
  const bool is_biased = mutex.try_lock_biased();
  if (!is_biased) {
    mutex.lock();
  }
  return is_biased;
}

bool becomes_biased(BiasedMutex& mutex) {
  bool is_biased = false;
  for (int round = 0; round < 1000; ++round) {
    is_biased = lock(mutex);
    mutex.unlock();
  }
  return is_biased;
}

// The mutexes are static, since they never free what they know of each thread.

TEST(BiasedMutex, ExcludesThreadsWhileTheBiasMovesBetweenThem) {
  static BiasedMutex mutex;
  constexpr int bursts = 100;
  constexpr int burst_length = 2000;
  std::uint64_t count = 0;
  std::uint64_t biased = 0;
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int burst = 0; burst < bursts; ++burst) {
        for (int round = 0; round < burst_length; ++round) {
          const bool is_biased = lock(mutex);
          biased += is_biased ? 1 : 0;
          ++count;
          mutex.unlock();
        }
        std::this_thread::sleep_for(std::chrono::microseconds(100));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(count, 3U * bursts * burst_length);
  EXPECT_GT(biased, 0U);
}

TEST(BiasedMutex, TimedLockFailsWhileTheFavouredThreadIsInside) {
  static BiasedMutex mutex;
  ASSERT_TRUE(becomes_biased(mutex));
  ASSERT_TRUE(mutex.try_lock_biased());
  EXPECT_FALSE(mutex.try_lock_biased());
  EXPECT_FALSE(mutex.try_lock_for(std::chrono::milliseconds(1)));
  EXPECT_FALSE(mutex.try_lock_for(std::chrono::milliseconds(1)));
  mutex.unlock();
  ASSERT_TRUE(mutex.try_lock_for(std::chrono::milliseconds(1)));
  mutex.unlock();
}

TEST(BiasedMutex, ForbiddenBiasDoesNotReturn) {
  static BiasedMutex mutex;
  ASSERT_TRUE(becomes_biased(mutex));
  mutex.lock();
  mutex.forbid_bias();
  mutex.unlock();
  EXPECT_FALSE(becomes_biased(mutex));
}

}  // namespace
}  // namespace verbline::test
