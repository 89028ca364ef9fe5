#include "endpoint/am/am_queues.hpp"

#include <new>
#include <utility>

#include "endpoint/worker_tables.hpp"
#include "util/copy.hpp"

namespace verbline::detail {

static_assert(sizeof(AmDesc) + cache_line <= eager_overhead);
static_assert(sizeof(AmDesc) + sizeof(PendingRts) + cache_line <= rts_cost);

AmDesc& AmDesc::create(Connection& from, ActiveWord word, std::uint64_t arrival, Bytes start,
                       Bytes rest) {
  const std::size_t size = start.size() + rest.size();
  auto& desc = new_with_payload<AmDesc>(size);
  desc.tables = &from.tables();
  desc.from = &from;
  desc.is_active = true;
  desc.set_envelope(from.id(), word, arrival, size);
  copy_bytes(payload_behind(desc), start);
  copy_bytes(payload_behind(desc) + start.size(), rest);
  return desc;
}

AmDesc& AmDesc::create_reusable(WorkerTables& tables) {
  auto& desc = new_with_payload<AmDesc>(reusable_room);
  desc.tables = &tables;
  desc.is_reusable_ = true;
  return desc;
}

void AmDesc::attach_rts(PendingRts& rts) noexcept {
  payload_size = rts.length;
  send_id = rts.id;
  pending_rts = &rts;
  rts.message = this;
}

Connection* AmDesc::connection() const noexcept { return tables->endpoints().find_listed(sender); }

void AmDesc::decline() {
  if (!is_rendezvous() || std::exchange(is_settled, true)) {
    return;
  }
  const WorkerGuard locked(tables->loop());
  if (Connection* to = connection()) {
    to->receiver().decline(*this);
  }
}

void AmDesc::drop() {
  is_settled = true;
  discard();
}

void AmDesc::destroy() noexcept {
  if (is_reusable_ && tables->am().keep_as_spare(*this)) {
    // This may be the last reference to the tables, whose destruction also destroys this
    // descriptor.
    const Ref<WorkerTables> last_reference = std::move(tables_ref);
  } else {
    discard();
  }
}

[[gnu::noinline]] void AmDesc::discard() noexcept {
  decline();
  delete_with_payload(*this, is_reusable_ ? reusable_room : size_);
}

AmQueues::~AmQueues() {
  if (spare_ != nullptr) {
    spare_->discard();
  }
}

void AmQueues::deliver(AmDesc& desc) {
  Connection& from = *desc.from;
  if (desc.role == AmRole::response) {
    from.calls().on_response(desc);
    return;
  }
  List<ActiveReceiveRequest>* receives = from.source_matched().am.find(desc.id());
  if (receives == nullptr) {
    receives = &receives_for(desc.id());
  }
  if (ActiveReceiveRequest* receive = (receives->empty() ? for_any_id_ : *receives).pop_front()) {
    complete_receive(desc, *receive);
  } else {
    unexpected_.insert(desc);
    from.receiver().note_queued(desc);
    ++from.stats().counts().unexpected_messages;
  }
}

void AmQueues::post(ActiveReceiveRequest& receive) {
  if (!take_unexpected(receive, PeerId::none)) {
    (receive.id ? receives_for(*receive.id) : for_any_id_).push_back(receive);
  }
}

void AmQueues::post(ActiveReceiveRequest& receive, Connection& sender) {
  if (!sender.is_anonymous() && take_unexpected(receive, sender.id())) {
    return;
  }
  if (sender.has_ended()) {
    loop_->fail(receive, sender.describe("am_recv from", sender.cause()));
  } else {
    sender.source_matched().am.receives_[*receive.id].push_back(receive);
  }
}

void AmQueues::fail_source_matched(Connection& sender) {
  for (auto& [id, receives] : std::exchange(sender.source_matched().am.receives_, {})) {
    while (ActiveReceiveRequest* receive = receives.pop_front()) {
      loop_->fail(*receive, sender.describe("am_recv from", sender.cause()));
    }
  }
}

bool AmQueues::take_unexpected(ActiveReceiveRequest& receive, PeerId sender) {
  UnexpectedMsg* found = unexpected_.find({.tag = receive.id.value_or(0),
                                           .mask = receive.id ? TagMask::exact : TagMask::any,
                                           .sender = sender});
  if (found != nullptr) {
    unexpected_.remove(*found);
    found->from->receiver().note_dequeued(*found);
    complete_receive(*static_cast<AmDesc*>(found), receive);
  }
  return found != nullptr;
}

void AmQueues::complete_receive(AmDesc& desc, ActiveReceiveRequest& receive) {
  receive.desc = desc.from->receiver().hand_over(desc);
  loop_->finish(receive);
}

void AmQueues::shut_down() {
  const auto fail_all = [&](List<ActiveReceiveRequest>& receives) {
    while (ActiveReceiveRequest* receive = receives.pop_front()) {
      loop_->fail(*receive, stopped_error("am_recv", Errc::closed));
    }
  };
  for (auto& [id, receives] : receives_) {
    fail_all(receives);
  }
  fail_all(for_any_id_);
}

}  // namespace verbline::detail
