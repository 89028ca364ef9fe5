#include "transport/verbs/verbs_link.hpp"

#include <utility>

namespace verbline::detail::verbs {
namespace {

constexpr LinkTraits link_traits{.transport = Transport::verbs,
                                 .max_frame = eager_limit,
                                 .max_reserve = whole_frame_limit,
                                 .eager_limit = eager_limit,
                                 .buffered = true,
                                 .poll_cost = 2};

}  // namespace

TargetQp::TargetQp(const std::shared_ptr<const IbvContext>& ibv)
    : peer_mrs(std::make_shared<PeerMrTable>(ibv)),
      completions(
          own<IbvCq>(ibv_create_cq(ibv->context(), 1, nullptr, nullptr, 0), "ibv_create_cq")) {
  renew(*ibv);
}

IbvQp& TargetQp::renew(const IbvContext& ibv) {
  return pair.emplace(
      ibv, IbvQp::QpInitAttrs{.domain = peer_mrs->domain().get(),
                              .send_completions = completions.get(),
                              .receive_completions = completions.get(),
                              .remote_access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ});
}

VerbsLink::VerbsLink(LinkParts parts, Fd socket, bool direct)
    : Link(link_traits),
      iface_(std::move(parts.iface)),
      message_qp_(std::make_unique<MessageQp>(*iface_, std::move(parts.frames), std::move(socket))),
      rma_qp_(*iface_, *message_qp_, std::move(parts.initiator), parts.initiator_address),
      target_(std::move(parts.target)),
      direct_(direct) {}

VerbsLink::~VerbsLink() {
  if (attached_) {
    close();
    iface_->retire(std::move(message_qp_));
  }
}

void VerbsLink::attach(Loop& loop, FrameSink& sink) {
  iface_->add_link(loop);
  attached_ = true;
  rma_qp_.attach();
  message_qp_->attach(loop, sink, [this] { rma_qp_.probe(); });
}

bool VerbsLink::flush() {
  rma_qp_.flush();
  lacks_buffers_ = message_qp_->packer().take_lacks_buffers();
  if (lacks_buffers_) [[unlikely]] {
    message_qp_->retry_soon();
  }
  // A link that claims to be drained is offered the refused frame again at once.
  return message_qp_->flush() && !lacks_buffers_;
}

std::size_t VerbsLink::poll() {
  if (const auto number = message_qp_->take_control(MessageQp::ImmType::rebuild);
      number && target_.pair) [[unlikely]] {
    target_.address.renew(*number);
    target_.renew(*iface_->ibv())
        .connect(target_.address.peer, target_.address.psn, iface_->retry_attrs());
    message_qp_->send_control(MessageQp::ImmType::rebuilt, target_.pair->number());
  }
  // A transfer that has ended did so before the frames that have come since.
  if (const std::size_t ended = rma_qp_.poll(); ended != 0) {
    return ended;
  }
  return message_qp_->poll();
}

RemoteKey VerbsLink::expose(Bytes memory, Access rights) {
  try {
    return target_.peer_mrs->open(memory, rights);
  } catch (const Error& error) {
    iface_->note_unregistered(error);
    return {};
  }
}

void VerbsLink::close() noexcept {
  rma_qp_.close();
  target_.pair.reset();
  target_.peer_mrs->close_all();
}

}  // namespace verbline::detail::verbs
