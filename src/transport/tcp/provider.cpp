#include "transport/tcp/provider.hpp"

#include <utility>

#include "transport/tcp/tcp_link.hpp"

namespace verbline::detail::tcp {
namespace {

/// The link is the handshake's own socket, so the two sides have nothing to exchange.
class PendingTcpLink final : public PendingLink {
 public:
  explicit PendingTcpLink(std::chrono::milliseconds keep_alive) noexcept
      : keep_alive_(keep_alive) {}

  void encrypt_with(std::unique_ptr<TlsSession> tls) override { tls_ = std::move(tls); }

  EstablishedLink finish(Fd socket) override {
    return {.link = std::make_unique<TcpLink>(std::move(socket), std::move(tls_), keep_alive_)};
  }

 private:
  std::chrono::milliseconds keep_alive_;
  std::unique_ptr<TlsSession> tls_;
};

class TcpProvider final : public Provider {
 public:
  explicit TcpProvider(Encryption encryption) noexcept : encryption_(encryption) {}

  [[nodiscard]] SocketKind socket_kind() const noexcept override { return SocketKind::network; }

  [[nodiscard]] std::string summary() const override {
    const char* when = "when it leaves this host";
    if (encryption_ == Encryption::required) {
      when = "always";
    } else if (encryption_ == Encryption::off) {
      when = "only if the peer asks for that";
    }
    return fmt::format("one connection for each peer, encrypted with TLS 1.3 {}", when);
  }

  void describe(ContextInfo& info, bool /*is_enabled*/) const override {
    info.thresholds.push_back(
        {"tcp eager", link_traits.eager_limit, "a longer message waits for its receive"});
  }

  [[nodiscard]] std::unique_ptr<PendingLink> prepare(const LinkParams& params) const override {
    return std::make_unique<PendingTcpLink>(params.keep_alive);
  }

 private:
  Encryption encryption_;
};

}  // namespace

std::unique_ptr<Provider> make_provider(const ProviderParams& params) {
  return std::make_unique<TcpProvider>(params.encryption);
}

}  // namespace verbline::detail::tcp
