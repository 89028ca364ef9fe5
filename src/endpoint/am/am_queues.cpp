#include "endpoint/am/am_queues.hpp"

#include <new>
#include <utility>

#include "endpoint/worker_tables.hpp"
#include "util/copy.hpp"

namespace verbline::detail {

static_assert(sizeof(AmDesc) + cache_line <= eager_overhead);
static_assert(sizeof(AmDesc) + sizeof(PendingRts) + cache_line <= rts_cost);

AmDesc& AmDesc::create(Connection& from, AmId id, std::uint64_t arrival, Bytes header,
                       Bytes payload) {
  const std::size_t size = header.size() + payload.size();
  AmDesc& desc = new_with_payload<AmDesc>(size);
  desc.tables = &from.tables();
  desc.from = &from;
  desc.is_active = true;
  desc.label(from.id(), id, arrival, size, header.size());
  std::byte* bytes = payload_behind(desc);
  copy_bytes(bytes, header);
  copy_bytes(bytes + header.size(), payload);
  return desc;
}

AmDesc& AmDesc::create_reusable(WorkerTables& tables) {
  AmDesc& desc = new_with_payload<AmDesc>(reusable_room);
  desc.tables = &tables;
  desc.is_reusable_ = true;
  return desc;
}

void AmDesc::stand_for(PendingRts& pending) noexcept {
  payload_size = pending.length;
  send_id = pending.id;
  pending_rts = &pending;
  pending.message = this;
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
    const Ref<WorkerTables> share = std::move(tables_ref);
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
  List<ActiveReceiveRequest>* receives = from.source_matched().am.find(desc.id());
  if (receives == nullptr) {
    receives = &receives_for(desc.id());
  }
  if (ActiveReceiveRequest* receive = (receives->empty() ? for_any_id_ : *receives).pop_front()) {
    hand_over(desc, *receive);
  } else {
    waiting_.insert(desc);
    from.receiver().note_queued(desc);
    ++from.stats().counts().unexpected_messages;
  }
}

void AmQueues::post(ActiveReceiveRequest& receive) {
  if (!take_waiting(receive, PeerId::none)) {
    (receive.id ? receives_for(*receive.id) : for_any_id_).push_back(receive);
  }
}

void AmQueues::post(ActiveReceiveRequest& receive, Connection& sender) {
  if (!sender.is_anonymous() && take_waiting(receive, sender.id())) {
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

bool AmQueues::take_waiting(ActiveReceiveRequest& receive, PeerId sender) {
  UnexpectedMsg* found = waiting_.find({.tag = receive.id.value_or(0),
                                        .mask = receive.id ? TagMask::exact : TagMask::any,
                                        .sender = sender});
  if (found != nullptr) {
    waiting_.remove(*found);
    found->from->receiver().note_dequeued(*found);
    hand_over(*static_cast<AmDesc*>(found), receive);
  }
  return found != nullptr;
}

void AmQueues::hand_over(AmDesc& desc, ActiveReceiveRequest& receive) {
  if (desc.is_rendezvous()) [[unlikely]] {
    desc.from->receiver().let_go(desc);
  }
  desc.from = nullptr;
  receive.desc = Ref(desc);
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
