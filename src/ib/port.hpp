#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace verbline::detail::ib {

/// What the settings ask of a port. Each has been checked as far as that needs no device.
struct PortConfig {
  /// As "mlx5_0" or "mlx5_0:2". Empty for any.
  std::string device;
  std::optional<std::uint32_t> gid_index;
  std::optional<std::uint32_t> mtu;
  std::optional<std::uint32_t> read_depth;
  std::optional<std::uint32_t> max_inline;
  std::optional<std::uint32_t> service_level;
  std::optional<std::uint32_t> traffic_class;
  /// Those that the settings allow. Empty for all.
  std::vector<std::string> interfaces;
  /// Nothing may leave this host.
  bool confined = false;
};

struct Gid {
  enum class Kind : std::uint8_t { infiniband, roce_v1, roce_v2 };

  std::uint32_t index = 0;
  std::array<std::byte, 16> value{};
  Kind kind = Kind::infiniband;
  /// The network interface behind a RoCE GID.
  std::string interface;
};

/// What a device offers through `mlx5dv`. The three masks are its own.
struct Offloads {
  [[nodiscard]] bool has_signatures() const noexcept { return dif_guards != 0 || crc_types != 0; }

  bool is_mlx5 = false;
  bool mkeys = false;
  std::uint64_t block_sizes = 0;
  std::uint32_t dif_guards = 0;
  std::uint32_t crc_types = 0;
  bool crypto = false;
  /// An encrypting mkey may cover only one data unit.
  bool crypto_in_one_unit = false;
  std::uint64_t max_copy = 0;
  bool dc = false;
  std::uint8_t log_max_concurrent_streams = 0;
  std::uint8_t log_max_errored_streams = 0;
};

/// One port of one device: what it reports, and then what is chosen for it.
struct Port {
  [[nodiscard]] std::string name() const;

  std::string device;
  std::uint8_t number = 0;
  /// Why it cannot be used, if it cannot.
  std::string unavailable_reason;
  std::vector<Gid> gids;
  Gid gid;
  std::uint16_t lid = 0;
  std::uint32_t mtu = 0;
  /// Every packet must name its GIDs, as on a virtual function of an InfiniBand card.
  bool needs_route_header = false;

  /// How many reads and atomics of one queue pair may be unanswered.
  std::uint32_t read_depth = 0;
  std::uint32_t max_inline = 0;
  std::uint32_t max_buffers = 0;
  std::uint32_t max_requests = 0;
  /// These two are of a shared receive queue.
  std::uint32_t max_shared_buffers = 0;
  std::uint32_t max_shared_requests = 0;
  std::uint32_t max_completions = 0;
  std::uint32_t max_message = 0;
  bool has_windows = false;
  bool has_atomics = false;
  bool is_soft_roce = false;
  /// Known only for the port that is chosen.
  Offloads offloads;

  std::uint8_t service_level = 0;
  std::uint8_t traffic_class = 0;
};

/// The ports of this machine, and the one to use.
struct DeviceList {
  std::vector<Port> ports;
  std::optional<Port> chosen;
  /// Why none is chosen.
  std::string unavailable_reason;
};

/// Chooses the port with the best GID, and the first of those that are equal. Throws
/// `invalid_argument` for a wish that names what is not there, or exceeds what the port can do.
DeviceList choose(std::vector<Port> ports, const PortConfig& config);

/// As in "RoCE v2 on eth0, GID 3 (::ffff:10.0.0.1), MTU 1024".
std::string describe(const Port& port);

}  // namespace verbline::detail::ib
