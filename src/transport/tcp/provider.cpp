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

  EstablishedLink finish(Fd socket) override {
    return {.link = std::make_unique<TcpLink>(std::move(socket), keep_alive_)};
  }

 private:
  std::chrono::milliseconds keep_alive_;
};

class TcpProvider final : public Provider {
 public:
  [[nodiscard]] SocketKind socket_kind() const noexcept override { return SocketKind::network; }

  [[nodiscard]] std::string summary() const override {
    return "one connection for each peer, not encrypted";
  }

  void describe(ContextInfo& info, bool /*is_enabled*/) const override {
    info.thresholds.push_back(
        {"tcp eager", link_traits.eager_limit, "a longer message waits for its receive"});
  }

  [[nodiscard]] std::unique_ptr<PendingLink> prepare(const LinkParams& params) const override {
    return std::make_unique<PendingTcpLink>(params.keep_alive);
  }
};

}  // namespace

std::unique_ptr<Provider> make_provider(const ProviderParams& /*params*/) {
  return std::make_unique<TcpProvider>();
}

}  // namespace verbline::detail::tcp
