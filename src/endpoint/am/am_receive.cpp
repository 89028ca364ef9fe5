#include <memory>
#include <utility>

#include "endpoint/message/take_in_place.hpp"
#include "endpoint/worker_tables.hpp"
#include "util/copy.hpp"

// Starts, cancels and undoes `am_recv` and `fetch` requests.

namespace verbline::detail {
namespace {

void start_source_matched(ActiveReceiveRequest& receive) {
  Connection& sender = *receive.connection;
  if (!sender.peer_caps().names_sender) {
    receive.fail(sender.describe(
        "am_recv from",
        make_error(Errc::unsupported, "{} need not name a message's sender; ask the worker instead",
                   sender.peer_caps().protocol_name)));
  } else if (!sender.has_tables()) {
    receive.fail(stopped_error("am_recv", Errc::closed));
  } else {
    receive.tables = Ref(sender.tables());
    const WorkerGuard locked(sender.tables().loop());
    sender.tables().am().post(receive, sender);
    sender.tables().budget().rndv().retry_awaited();
  }
}

[[gnu::noinline]] void start_with_search(ActiveReceiveRequest& receive) {
  if (receive.connection) {
    start_source_matched(receive);
  } else if (!receive.tables) {
    receive.fail(empty_handle("am_recv", "worker or endpoint"));
  } else if (receive.tables->is_shut_down()) {
    receive.fail(stopped_error("am_recv", Errc::closed));
  } else {
    const WorkerGuard locked(receive.tables->loop());
    receive.tables->am().post(receive);
    receive.tables->budget().rndv().retry_awaited();
  }
}

/// Lets `receive` take its message directly from the link. That works if no other receive has
/// priority, and the next frame is short and has the id and header size of the message that was
/// last left in the link.
bool take_in_place(WorkerTables& tables, ActiveReceiveRequest& receive) {
  Connection* from = tables.paused_connection;
  if (from == nullptr || tables.is_shut_down()) {
    return false;
  }
  const FramePattern& pattern = from->receiver().paused_active();
  const ActiveWord word(pattern.word);
  if (!tables.am().is_next_for(receive, word.id, from->source_matched().am)) {
    return false;
  }
  AmDesc& desc = tables.am().spare(tables);
  const Taken taken = take_frame(*from, pattern, desc.room());
  if (taken.size == Taken::nothing) {
    return false;
  }
  tables.am().use_spare();
  desc.set_envelope(from->id(), word, tables.next_arrival(), taken.size);
  desc.tables_ref = std::move(receive.tables);
  receive.desc = Ref(desc);
  return true;
}

}  // namespace

void ActiveReceiveRequest::start() {
  WorkerTables* worker = tables.get();
  if (worker != nullptr &&
      worker->loop().try_fast_path([this, worker] { return take_in_place(*worker, *this); })) {
    finish_at_once();
  } else {
    start_with_search(*this);
  }
}

void ActiveReceiveRequest::stop(Errc why) {
  const WorkerGuard locked(tables->loop());
  if (!done()) {
    unlink();
    fail(connection ? connection->describe("am_recv from", plain_error(why))
                    : stopped_error("am_recv", why));
  }
}

void ActiveReceiveRequest::restore() {
  if (const Ref<AmDesc> unwanted = std::move(desc)) {
    WorkerTables& worker = *unwanted->tables;
    const WorkerGuard locked(worker.loop());
    if (const Ref<Connection> from = worker.endpoints().find_keeper(unwanted->sender)) {
      from->receiver().take_back(*unwanted);
    }
  }
}

void ActiveReceiveRequest::pass_tables_to_desc() noexcept { desc->tables_ref = std::move(tables); }

void FetchRequest::start() {
  if (desc->payload_size > data.one.size()) {
    fail(Error(Errc::truncated,
               fmt::format("fetch: a payload of {} bytes does not fit in {} bytes",
                           desc->payload_size, data.one.size()),
               desc->sender, desc->payload_size));
  } else if (!desc->is_rendezvous()) {
    copy_bytes(data.one.data(), desc->bytes().last(desc->payload_size));
    finish_at_once();
  } else if (desc->fetched != nullptr) {
    copy_bytes(data.one.data(), {desc->fetched.get(), desc->payload_size});
    finish_at_once();
  } else if (std::exchange(desc->is_settled, true)) {
    fail(Error(Errc::invalid_argument, "fetch: the payload has been fetched or declined already"));
  } else {
    has_claimed_payload = true;
    const WorkerGuard locked(tables->loop());
    if (Connection* from = desc->connection()) {
      from->receiver().fetch(*desc, *this);
    } else {
      fail(Error(tables->is_shut_down() ? Errc::closed : Errc::peer_lost,
                 "fetch: the connection of its sender has ended", desc->sender));
    }
  }
}

void FetchRequest::stop(Errc why) {
  ReceiveRequest::stop(why);
  if (failed()) {
    restore();
  }
}

void FetchRequest::restore() {
  if (!std::exchange(has_claimed_payload, false)) {
    return;
  }
  if (arrival == 0) {
    // The fetch did not complete, so allow another. If the payload is gone, that fetch reports the
    // error.
    desc->is_settled = false;
  } else {
    // NOLINTNEXTLINE(*-avoid-c-arrays)
    desc->fetched = std::make_unique_for_overwrite<std::byte[]>(desc->payload_size);
    copy_bytes(desc->fetched.get(), data.one.first(desc->payload_size));
  }
}

}  // namespace verbline::detail
