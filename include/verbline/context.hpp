#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>
#include <verbline/bytes.hpp>
#include <verbline/log.hpp>
#include <verbline/region.hpp>
#include <verbline/transport.hpp>

namespace verbline {

namespace detail {
struct Settings;
}  // namespace detail

/// How the transport `verbs` uses a card. A field that is left empty takes its value from the
/// environment, as `mtu` does from `VERBLINE_VERBS_MTU`, or else from what the device reports.
struct VerbsOptions {
  /// As "mlx5_0", or with a port as "mlx5_0:2". By default, the active port with the best GID.
  std::string_view device{};
  /// By default, RoCE v2 before v1, and an IPv4 address before others.
  std::optional<std::uint32_t> gid_index{};
  /// In bytes: 256, 512, 1024, 2048 or 4096. By default, the port's active MTU.
  std::optional<std::uint32_t> mtu{};
  /// How many reads and atomics of a queue pair may be unanswered. By default, up to 16.
  std::optional<std::uint32_t> read_depth{};
  /// The most bytes that the card is given inline. By default, up to 256.
  std::optional<std::uint32_t> max_inline{};
  /// Up to 15 and up to 255; both are 0 by default. They put packets in a lossless class.
  std::optional<std::uint32_t> service_level{};
  std::optional<std::uint32_t> traffic_class{};
};

/// A field that is left empty takes its value from the environment variable named beside it.
struct ContextOptions {
  /// The transports to use (`VERBLINE_TRANSPORTS`, as "shm,tcp"). By default, all that work here.
  Transports transports{};
  /// The network interfaces on which workers can be reached (`VERBLINE_INTERFACES`, as "lo,eth0").
  /// By default, all that are up. With "lo" alone, no connection leaves this host.
  std::string_view interfaces{};
  /// `VERBLINE_LOG`. By default, `warning`.
  std::optional<LogLevel> log_level{};
  /// Whether a same-user peer on shm may copy straight to and from this process, and this process
  /// to and from such a peer; and whether endpoints on verbs read and write by RDMA
  /// (`VERBLINE_DIRECT`, "on" or "off"). On by default.
  std::optional<bool> direct_access{};
  VerbsOptions verbs{};
};
static_assert(std::is_trivially_copyable_v<ContextOptions>);

enum class Support : std::uint8_t { native, emulated, unsupported };

std::string_view to_string(Support support) noexcept;

struct Feature {
  std::string name;
  Support support = Support::unsupported;
  /// How it is provided, or why it is not.
  std::string reason;
};

/// A size at which the protocol changes its ways.
struct Threshold {
  std::string name;
  std::uint64_t bytes = 0;
  std::string meaning;
};

struct NetworkInterface {
  std::string name;
  std::vector<std::string> addresses;
};

/// What a context can do on this machine.
struct ContextInfo {
  /// One for each `Transport` but `ucx`, under its name.
  std::vector<Feature> transports;
  /// One for each port of each RDMA device, as "mlx5_0:1". At most one is in use, and `native`.
  std::vector<Feature> devices;
  std::vector<Feature> features;
  std::vector<Threshold> thresholds;
  /// The interfaces that are up and that the settings allow.
  std::vector<NetworkInterface> interfaces;
};

/// Tables for people.
std::string to_string(const ContextInfo& info);

/// The library's version, as "MAJOR.MINOR.PATCH".
std::string_view version() noexcept;

/// Holds the settings and hands out memory. It is safe to share between threads, and copies are
/// the same context. Workers and regions may outlive it.
class Context {
 public:
  /// Throws `invalid_argument` for an unknown setting, and `unsupported` if none of the transports
  /// asked for can work. Without `log`, lines go to standard error.
  explicit Context(const ContextOptions& options = {}, LogHook log = {});
  // Moving copies, so that no context is ever empty.
  Context(const Context&) = default;
  Context& operator=(const Context&) = default;
  ~Context() = default;

  /// Zeroed, page-aligned memory that same-user peers on this host map and copy directly: the
  /// fastest kind. Each region takes a file descriptor, so allocate pools, not single buffers.
  /// A forked child shares it with its parent.
  [[nodiscard]] Region allocate(std::size_t size) const;

  /// Makes the caller's own memory grantable. It must outlive the region. Nothing is pinned
  /// until a card first uses it; from then on, transfers from and into it register nothing.
  [[nodiscard]] Region register_memory(MutableBytes memory) const;

  /// The same for memory that must not be written. It can be granted for reading only.
  [[nodiscard]] Region register_read_only(Bytes memory) const;

  // A temporary would be freed while peers can read it.
  template <std::ranges::range Memory>
    requires(!std::ranges::borrowed_range<Memory>)
  void register_read_only(Memory&& memory) const = delete;

  /// The transports that this context uses.
  [[nodiscard]] Transports transports() const noexcept;

  /// Probes the machine. It opens no port.
  [[nodiscard]] ContextInfo info() const;

 private:
  friend class Worker;

  std::shared_ptr<const detail::Settings> settings_;
};

}  // namespace verbline
