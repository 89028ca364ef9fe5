#include "transport/toy/provider.hpp"

#include <sys/socket.h>

#include <array>
#include <utility>

#include "net/unix_socket.hpp"
#include "transport/toy/toy_link.hpp"

namespace verbline::detail::toy {
namespace {

/// The client makes a socket pair, and offers one end to the server.
class PendingToyLink final : public PendingLink {
 public:
  LinkOffer offer() override {
    if (own_end_) {
      return {};
    }
    // As in `Fd::open`: a forked child must not inherit the ends, and neither may be fd 0, 1 or 2.
    const NoFork no_fork(NoFork::During::resource_change);
    const StdioGuard guard;
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw system_error("socketpair");
    }
    own_end_ = Fd(ends[0]);
    return {.file = Fd(ends[1])};
  }

  void connect(LinkOffer& peer) override {
    if (!own_end_) {
      own_end_ = std::move(peer.file);
    }
    if (!own_end_) {
      throw system_error("taking the peer's socket", EMFILE);
    }
  }

  EstablishedLink finish(Fd socket) override {
    return {.link = std::make_unique<ToyLink>(std::move(own_end_)),
            .process = Process::open(peer_credentials(socket).pid),
            .reason = "it is a test"};
  }

 private:
  Fd own_end_;
};

class ToyProvider final : public Provider {
 public:
  [[nodiscard]] SocketKind socket_kind() const noexcept override { return SocketKind::local; }
  [[nodiscard]] std::string summary() const override { return "packets on a Unix socket"; }

  [[nodiscard]] std::unique_ptr<PendingLink> prepare(const LinkParams& /*params*/) const override {
    return std::make_unique<PendingToyLink>();
  }
};

}  // namespace

std::unique_ptr<Provider> make_provider(const ProviderParams& /*params*/) {
  return std::make_unique<ToyProvider>();
}

}  // namespace verbline::detail::toy
