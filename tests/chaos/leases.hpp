#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "chaos/actor.hpp"

// A holder asks for a lease in a call with `lease_id`, and then writes and reads through the lease
// until the owner revokes it.

namespace verbline::test {

/// The header of the call.
struct LeaseRequest {
  /// The lease's entry in `Board::notices`.
  std::uint32_t number = 0;
  /// Not zero if the holder means to end with a cancelled write; see `Board::confirmed_writes`.
  std::uint32_t will_cancel = 0;

  /// Where in `content` the lease's bytes start.
  [[nodiscard]] std::uint64_t origin() const { return std::uint64_t{number} * 7919; }
};

/// The header of the response. The key names no lease if the owner has no memory free.
struct LeaseOffer {
  LeaseKey key;
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();
};

/// The value of a notice says what the memory and the notice's data must hold.
struct LeasedWrite {
  static LeasedWrite of(const Notice& notice) {
    return value_of<LeasedWrite>(bytes_of(notice.value));
  }
  [[nodiscard]] std::uint64_t value() const { return value_of<std::uint64_t>(bytes_of(*this)); }
  [[nodiscard]] Bytes data() const { return content(value(), data_size); }

  std::uint32_t offset = 0;
  std::uint16_t data_size = 0;
  /// The writes through one lease count from 1.
  std::uint16_t number = 0;
};

/// Asks for `count` leases, one after the other, and uses each.
Task<> use_leases(Actor& actor, Endpoint& peer, std::size_t count);

/// A grant of several regions, which is divided among its leases so that none shares a byte.
struct LeasedGrant {
  enum class Kind : std::uint8_t { allocated, registered, mixed, strict };

  LeasedGrant(Worker& owner, Kind chosen);

  /// Revokes the grant with its leases, and grants the same regions again.
  void renew();

  Worker* worker;
  Kind kind;
  std::deque<Buffer> own;
  std::vector<Region> regions;
  Grant grant;
  /// Each lease lies in one share, which is blank while it is free.
  std::array<bool, 2> is_share_taken{};
};

/// The owner's side: one grant of each kind.
class LeasedGrants {
 public:
  explicit LeasedGrants(Actor& actor);

  /// Makes the lease that `call` asks for, and checks its memory and notices to the end.
  Task<> serve(ActiveMessage call);

 private:
  Actor* actor_;
  std::deque<LeasedGrant> grants_;
};

}  // namespace verbline::test
