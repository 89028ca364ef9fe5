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

VerbsLink::VerbsLink(LinkParts parts, Fd socket, bool direct)
    : Link(link_traits),
      iface_(std::move(parts.iface)),
      message_qp_(
          std::make_unique<MessageQp>(*iface_, std::move(parts.message_qp), std::move(socket))),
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
  rma_qp_.attach(loop);
  message_qp_->attach(loop, sink, [this] { rma_qp_.probe(); });
}

bool VerbsLink::flush() {
  rma_qp_.flush();
  lacks_buffers_ = message_qp_->packer().take_lacks_buffers();
  if (lacks_buffers_) [[unlikely]] {
    message_qp_->retry_soon();
  }
  // If this returned true, the caller would offer the refused frame again at once.
  return message_qp_->flush() && !lacks_buffers_;
}

std::size_t VerbsLink::poll() {
  if (const auto number = message_qp_->take_control(MessageQp::ImmType::rebuild);
      number && target_.qp) [[unlikely]] {
    windows_.close_all();
    target_.address.renew(*number);
    target_.renew().connect(target_.address.peer, target_.address.psn, iface_->retry_attrs());
    message_qp_->send_control(MessageQp::ImmType::rebuilt, target_.qp->number());
  }
  // Report finished transfers before delivering frames, which may have arrived after they finished.
  if (const std::size_t ended = rma_qp_.poll(); ended != 0) {
    return ended;
  }
  return message_qp_->poll();
}

/// RDMA reads and writes. It may outlive its link, and then only revokes keys.
class VerbsLink::RdmaPath final : public BulkPath {
 public:
  explicit RdmaPath(VerbsLink& link) noexcept
      : BulkPath(AccessPath::device, false), link_(&link), peer_mrs_(link.target_.peer_mrs) {}

  void close_key(std::uint64_t key) noexcept override { peer_mrs_->close_key(key); }
  [[nodiscard]] bool is_defunct() const noexcept override { return peer_mrs_->is_defunct(); }

  [[nodiscard]] bool supports(MemoryKind /*initiator*/,
                              MemoryKind /*owner*/) const noexcept override {
    return true;
  }

  RemoteKey expose(Buffer buffer, Access rights) override {
    // Atomics go in frames, so memory that allows nothing else needs no registration.
    if (buffer.size == 0 || allows(Access::atomic, rights)) {
      return {};
    }
    try {
      return peer_mrs_->open({buffer.data, buffer.size}, rights);
    } catch (const Error& error) {
      link_->iface_->note_unregistered(error);
      return {};
    }
  }

  RemoteKey expose_message(Bytes message) override {
    try {
      if (const RemoteKey window = link_->windows_.open(message); window.key != 0) {
        return window;
      }
    } catch (const Error& error) {
      link_->iface_->note_unregistered(error);
    }
    return message.size() > copy_limit ? BulkPath::expose_message(message) : RemoteKey();
  }

  void close_message(std::uint64_t key, bool was_received) noexcept override {
    if (!link_->windows_.close(key, was_received)) {
      close_key(key);
    }
  }

  void close() noexcept override { link_->close(); }
  void submit(Transfer& transfer) override { link_->rma_qp_.submit(transfer); }
  bool stop(Transfer& transfer) noexcept override { return link_->rma_qp_.stop(transfer); }
  void cancel(Transfer& transfer) noexcept override { link_->rma_qp_.cancel(transfer); }
  std::uint64_t fence() noexcept override { return link_->rma_qp_.fence(); }
  bool has_passed(std::uint64_t fence) noexcept override {
    return link_->rma_qp_.has_passed(fence);
  }

 private:
  VerbsLink* link_;
  std::shared_ptr<PeerMrTable> peer_mrs_;
};

BulkPaths VerbsLink::make_bulk_paths() {
  return direct_ ? BulkPaths({std::make_shared<RdmaPath>(*this)}) : BulkPaths();
}

void VerbsLink::close() noexcept {
  rma_qp_.close();
  windows_.close_all();
  target_.qp.reset();
  target_.peer_mrs->close_all();
}

}  // namespace verbline::detail::verbs
