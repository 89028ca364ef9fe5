#include "protocol/access_client.hpp"

#include <algorithm>
#include <array>

#include "memory/atomic.hpp"
#include "protocol/connection.hpp"
#include "protocol/cursor.hpp"

namespace verbline::detail {
namespace {

/// A read is asked for in parts, so that other answers are not held up for long, and a cancelled
/// one is not sent in full.
constexpr std::size_t largest_read = 1 * mib;
constexpr std::size_t most_bytes_due = 8 * mib;

/// Direct copies of about this size count as one more operation in a task's streak.
constexpr std::size_t bytes_an_operation = 4 * kib;

AccessRequest& as_access(Request& request) noexcept { return static_cast<AccessRequest&>(request); }

Access right_for(const AccessRequest& access) noexcept {
  if (access.kind == Request::Kind::atomic) {
    return Access::atomic;
  }
  return access.kind == Request::Kind::write ? Access::write : Access::read;
}

void measure(AccessRequest& access) noexcept {
  AccessProgress& progress = access.progress.emplace();
  for (std::size_t index = 0; index < piece_count(access); ++index) {
    const Piece piece = piece_at(access, index);
    progress.low = std::min(progress.low, piece.offset);
    progress.high = std::max(progress.high, end_of(piece.offset, piece.data.size()));
    progress.length += piece.data.size();
  }
  progress.notice_due = access.options.notify.has_value();
}

NoticeBody notice_of(const AccessRequest& access) noexcept {
  return {.value = access.options.notify.value_or(0), .length = access.progress->length};
}

Error refusal(const AccessRequest& access, Verdict verdict) {
  const Bounds& bounds = access.import->bounds();
  switch (verdict) {
    case Verdict::no_right:
      return make_error(Errc::access_denied, "the grant's rights are '{}'",
                        to_string(bounds.rights));
    case Verdict::out_of_bounds:
      return make_error(Errc::access_denied, "bytes {} to {} are not all in the grant of {} bytes",
                        access.progress->low, access.progress->high, bounds.size);
    default:
      return make_error(Errc::access_denied, "the grant is revoked, or was never the peer's");
  }
}

[[gnu::noinline]] void take_on(AccessRequest& access, const char* operation) {
  if (!access.connection) {
    access.fail(empty_handle(operation, "endpoint"));
  } else {
    const Entry entry(access.connection->baton());
    access.connection->client().start(access);
  }
}

}  // namespace

void AccessClient::add(Import& import) {
  import.id = imports_.insert(import);
  if (connection_->is_open()) {
    unasked_.push_back(import);
    connection_->want_to_send();
  }
}

void AccessClient::remove(Import& import) noexcept {
  import.unlink();
  imports_.erase(import.id);
}

inline const Import* AccessClient::mapping_for(const AccessRequest& access,
                                               Access right) const noexcept {
  const Import* import = access.import.get();
  const Piece piece = access.one;
  const bool usable = import != nullptr && &import->connection() == connection_ &&
                      import->mapped() != nullptr && connection_->is_open() &&
                      import->bounds().check(right, piece.offset,
                                             piece.offset + piece.data.size()) == Verdict::allowed;
  return usable ? import : nullptr;
}

inline bool AccessClient::copy_at_once(AccessRequest& access) const noexcept {
  const Piece piece = access.one;
  const std::size_t size = piece.data.size();
  const bool writes = access.kind == Request::Kind::write;
  const Import* import = mapping_for(access, writes ? Access::write : Access::read);
  if (import == nullptr || access.options.notify || size - 1 >= bytes_an_operation) {
    return false;
  }
  std::byte* remote = import->mapped() + piece.offset;
  return import->mapped_key().with([&] {
    if (writes) {
      copy_bytes(remote, piece.data);
    } else {
      copy_bytes(writable(piece).data(), {remote, size});
    }
  });
}

inline bool AccessClient::apply_at_once(AtomicRequest& atomic) const noexcept {
  const Import* import = mapping_for(atomic, Access::atomic);
  if (import == nullptr || !is_word_aligned(address_of(import->mapped()) | atomic.one.offset)) {
    return false;
  }
  return import->mapped_key().with([&] {
    atomic.old =
        apply_atomic(import->mapped() + atomic.one.offset, atomic.operand, atomic.expected);
  });
}

void AccessRequest::start() {
  Baton* baton = connection ? connection->baton() : nullptr;
  if (baton != nullptr &&
      baton->try_quickly([this] { return connection->client().copy_at_once(*this); })) [[likely]] {
    finish_at_once();
  } else {
    take_on(*this, kind == Kind::write ? "write" : "read");
  }
}

void AtomicRequest::start() {
  one.data = bytes_of(old);
  Baton* baton = connection ? connection->baton() : nullptr;
  if (baton != nullptr &&
      baton->try_quickly([this] { return connection->client().apply_at_once(*this); })) [[likely]] {
    finish_at_once();
  } else {
    take_on(*this, expected ? "compare_swap" : "fetch_add");
  }
}

void AccessClient::start(AccessRequest& access) {
  if (access.kind == Request::Kind::atomic && !is_word_aligned(access.one.offset)) {
    connection_->refuse(access,
                        make_error(Errc::invalid_argument, "the offset {} is not a multiple of 8",
                                   access.one.offset));
    return;
  }
  if (!access.import || &access.import->connection() != connection_) {
    connection_->refuse(access, make_error(Errc::invalid_argument,
                                           "the remote memory was not imported by this endpoint"));
    return;
  }
  if (!connection_->enlist(access)) {
    return;
  }
  measure(access);
  route(access);
  if (direct_.first() == &access) {
    const std::size_t parts = 2;
    access.scheduler().charge(static_cast<int>(
        1 + (std::min(access.progress->length, parts * DirectAccess::largest_copy) /
             bytes_an_operation)));
    for (std::size_t part = 0; part < parts && direct_.first() == &access; ++part) {
      copy_first();
    }
  }
  if (!direct_.empty()) {
    connection_->want_to_work();
  }
}

void AccessClient::route(AccessRequest& access) {
  Import& import = *access.import;
  if (import.state() == Import::State::asking) {
    import.waiting.push_back(access);
    return;
  }
  const Verdict verdict =
      import.state() == Import::State::refused
          ? Verdict::revoked
          : import.bounds().check(right_for(access), access.progress->low, access.progress->high);
  if (verdict != Verdict::allowed) {
    deny(access, verdict);
  } else if (!import.is_direct(access)) {
    use_frames(access);
  } else {
    direct_.push_back(access);
  }
}

bool AccessClient::work() {
  const bool any = !direct_.empty();
  if (any) {
    copy_first();
  }
  return any;
}

void AccessClient::copy_first() {
  AccessRequest& access = as_access(*direct_.first());
  Import& import = *access.import;
  switch (import.state() == Import::State::open ? import.copy_some(access) : CopyResult::revoked) {
    case CopyResult::copied:
      if (is_at_end(access, access.progress->issued)) {
        direct_.pop_front();
        conclude(access);
      }
      break;
    case CopyResult::revoked:
      import.refuse();
      deny(access, Verdict::revoked);
      break;
    case CopyResult::failed:
      direct_.pop_front();
      access.progress->issued = {};
      use_frames(access);
      break;
  }
}

void AccessClient::use_frames(AccessRequest& access) {
  access.id = in_frames_.insert(access);
  framed_.push_back(access);
  connection_->want_to_send();
}

void AccessClient::withdraw(AccessRequest& access) {
  if (open_write_ == &access) {
    open_write_ = nullptr;
    connection_->control(frame(FrameType::put, 0, 0, flag::last));
    expect({.asked = FrameType::put, .weight = 1});
  }
  if (access.id != 0) {
    in_frames_.erase(std::exchange(access.id, 0));
    if (framed_.first() == &access) {
      connection_->want_to_send();
    }
  }
}

void AccessClient::close() noexcept {
  imports_.for_each([](Import& import) {
    import.unlink();
    import.refuse();
  });
  due_.clear();
}

void AccessClient::produce() {
  // An open write keeps the place in the window that it began with.
  bool more = open_write_ != nullptr || produce_imports();
  do {
    Request* request = framed_.first();
    more = more && request != nullptr && produce_next(as_access(*request));
    produce_notices();
    more = more && produce_imports();
  } while (more);
}

bool AccessClient::produce_next(AccessRequest& access) {
  if (access.kind == Request::Kind::atomic) {
    return produce_atomic(static_cast<AtomicRequest&>(access));
  }
  return access.kind == Request::Kind::write ? produce_write(access) : produce_read(access);
}

bool AccessClient::produce_atomic(AtomicRequest& atomic) {
  const AtomicBody body{.offset = atomic.one.offset,
                        .operand = atomic.operand,
                        .expected = atomic.expected.value_or(0)};
  const FrameHeader header = frame(FrameType::atomic, atomic.import->grant_id(), sizeof body,
                                   atomic.expected ? flag::compare : 0);
  if (weight_due_ >= request_window || !connection_->output().put(header, bytes_of(body))) {
    return false;
  }
  expect({.asked = FrameType::read, .weight = 1, .bytes_left = sizeof atomic.old, .id = atomic.id});
  ++atomic.progress->answers_due;
  issued(atomic);
  return true;
}

bool AccessClient::produce_imports() {
  while (Import* import = unasked_.first()) {
    if (weight_due_ + import_weight > request_window ||
        !connection_->output().put(frame(FrameType::import, import->grant_id(), sizeof(Digest)),
                                   import->proof())) {
      return false;
    }
    import->unlink();
    expect({.asked = FrameType::import, .weight = import_weight, .id = import->id});
  }
  return true;
}

bool AccessClient::produce_write(AccessRequest& write) {
  Output& output = connection_->output();
  if (weight_due_ >= request_window) {
    return false;
  }
  if (const std::uint64_t grant = write.import->grant_id(); grant != target_) {
    if (!output.put(frame(FrameType::target, grant))) {
      return false;
    }
    target_ = grant;
  }
  for (bool last = false; !last;) {
    Cursor cursor = write.progress->issued;
    const Piece piece = next_piece(write, cursor, connection_->traits().largest_frame);
    cursor.offset += piece.data.size();
    last = is_at_end(write, cursor);
    if (!output.put(frame(FrameType::put, piece.offset, piece.data.size(), last ? flag::last : 0),
                    piece.data)) {
      return false;
    }
    write.progress->issued = cursor;
    open_write_ = last ? nullptr : &write;
  }
  expect({.asked = FrameType::put, .weight = 1, .id = write.id});
  ++write.progress->answers_due;
  issued(write);
  return true;
}

bool AccessClient::produce_read(AccessRequest& read) {
  if (bytes_due_ >= most_bytes_due || weight_due_ + 1 + most_ranges_a_read > request_window) {
    return false;
  }
  std::array<Range, most_ranges_a_read> ranges;
  std::uint32_t count = 0;
  std::uint32_t bytes = 0;
  Cursor cursor = read.progress->issued;
  for (; count < ranges.size() && bytes < largest_read && !is_at_end(read, cursor); ++count) {
    const Piece piece = next_piece(read, cursor, largest_read - bytes);
    ranges[count] = {.offset = piece.offset, .size = piece.data.size()};
    cursor.offset += piece.data.size();
    bytes += static_cast<std::uint32_t>(piece.data.size());
  }
  const Bytes payload = bytes_of(std::span(ranges).first(count));
  std::byte* space = connection_->output().reserve(payload.size());
  if (space == nullptr) {
    return false;
  }
  copy_bytes(space, payload);
  connection_->output().commit(frame(FrameType::read, read.import->grant_id(), payload.size()));
  expect({.asked = FrameType::read, .weight = 1 + count, .bytes_left = bytes, .id = read.id});
  ++read.progress->answers_due;
  read.progress->issued = cursor;
  if (is_at_end(read, read.progress->issued)) {
    issued(read);
  }
  return true;
}

void AccessClient::issued(AccessRequest& access) {
  framed_.pop_front();
  access.progress->fully_issued = true;
  // A write's notice can follow its bytes at once. The owner drops it if it refuses those.
  if (access.kind == Request::Kind::write && access.progress->notice_due) {
    notices_.push_back(access);
  }
}

bool AccessClient::notify_at_once(const AccessRequest& access) {
  Connection& connection = *connection_;
  const NoticeBody body = notice_of(access);
  if (connection.traits().buffered || !connection.is_open() || !notices_.empty() ||
      !connection.wallet().has(notice_cost) ||
      !connection.output().send_now(
          frame(FrameType::notice, access.import->grant_id(), sizeof body), bytes_of(body))) {
    return false;
  }
  connection.note_sent(notice_cost);
  connection.stay_awake();
  return true;
}

void AccessClient::produce_notices() {
  while (Request* request = notices_.first()) {
    AccessRequest& access = as_access(*request);
    const NoticeBody body = notice_of(access);
    if (!connection_->wallet().ensure(notice_cost) ||
        !connection_->output().put(frame(FrameType::notice, access.import->grant_id(), sizeof body),
                                   bytes_of(body))) {
      return;
    }
    connection_->note_sent(notice_cost);
    notices_.pop_front();
    access.progress->notice_due = false;
    if (access.progress->answers_due == 0) {
      connection_->finish_when_flushed(access);
    }
  }
}

void AccessClient::expect(Due due) {
  due_.push_back(due);
  weight_due_ += due.weight;
  bytes_due_ += due.bytes_left;
}

AccessClient::Due AccessClient::take_due() {
  if (due_.empty()) {
    violation("it answered a request that was never made");
  }
  const Due due = due_.pop_front();
  weight_due_ -= due.weight;
  bytes_due_ -= due.bytes_left;
  if (!framed_.empty() || !unasked_.empty()) {
    connection_->want_to_send();
  }
  return due;
}

void AccessClient::on_imported(const Imported& answer, bool has_file) {
  const Due due = take_due();
  if (due.asked != FrameType::import) {
    violation("it answered a transfer as if it were an import");
  }
  const Fd file = has_file ? connection_->link().take_file() : Fd();
  if (Import* import = imports_.find(due.id)) {
    import->open(answer, file);
    while (Request* request = import->waiting.pop_front()) {
      route(as_access(*request));
    }
    connection_->want_to_work();
  }
}

void AccessClient::on_answer(std::uint64_t verdict) {
  const Due due = take_due();
  const bool allowed = verdict == static_cast<std::uint64_t>(Verdict::allowed);
  if (verdict > static_cast<std::uint64_t>(Verdict::out_of_bounds) ||
      (allowed && due.asked != FrameType::put)) {
    violation("it gave an answer that fits no request");
  }
  if (allowed) {
    answered(due.id);
  } else if (due.asked != FrameType::import) {
    if (AccessRequest* access = in_frames_.find(due.id)) {
      deny(*access, static_cast<Verdict>(verdict));
    }
  } else if (Import* import = imports_.find(due.id)) {
    import->refuse();
    while (Request* request = import->waiting.pop_front()) {
      route(as_access(*request));
    }
  }
}

void AccessClient::on_got(const FrameHeader& header, Bytes payload) {
  if (due_.empty() || due_.front().asked != FrameType::read ||
      header.size > due_.front().bytes_left) {
    violation("it sent bytes that no read asked for");
  }
  due_.front().bytes_left -= header.size;
  bytes_due_ -= header.size;
  connection_->inflow().begin(this, header.size, payload);
}

MutableBytes AccessClient::space() {
  AccessRequest* read = in_frames_.find(due_.front().id);
  return read != nullptr ? writable(next_piece(*read, read->progress->landed)) : MutableBytes();
}

void AccessClient::placed(std::size_t count) {
  in_frames_.find(due_.front().id)->progress->landed.offset += count;
}

void AccessClient::frame_ended() {
  if (due_.front().bytes_left == 0) {
    answered(take_due().id);
  }
}

void AccessClient::answered(std::uint64_t id) {
  AccessRequest* access = in_frames_.find(id);
  if (access != nullptr && --access->progress->answers_due == 0 && access->progress->fully_issued) {
    withdraw(*access);
    conclude(*access);
  }
}

void AccessClient::conclude(AccessRequest& access) {
  if (access.progress->notice_due && notify_at_once(access)) {
    connection_->finish(access);
  } else if (access.progress->notice_due) {
    if (!access.Hook<InQueue>::linked()) {
      notices_.push_back(access);
    }
    connection_->want_to_send();
  } else if (access.options.notify) {
    connection_->finish_when_flushed(access);
  } else {
    connection_->finish(access);
  }
}

void AccessClient::deny(AccessRequest& access, Verdict verdict) {
  withdraw(access);
  connection_->fail(access, refusal(access, verdict));
}

}  // namespace verbline::detail
