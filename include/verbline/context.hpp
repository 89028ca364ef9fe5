#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>
#include <verbline/bytes.hpp>
#include <verbline/log_level.hpp>
#include <verbline/region.hpp>
#include <verbline/transport.hpp>

namespace verbline {

namespace detail {
struct Settings;
}  // namespace detail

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
  /// to and from such a peer (`VERBLINE_DIRECT`, "on" or "off"). On by default.
  std::optional<bool> direct_access{};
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
  /// One for each `Transport`, under its name.
  std::vector<Feature> transports;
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
  /// asked for can work.
  explicit Context(const ContextOptions& options = {});
  // Moving copies, so that no context is ever empty.
  Context(const Context&) = default;
  Context& operator=(const Context&) = default;
  ~Context() = default;

  /// Zeroed, page-aligned memory that same-user peers on this host map and copy directly: the
  /// fastest kind. Each region takes a file descriptor, so allocate pools, not single buffers.
  /// A forked child shares it with its parent.
  [[nodiscard]] Region allocate(std::size_t size) const;

  /// Makes the caller's own memory grantable. It must outlive the region. Nothing is pinned.
  [[nodiscard]] Region register_memory(MutableBytes memory) const;

  /// The same for memory that must not be written. It can be granted for reading only.
  [[nodiscard]] Region register_read_only(Bytes memory) const;

  /// The transports that this context uses.
  [[nodiscard]] Transports transports() const noexcept;

  /// Probes the machine. It opens no port.
  [[nodiscard]] ContextInfo info() const;

 private:
  friend class Worker;

  std::shared_ptr<const detail::Settings> settings_;
};

}  // namespace verbline
