#pragma once

#include <chrono>
#include <cstddef>

#include "transport/copy_chooser.hpp"
#include "util/cpu.hpp"
#include "util/os/barrier.hpp"
#include "util/units.hpp"

namespace verbline::detail::shm {

/// Chooses between ordinary and streaming stores, for a long flow of bytes through a shared buffer.
///
/// An ordinary store first takes its cache line from the reader. Between cores that share no cache,
/// that takes twice as long as to pass the bytes through main memory. Between cores that share one,
/// it is much faster. Only the copies are timed, so the pace of the programs does not matter.
class StoreChooser {
 public:
  [[nodiscard]] bool streams() const noexcept {
    return chooser_.method() == CopyMethod::streaming_stores;
  }

  /// Returns `copy(streams())`, which copies `size` bytes into the buffer or returns false.
  template <class Copy>
  bool run(std::size_t size, const Copy& copy) noexcept {
    unsampled_ += size;
    if (unsampled_ < bytes_per_sample) [[likely]] {
      return copy(streams());
    }
    unsampled_ = 0;
    if (!may_gain_by_streaming()) {
      return copy(streams());
    }
    // The fences make the time include this copy's stores, and no others.
    full_barrier();
    const Clock::time_point start = Clock::now();
    const CopyMethod method = chooser_.begin(start);
    const bool result = copy(streams());
    full_barrier();
    if (const Clock::time_point end = Clock::now(); result && end - start <= max_sample_time) {
      chooser_.end(method, size, end);
    } else {
      chooser_.abandon();
    }
    return result;
  }

 private:
  /// It does not divide the size of a buffer, so the samples fall on all of its parts.
  static constexpr std::size_t bytes_per_sample = 184 * kib;
  /// A longer sample has been interrupted. It would outweigh hundreds of others.
  static constexpr std::chrono::microseconds max_sample_time{50};
  /// It counts only the samples, so a round still spans megabytes.
  static constexpr std::chrono::microseconds min_round_time{5};

  CopyChooser chooser_{CopyMethod::ordinary_stores, CopyMethod::streaming_stores, min_round_time};
  std::size_t unsampled_ = 0;
};

}  // namespace verbline::detail::shm
