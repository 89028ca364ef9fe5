#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <vector>

namespace verbline::test {

/// Stands between the library and libibverbs while it exists, so that a test can count for itself
/// what the card is asked, and can play a lesser card or a faulty peer. It sees the devices that
/// are opened after it. No other thread may be using verbs.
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

  /// Those that have a remote right.
  [[nodiscard]] std::vector<Registration> exposures() const;

  std::size_t doorbells = 0;
  std::vector<Registration> registrations;
  /// Those that have not been destroyed.
  std::set<ibv_qp*> queue_pairs;
  /// The attributes of each step to RTR.
  std::vector<ibv_qp_attr> paths;

  std::function<void(ibv_send_wr&)> on_send;
  std::function<void(ibv_qp_attr&)> on_path;
  bool lacks_reliable_pairs = false;
  bool lacks_windows = false;
  std::uint32_t most_inline = UINT32_MAX;
};

}  // namespace verbline::test
