#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <vector>
#include <verbline/result.hpp>

#include "net/ip_address.hpp"
#include "qp/soft/soft_device.hpp"
#include "transport/message_channel.hpp"

namespace verbline::detail {

inline constexpr std::size_t max_datagram = 4 * kib;

/// The first bytes of every UD receive, which hold the global route header.
using RouteHeader = std::array<std::byte, 40>;

/// Precedes the message in a `datagram` frame.
struct DatagramHead {
  std::uint32_t source = 0;
  std::uint32_t qkey = 0;
  std::uint32_t immediate = 0;
  std::uint8_t has_immediate = 0;
  std::uint8_t solicited = 0;
  std::uint8_t has_header = 0;
  std::uint8_t service_level = 0;
  RouteHeader header{};
};

/// Names the device of another process, or this device.
struct PeerDevice {
  auto operator<=>(const PeerDevice&) const = default;

  /// Zero for this host.
  Gid host{};
  std::uint32_t slot = 0;
};

/// Carries the datagrams of all UD QPs of a software device. It makes one link to each device that
/// they send to, when the first datagram is sent.
class DatagramPort : NonMovable {
 public:
  /// Starts to make a link. The callback runs later, unless the token is triggered first.
  using Connect = std::function<void(const PeerDevice&, std::stop_token,
                                     std::function<void(Result<EstablishedLink>)>)>;

  DatagramPort(SoftDevice& device, Connect connect);
  ~DatagramPort();

  /// Takes a link that another device's port has made.
  void accept(EstablishedLink established_link);

  /// Whether a datagram for `peer` has to wait, because the peer is behind with the earlier ones.
  /// If the peer takes none for a second, datagrams no longer wait, and `send` drops them.
  [[nodiscard]] bool must_wait(const PeerDevice& peer);

  /// `frame` is a `DatagramHead` and the message.
  void send(const PeerDevice& peer, std::uint32_t queue_pair, std::vector<std::byte> frame);

  [[nodiscard]] bool has_unsent() const noexcept;

 private:
  class Outgoing;
  class Incoming;

  void drop(std::uint64_t queue_pair, std::string_view why);

  SoftDevice* device_;
  Connect connect_;
  std::map<PeerDevice, std::unique_ptr<Outgoing>> outgoing_;
  std::map<const Incoming*, std::unique_ptr<Incoming>> incoming_;
};

}  // namespace verbline::detail
