#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <vector>

namespace verbline::test {

/// Intercepts the library's calls of libibverbs while it exists. So a test can count the calls, and
/// can imitate a card with fewer features or a faulty peer. It sees only the devices that are
/// opened after it is created. No other thread may be using verbs.
class Spy {
 public:
  struct Registration {
    const ibv_pd* domain = nullptr;
    const void* memory = nullptr;
    std::size_t size = 0;
    std::uint64_t address = 0;
    unsigned access = 0;
    std::uint32_t remote_key = 0;
  };

  Spy();
  Spy(const Spy&) = delete;
  Spy& operator=(const Spy&) = delete;
  ~Spy();

  /// The registrations that allow remote access.
  [[nodiscard]] std::vector<Registration> exposures() const;

  /// From now on, the card does not answer the reads and writes of the first exposed memory.
  void silence_target() const;

  std::size_t devices_opened = 0;
  std::size_t doorbells = 0;
  std::size_t polls = 0;
  std::vector<Registration> registrations;
  /// The QPs that have not been destroyed.
  std::set<ibv_qp*> queue_pairs;
  /// The attributes of each transition to RTR.
  std::vector<ibv_qp_attr> paths;

  std::function<void(ibv_send_wr&)> on_send;
  std::function<void(ibv_qp_attr&)> on_path;
  std::function<void(ibv_wc&)> on_completion;
  /// Called before a QP is destroyed.
  std::function<void(const ibv_qp&)> on_destroy;
  /// The next receive that is the only completion of its poll is not reported.
  bool hides_a_receive = false;
  /// The next poll that finds completions loses them, and fails.
  bool fails_a_poll = false;
  bool lacks_reliable_pairs = false;
  bool lacks_windows = false;
  std::uint32_t most_inline = UINT32_MAX;
};

}  // namespace verbline::test
