#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// What the two programs of the user jobs have in common: the command line, the two processes, and
// the work that a job does on its buffers. verbline_jobs.cpp and ucp_jobs.cpp do the communication.

namespace jobs {

using Buffer = std::vector<std::byte>;

enum class Kind : std::uint8_t {
  round_trip,   ///< A message of `size` bytes goes each way.
  stream,       ///< Messages of `size` bytes go one way.
  requests,     ///< A short request asks for a reply of up to `size` bytes.
  page_writes,  ///< The client writes a batch of pages into the server's pool, and then says so.
  page_reads,   ///< The client reads a batch of pages from the server's pool.
};

/// One process's view of a job.
struct Job {
  Kind kind = Kind::round_trip;
  std::string transport;
  std::size_t size = 0;
  std::uint64_t iterations = 0;
  bool is_client = false;
  /// A socket to the other process, for setting up.
  int socket = -1;

  /// The iterations before the timed ones.
  [[nodiscard]] std::uint64_t warm_up() const noexcept { return (iterations / 10) + 1; }

  /// Sends `ours` to the other process, and returns what that process has sent.
  [[nodiscard]] std::string exchange(std::string_view ours) const;
};

/// The numbers of the iterations of one loop.
struct Steps {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

using Clock = std::chrono::steady_clock;

/// Each program defines this. It runs one side of the job, and returns the time of the timed steps.
Clock::duration run_side(const Job& job);

template <class Side>
Clock::duration time_side(const Job& job) {
  Side side(job);
  side.run({0, job.warm_up()});
  const Clock::time_point start = Clock::now();
  side.run({job.warm_up(), job.warm_up() + job.iterations});
  const Clock::duration time = Clock::now() - start;
  side.close();
  return time;
}

/// Writes all of `buffer`, whose size is a multiple of 8, with values that depend on `seed`.
void fill(std::span<std::byte> buffer, std::uint64_t seed) noexcept;

/// Reads all of `buffer`, and throws unless `fill` has written it with `seed`.
void check(std::span<const std::byte> buffer, std::uint64_t seed);

inline constexpr std::size_t request_size = 64;

/// A size between 16 bytes and `limit`. Each range from one power of two to the next is equally
/// likely.
std::size_t reply_size(std::uint64_t step, std::size_t limit) noexcept;

inline constexpr std::size_t pool_size = std::size_t{256} << 20U;
inline constexpr std::size_t batch_pages = 128;

/// Where a page of a batch lies in the pool. Consecutive batches do not overlap.
std::size_t page_offset(std::uint64_t step, std::size_t page, std::size_t page_size) noexcept;

/// The server's pool. Each page is filled with its offset as the seed.
Buffer make_pool(std::size_t page_size);

/// The seed of a page that the client writes.
constexpr std::uint64_t page_seed(std::uint64_t step, std::size_t page) noexcept {
  return (step * batch_pages) + page;
}

}  // namespace jobs
