#include <algorithm>
#include <mutex>
#include <utility>
#include <verbline/combinators.hpp>

#include "transport/verbs/verbs_link.hpp"
#include "util/codec.hpp"
#include "util/errors.hpp"

// A handshake's part in making a link.

namespace verbline::detail::verbs {
namespace {

using namespace std::chrono_literals;

/// Two cards that are on different networks have cost a handshake this much before it turns to TCP.
constexpr auto max_proof = 3s;

/// A side's queue pairs, in the order of its offer.
enum Role : std::uint8_t { for_frames, as_initiator, as_target, roles };

class PendingVerbsLink final : public PendingLink {
 public:
  PendingVerbsLink(const std::shared_ptr<VerbsIface>& iface, bool direct)
      : parts_{.iface = iface,
               .frames = IbvQp(*iface->ibv(), MessageQp::init_attrs(*iface)),
               .initiator = IbvQp(*iface->ibv(), RmaQp::init_attrs(*iface)),
               .initiator_address = {},
               .target = TargetQp(iface->ibv())},
        direct_(direct) {}

  LinkOffer offer() override {
    Encoder out;
    encode(out, port_of(parts_.frames.parameters(0)));
    const std::array pairs{&parts_.frames, &parts_.initiator, &*parts_.target.pair};
    for (std::size_t role = 0; role < roles; ++role) {
      out.number(pairs[role]->number());
      out.number(psns_[role]);
    }
    return {.data = {out.view().begin(), out.view().end()}};
  }

  void connect(const LinkOffer& offer) override {
    Decoder in(offer.data);
    PortAddress port;
    decode(in, port);
    std::array<QueuePairParameters, roles> peers;
    for (QueuePairParameters& peer : peers) {
      const std::uint32_t number = in.number<std::uint32_t>() & mask_of_24_bits;
      peer = pair_at(port, number, in.number<std::uint32_t>() & mask_of_24_bits);
    }
    if (!in.ok() || !in.rest().empty()) {
      throw make_error(Errc::protocol_error, "the peer's offer of queue pairs is malformed");
    }
    const RetryAttrs retry_attrs = parts_.iface->retry_attrs();
    parts_.target.address = {.peer = peers[as_initiator], .psn = psns_[as_target]};
    parts_.initiator_address = {.peer = peers[as_target], .psn = psns_[as_initiator]};
    // A busy peer may be out of receives for long. The probes go on the initiator.
    RetryAttrs endless = retry_attrs;
    endless.endless_on_soft_roce = true;
    parts_.frames.connect(peers[for_frames], psns_[for_frames], endless);
    parts_.initiator.connect(peers[as_target], psns_[as_initiator], retry_attrs);
    parts_.target.pair->connect(peers[as_initiator], psns_[as_target], retry_attrs);
  }

  Task<> probe_path() override {
    // The other completion queue is the worker lock's.
    const bool posted = parts_.target.pair->post_empty_write(0);
    const Clock::time_point limit = Clock::now() + max_proof;
    ibv_wc completion{};
    int count = 0;
    for (auto pause = 20us; posted && Clock::now() < limit; pause = std::min(2 * pause, 10'000us)) {
      count = ibv_poll_cq(parts_.target.completions.get(), 1, &completion);
      if (count != 0) {
        break;
      }
      co_await sleep_for(pause);
    }
    if (count != 1 || completion.status != IBV_WC_SUCCESS) {
      throw make_error(Errc::unreachable, "the peer's card at {} does not answer {}",
                       gid_text(parts_.target.address.peer.gid),
                       parts_.iface->ibv()->port().name());
    }
  }

  EstablishedLink finish(Fd socket) override {
    return {.link = std::make_unique<VerbsLink>(std::move(parts_), std::move(socket), direct_)};
  }

 private:
  LinkParts parts_;
  std::array<std::uint32_t, roles> psns_{random_psn(), random_psn(), random_psn()};
  bool direct_;
};

class VerbsLinkFactory final : public LinkFactory {
 public:
  explicit VerbsLinkFactory(LinkSettings settings) noexcept : settings_(std::move(settings)) {}

  std::unique_ptr<PendingLink> prepare() override {
    const std::lock_guard lock(mutex_);
    if (iface_ == nullptr) {
      iface_ = std::make_shared<VerbsIface>(settings_);
    }
    return std::make_unique<PendingVerbsLink>(iface_, settings_.direct);
  }

  void close() noexcept override {
    const std::lock_guard lock(mutex_);
    if (iface_ != nullptr) {
      std::exchange(iface_, nullptr)->close();
    }
  }

 private:
  LinkSettings settings_;
  std::mutex mutex_;
  std::shared_ptr<VerbsIface> iface_;
};

}  // namespace

std::shared_ptr<LinkFactory> make_link_factory(LinkSettings settings) {
  return std::make_shared<VerbsLinkFactory>(std::move(settings));
}

}  // namespace verbline::detail::verbs
