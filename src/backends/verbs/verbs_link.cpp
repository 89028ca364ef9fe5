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

Target::Target(const std::shared_ptr<const Adapter>& adapter)
    : exposures(std::make_shared<Exposures>(adapter)),
      completions(
          own<Cq>(ibv_create_cq(adapter->context(), 1, nullptr, nullptr, 0), "ibv_create_cq")) {
  renew(*adapter);
}

RcPair& Target::renew(const Adapter& adapter) {
  return pair.emplace(
      adapter, RcPair::Shape{.domain = exposures->domain().get(),
                             .send_completions = completions.get(),
                             .receive_completions = completions.get(),
                             .remote_access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ});
}

VerbsLink::VerbsLink(LinkParts parts, Fd socket, bool direct)
    : Link(link_traits),
      fabric_(std::move(parts.fabric)),
      line_(std::make_unique<Line>(*fabric_, std::move(parts.frames), std::move(socket))),
      mover_(*fabric_, *line_, std::move(parts.initiator), parts.initiators_ends),
      target_(std::move(parts.target)),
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
  starved_ = line_->packer().take_starved();
  if (starved_) [[unlikely]] {
    line_->retry_soon();
  }
  // A link that claims to be drained is offered the refused frame again at once.
  return line_->flush() && !starved_;
}

std::size_t VerbsLink::poll() {
  if (const auto number = line_->hear(Line::Word::rebuild); number && target_.pair) [[unlikely]] {
    target_.ends.renew(*number);
    target_.renew(*fabric_->adapter())
        .connect(target_.ends.peer, target_.ends.psn, fabric_->persistence());
    line_->say(Line::Word::rebuilt, target_.pair->number());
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
  target_.pair.reset();
  target_.exposures->close_all();
}

}  // namespace verbline::detail::verbs
