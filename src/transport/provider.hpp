#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>
#include <verbline/context.hpp>
#include <verbline/task.hpp>

#include "ib/rdma_device.hpp"
#include "memory/region_index.hpp"
#include "net/tls_session.hpp"
#include "transport/established_link.hpp"
#include "util/os/fd.hpp"

// What a transport implements, apart from its `Link`. The handshake tries the providers in their
// order of preference, and carries their offers without reading them.

namespace verbline::detail {

/// The two kinds of socket that a handshake runs over.
enum class SocketKind : std::uint8_t {
  local,    ///< A Unix socket. It reaches one network namespace, and can pass a file descriptor.
  network,  ///< A TCP connection.
};

/// What one side of a handshake tells the other so that a link can be connected.
struct LinkOffer {
  /// A longer offer rules its transport out, since a handshake message has a fixed limit.
  static constexpr std::size_t max_size = 256;

  std::vector<std::byte> data{};
  /// Only the client of a transport with a local socket may set this.
  Fd file{};
};

/// One side of a link that a handshake is setting up. It is used without the worker lock, perhaps
/// on the progress thread.
///
/// The client calls `offer`, `connect`, `probe_path` and `finish`. The server calls `connect`,
/// `offer` and `finish`. No step but `probe_path` may wait.
///
/// Both sides go on to the next transport if `offer` or the server's `connect` throws an `Error`.
/// If the provider `probes_path`, they also do so if the client's `connect` throws, or if
/// `probe_path` fails with `unreachable`. Any other failure ends the handshake.
class PendingLink : NonMovable {
 public:
  virtual ~PendingLink() = default;

  virtual LinkOffer offer() { return {}; }

  /// It may take the contents of the offer.
  virtual void connect(LinkOffer& /*peer*/) {}

  /// Fails with `unreachable` unless a packet gets to the peer and back.
  virtual Task<> probe_path() { co_return; }

  /// Comes before `finish` if the link is to be encrypted, with the session of the network socket.
  /// A transport that cannot encrypt ignores it, and must be unavailable if encryption is required.
  virtual void encrypt_with(std::unique_ptr<TlsSession> /*tls*/) {}

  /// Takes ownership of the socket that `LinkParams::socket` pointed to. The handshake fills in
  /// `peer_name`. It fills in `process` too if the socket is a network socket; otherwise set
  /// `process` here, so that the peer's death is noticed even while its child holds the socket.
  virtual EstablishedLink finish(Fd socket) = 0;
};

/// The resources that the links of one transport share within a worker, from its start to its stop.
class Iface : NonMovable {
 public:
  virtual ~Iface() = default;

  /// Called once, under the worker lock, when the links have been destroyed.
  virtual void close() noexcept = 0;
};

struct IfaceParams {
  /// Null unless the context has an RDMA device.
  std::shared_ptr<ib::RdmaDevice> device;
  std::shared_ptr<RegionIndex> regions;
  std::chrono::milliseconds keep_alive{};
};

struct LinkParams {
  enum class Role : std::uint8_t { client, server };

  Role role;
  /// A socket to the peer, of the provider's `socket_kind`. It is valid until `finish`.
  const Fd* socket;
  /// What the provider's `open_iface` returned for this worker.
  Iface* iface;
  std::chrono::milliseconds keep_alive;
};

/// What a provider is made from: a context's settings. A provider copies what it needs later.
struct ProviderParams {
  const ContextOptions* options;
  /// False if the settings leave the transport out. It should then not probe the machine.
  bool is_wanted;
  /// Whether links may offer bulk paths.
  bool direct;
  /// The network interfaces that the settings allow. Empty for all.
  std::vector<std::string> interfaces;
  /// Whether no connection may leave this host.
  bool is_confined;
  Encryption encryption;
};

/// One transport within one context. Any thread may call its functions.
class Provider : NonMovable {
 public:
  virtual ~Provider() = default;

  [[nodiscard]] virtual SocketKind socket_kind() const noexcept = 0;

  /// Whether the client confirms the link after its `probe_path`, which costs one more message.
  [[nodiscard]] virtual bool probes_path() const noexcept { return false; }

  /// Why the transport cannot work on this machine. Empty if it can, or if it was not probed.
  [[nodiscard]] virtual std::string unavailable_reason() const { return {}; }

  /// One phrase on how the transport works, for `Context::info`. It is asked only if the context
  /// uses the transport.
  [[nodiscard]] virtual std::string summary() const = 0;

  /// Adds the transport's devices, features and thresholds to `Context::info`. `is_enabled` says
  /// whether the context uses the transport.
  virtual void describe(ContextInfo& /*info*/, bool /*is_enabled*/) const {}

  /// Not null for the transport whose device also holds a worker's queue pairs.
  [[nodiscard]] virtual const ib::DeviceList* rdma_devices() const noexcept { return nullptr; }

  /// Called whenever a worker starts. Returns null if the transport's links share nothing.
  [[nodiscard]] virtual std::shared_ptr<Iface> open_iface(const IfaceParams& /*params*/) const {
    return nullptr;
  }

  /// Begins a link. If it throws an `Error`, the handshake tries the next transport.
  [[nodiscard]] virtual std::unique_ptr<PendingLink> prepare(const LinkParams& params) const = 0;
};

/// A row of `Context::info` for a feature that works as `how` says, unless there is a reason why it
/// is unavailable.
inline Feature feature(std::string_view name, std::string_view how,
                       const std::string& unavailable_reason = {}) {
  return {.name = std::string(name),
          .support = unavailable_reason.empty() ? Support::native : Support::unsupported,
          .reason = unavailable_reason.empty() ? std::string(how) : unavailable_reason};
}

}  // namespace verbline::detail
