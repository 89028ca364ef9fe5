#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <verbline/detail/ref.hpp>

#include "base/barrier.hpp"

namespace verbline::detail {

/// The right to touch a worker's links and all that their frames reach. It is a lock that is biased
/// towards the worker's thread, which takes it with two plain stores and a load.
///
/// The worker marks itself as inside, and then looks for the agent's claim. The agent makes its
/// claim, pays for both fences with a heavy barrier, and then looks for the mark. So at least one
/// sees the other. A claim stands until the worker next enters; meanwhile the agent works in
/// stretches under a mutex, and the worker waits for the present one at most. Each claim is good
/// for one stretch at least, so a worker that keeps entering cannot shut the agent out.
class Baton {
 public:
  /// Holds the baton for the worker's thread. These nest, and none is kept while user code runs.
  class Entry : Pinned {
   public:
    explicit Entry(Baton& baton) noexcept : baton_(&baton) { enter(); }

    /// With null there is nothing to hold.
    explicit Entry(Baton* baton) noexcept : baton_(baton) {
      if (baton_ != nullptr) [[likely]] {
        enter();
      }
    }

    ~Entry() {
      if (baton_ != nullptr) [[likely]] {
        baton_->entries_.store(outer_entries_, std::memory_order_release);
      }
    }

   private:
    void enter() noexcept {
      outer_entries_ = baton_->entries_.load(std::memory_order_relaxed);
      baton_->entries_.store(outer_entries_ + 1, std::memory_order_release);
      light_barrier();
      if (baton_->flags_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
        baton_->contend(outer_entries_);
      }
    }

    Baton* baton_;
    std::uint32_t outer_entries_ = 0;
  };

  enum class Claim : std::uint8_t { anew, standing };

  /// Holds it for the agent. A new claim fails if the worker stays inside, and a standing one if
  /// the worker has entered since.
  class Stretch : Pinned {
   public:
    Stretch(Baton& baton, Claim claim);
    ~Stretch();

    explicit operator bool() const noexcept { return lock_.owns_lock(); }

   private:
    Baton* baton_;
    std::unique_lock<std::mutex> lock_;
  };

  Baton(const Baton&) = delete;
  Baton& operator=(const Baton&) = delete;

  /// A cheaper entry for the start of an operation, which is never inside another. It runs
  /// `short_cut` and gives its result, or gives false if entering would take any effort.
  template <class ShortCut>
  [[gnu::always_inline]] bool try_quickly(const ShortCut& short_cut) {
    struct Leave {
      ~Leave() { entries->store(0, std::memory_order_release); }
      std::atomic<std::uint32_t>* entries;
    } const leave{&entries_};
    entries_.store(1, std::memory_order_release);
    light_barrier();
    return flags_.load(std::memory_order_relaxed) == 0 && short_cut();
  }

  /// For the worker's thread, before an agent starts.
  void expect_agent() noexcept;

  [[nodiscard]] bool is_claimed() const noexcept { return (flags_.load() & claimed) != 0; }

 protected:
  Baton() = default;
  ~Baton() = default;

  /// For whoever holds the baton: whether that is the agent.
  [[nodiscard]] bool agent_holds() const noexcept { return agent_holds_; }

  /// Runs on the worker's thread, when that has ended a claim.
  virtual void on_taken_back() noexcept = 0;

 private:
  static constexpr std::uint32_t claimed = 1;
  /// There are no heavy barriers, so the worker must fence for itself.
  static constexpr std::uint32_t unaided = 2;

  bool try_claim() noexcept;
  void contend(std::uint32_t outer_entries) noexcept;

  std::atomic<std::uint32_t> entries_ = 0;
  std::atomic<std::uint32_t> flags_ = 0;
  bool agent_holds_ = false;
  /// Whether the claim has succeeded. The mutex guards it.
  bool granted_ = false;
  std::mutex mutex_;
};

using Entry = Baton::Entry;

}  // namespace verbline::detail
