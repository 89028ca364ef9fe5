#include "backends/verbs/verbs_link.hpp"

#include <utility>

namespace verbline::detail::verbs {
namespace {

constexpr LinkTraits link_traits{.transport = Transport::verbs,
                                 .largest_frame = eager_limit,
                                 .eager_limit = eager_limit,
                                 .buffered = true,
                                 .poll_cost = 2};

}  // namespace

VerbsLink::VerbsLink(LinkParts parts, Fd socket, bool direct)
    : Link(link_traits),
      fabric_(std::move(parts.fabric)),
      line_(std::make_unique<Line>(*fabric_, std::move(parts.frames), std::move(socket))),
      mover_(*fabric_, *line_, std::move(parts.initiator), parts.peers_target),
      target_(std::move(parts.target)),
      peers_initiator_(parts.peers_initiator),
      direct_(direct) {}

VerbsLink::~VerbsLink() {
  if (attached_) {
    close();
    fabric_->retire(std::move(line_));
  }
}

void VerbsLink::attach(Loop& loop, FrameSink& sink) {
  fabric_->add_link(loop);
  attached_ = true;
  mover_.attach();
  line_->attach(loop, sink, [this] { mover_.probe(); });
}

bool VerbsLink::flush() {
  mover_.flush();
  if (line_->packer().is_starved()) [[unlikely]] {
    line_->retry_soon();
  }
  return line_->flush();
}

std::size_t VerbsLink::poll() {
  if (const auto psn = line_->hear(Line::Word::rebuild); psn && !target_.exposures->is_defunct())
      [[unlikely]] {
    const std::uint32_t own_psn = random_psn();
    peers_initiator_.psn = *psn;
    target_.pair.stop();
    target_.pair.initialise();
    target_.pair.connect(peers_initiator_, own_psn, fabric_->persistence());
    line_->say(Line::Word::rebuilt, own_psn);
  }
  // A transfer that has ended did so before the frames that have come since.
  if (const std::size_t ended = mover_.poll(); ended != 0) {
    return ended;
  }
  return line_->poll();
}

Exposure VerbsLink::expose(Bytes memory, Access rights) {
  try {
    return target_.exposures->open(memory, rights);
  } catch (const Error& error) {
    fabric_->note_unregistered(error);
    return {};
  }
}

void VerbsLink::close() noexcept {
  mover_.close();
  if (!target_.exposures->is_defunct()) {
    // First, so that the peer never takes the end of the link for a revocation.
    target_.pair.stop();
    target_.exposures->close_all();
  }
}

}  // namespace verbline::detail::verbs
