#include "protocol/access_server.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/checked_copy.hpp"
#include "memory/atomic.hpp"
#include "protocol/connection.hpp"
#include "protocol/grant_state.hpp"
#include "protocol/hub.hpp"

namespace verbline::detail {
namespace {

/// Passes the memfd behind `permit`, for reading only if that is all that the permit allows.
bool send_memory(Link& link, const Permit& permit) {
  const Fd& file = permit.region().file();
  if (!file) {
    return false;
  }
  if (!allows(Access::read, permit.bounds().rights)) {
    return link.send_file(file);
  }
  const std::string path = fmt::format("/proc/self/fd/{}", file.get());
  const Fd read_only = Fd::open([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  return read_only && link.send_file(read_only);
}

Reach word_of(const Permit& permit, std::uint64_t offset) noexcept {
  if (permit.mkey() != nullptr) {
    return permit.mkey()->word_at(permit.offset() + offset);
  }
  return {.bytes = {permit.data() + offset, sizeof(std::uint64_t)}, .pin = {}};
}

}  // namespace

AccessServer::Opened* AccessServer::find(std::uint64_t grant_id) {
  const auto found = opened_.find(grant_id);
  return found != opened_.end() ? &found->second : nullptr;
}

bool AccessServer::needs_check(Opened& grant, CopyStep step) noexcept {
  const Permit& permit = *grant.permit;
  CopyPolicy& policy = permit.region().file() ? allocated_policy_ : copy_policy_;
  return policy.needs_check({permit.data(), permit.bounds().size}, grant.inspection, step);
}

void AccessServer::owe(Answer answer) {
  weight_owed_ += answer.weight;
  if (weight_owed_ > request_window) {
    violation("it has more requests unanswered than the window of {} allows", request_window);
  }
  answers_.push_back(answer);
  connection_->want_to_send();
}

void AccessServer::on_import(std::uint64_t grant_id, const Digest& proof) {
  GrantState* grant = connection_->hub().find_grant(grant_id);
  const bool proved =
      grant != nullptr &&
      same_digest(proof, import_proof(grant->data().secret, connection_->session().digest));
  if (proved) {
    if (opened_.size() >= prune_at_) {
      std::erase_if(opened_, [](const auto& each) {
        return each.second.permit->is_revoked() && !each.second.importer.linked();
      });
      prune_at_ = (2 * opened_.size()) + 16;
    }
    if (Opened& opened = opened_[grant_id]; opened.permit == nullptr) {
      opened.permit = grant->permit();
      opened.strict = grant->data().strict;
      if (connection_->direct() != nullptr) {
        grant->add(opened.importer, *connection_);
      }
    }
  }
  owe({.asked = FrameType::import,
       .judgement = proved ? Verdict::allowed : Verdict::revoked,
       .weight = import_weight,
       .grant_id = grant_id});
}

void AccessServer::on_target(std::uint64_t grant_id) {
  target_grant_ = find(grant_id);
  target_ = target_grant_ != nullptr ? target_grant_->permit : nullptr;
  mkey_write_.close();
}

void AccessServer::on_put(const FrameHeader& header, Bytes payload) {
  rest_ = {.offset = header.word, .size = header.size};
  last_ = (header.flags & flag::last) != 0;
  if (judgement_) {
    judgement_ = target_ != nullptr
                     ? target_->check(Access::write, rest_.offset, end_of(rest_.offset, rest_.size))
                     : Verdict::revoked;
  }
  if (judgement_ && target_->mkey() != nullptr && rest_.size != 0) [[unlikely]] {
    judgement_ = enter_piece();
  }
  connection_->inflow().begin(this, header.size, payload);
}

MutableBytes AccessServer::space() {
  if (!judgement_) {
    return {};
  }
  pin_ = Permit::Pin(*target_);
  if (!pin_) {
    judgement_ = Verdict::revoked;
    return {};
  }
  if (target_->mkey() == nullptr) [[likely]] {
    is_room_checked_ =
        needs_check(*target_grant_, {.size = last_ ? rest_.size : UINT64_MAX,
                                     .writes = true,
                                     .continues = std::exchange(write_has_begun_, true)});
    return {target_->data() + rest_.offset, rest_.size};
  }
  is_room_checked_ = false;
  const MutableBytes room = mkey_write_.space();
  if (room.empty()) {
    pin_ = Permit::Pin();
    judgement_ = Obstacle::refused;
  }
  return room;
}

void AccessServer::placed(std::size_t count) {
  if (target_->mkey() != nullptr) [[unlikely]] {
    judgement_ = mkey_write_.placed(count);
  }
  pin_ = Permit::Pin();
  rest_ = {.offset = rest_.offset + count, .size = rest_.size - count};
  if (!last_ || rest_.size != 0) {
    // No answer is due, so `produce` may not follow this batch.
    end_batch();
  }
}

bool AccessServer::on_fault() {
  judgement_ = Verdict::memory_fault;
  return true;
}

void AccessServer::frame_ended() {
  if (last_) {
    mkey_write_.close();
    write_has_begun_ = false;
    last_write_failed_ = !judgement_;
    owe({.asked = FrameType::put, .judgement = std::exchange(judgement_, {})});
  }
}

std::uint32_t AccessServer::range_count(const FrameHeader& header) {
  const std::uint32_t count = header.size / sizeof(Range);
  if (header.size % sizeof(Range) != 0 || count > most_ranges_a_read) {
    violation("it sent a list of ranges of {} bytes", header.size);
  }
  return count;
}

Range AccessServer::range_at(Bytes payload, std::size_t index) noexcept {
  Range range;
  std::memcpy(&range, payload.data() + (index * sizeof range), sizeof range);
  return range;
}

void AccessServer::on_read(const FrameHeader& header, Bytes payload) {
  const std::uint32_t count = range_count(header);
  std::uint64_t high = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const Range range = range_at(payload, index);
    high = std::max(high, end_of(range.offset, range.size));
    ranges_.push_back(range);
  }
  const Opened* grant = find(header.word);
  owe({.asked = FrameType::read,
       .judgement =
           grant != nullptr ? grant->permit->check(Access::read, 0, high) : Verdict::revoked,
       .weight = 1 + count,
       .ranges = count,
       .grant_id = header.word});
}

void AccessServer::on_atomic(std::uint64_t grant_id, const AtomicBody& body, bool compare) {
  if (!is_word_aligned(body.offset)) {
    violation("it asked for an atomic operation at the offset {}", body.offset);
  }
  Answer answer{.asked = FrameType::atomic, .judgement = Verdict::revoked};
  Opened* grant = find(grant_id);
  if (const Permit::Pin pin = grant != nullptr ? Permit::Pin(*grant->permit) : Permit::Pin()) {
    answer.judgement = apply(*grant, body, compare, answer.old);
  }
  owe(answer);
}

Judgement AccessServer::apply(Opened& grant, const AtomicBody& body, bool compare,
                              std::uint64_t& old) noexcept {
  const Permit& permit = *grant.permit;
  const Verdict verdict =
      permit.check(Access::atomic, body.offset, end_of(body.offset, sizeof old));
  if (verdict != Verdict::allowed) {
    return verdict;
  }
  const Reach word = word_of(permit, body.offset);
  if (!word || !is_word_aligned(address_of(word.bytes.data()))) {
    return Obstacle::no_word;
  }
  const CopyStep step{.size = sizeof old, .writes = true};
  const bool is_checked =
      permit.mkey() != nullptr ? permit.mkey()->needs_check(word, step) : needs_check(grant, step);
  if (is_checked && !is_word_writable(word.bytes.data())) {
    return Verdict::memory_fault;
  }
  old = apply_atomic(word.bytes.data(), body.operand,
                     compare ? std::optional(body.expected) : std::nullopt);
  return Verdict::allowed;
}

void AccessServer::produce() {
  while (!answers_.empty() && send(answers_.front())) {
    const Answer answer = answers_.pop_front();
    weight_owed_ -= answer.weight;
    if (!answer.judgement) [[unlikely]] {
      ++connection_->counts().peer_accesses_denied;
      connection_->loop().log().write(LogLevel::debug, "a request of {} was refused",
                                      connection_->name());
    }
    mkey_read_.close();
    for (std::uint32_t left = answer.ranges; left > 0; --left) {
      ranges_.pop_front();
    }
  }
  end_batch();
}

bool AccessServer::send(Answer& answer) {
  if (!connection_->output().is_open()) {
    return false;
  }
  if (answer.asked == FrameType::atomic && answer.judgement) {
    return connection_->output().put(frame(FrameType::got, 0, sizeof answer.old),
                                     bytes_of(answer.old));
  }
  if (answer.asked != FrameType::put && answer.judgement) {
    Opened* grant = find(answer.grant_id);
    if (Permit::Pin pin = grant != nullptr ? Permit::Pin(*grant->permit) : Permit::Pin()) {
      lent_.push_back(std::move(pin));
      if (answer.asked == FrameType::import) {
        return send_imported(*grant);
      }
      return grant->permit->mkey() != nullptr && answer.ranges != 0
                 ? send_transformed(answer, *grant->permit)
                 : send_bytes(answer, *grant);
    }
    answer.judgement = Verdict::revoked;
  }
  return connection_->output().put(frame(FrameType::answer,
                                         static_cast<std::uint64_t>(answer.judgement.verdict), 0,
                                         static_cast<std::uint8_t>(answer.judgement.obstacle)));
}

Exposure AccessServer::expose(Permit& permit) {
  const Bounds& bounds = permit.bounds();
  Exposure memory;
  std::shared_ptr<KeyIssuer> issuer;
  if (DirectAccess* direct = connection_->direct()) {
    memory = {.address = address_of(permit.data()),
              .key = direct->open_key(permit.region().file() ? DirectAccess::Use::mapped
                                                             : DirectAccess::Use::kernel)};
    issuer = connection_->link().direct_access();
  } else if (Dma* dma = connection_->dma();
             dma != nullptr && bounds.size != 0 && !allows(Access::atomic, bounds.rights)) {
    memory = dma->expose({permit.data(), bounds.size}, bounds.rights);
    issuer = dma->issuer();
  }
  if (memory.key == 0) {
    return {};
  }
  permit.track_key(std::move(issuer), memory.key);
  return memory;
}

bool AccessServer::send_imported(Opened& grant) {
  Connection& connection = *connection_;
  std::byte* space = connection.output().reserve(sizeof(Imported));
  if (space == nullptr) {
    return false;
  }
  Permit& permit = *grant.permit;
  Imported body;
  body.size = permit.bounds().size;
  body.rights = static_cast<std::uint64_t>(permit.bounds().rights);
  if (!grant.strict && grant.memory.key == 0) {
    grant.memory = expose(permit);
  }
  body.memory = grant.memory;
  std::uint8_t flags = permit.mkey() != nullptr ? flag::of_mkey : 0;
  if (grant.memory.key != 0 && connection.direct() != nullptr) {
    body.file_offset = permit.offset();
    flags = send_memory(connection.link(), permit) ? flag::has_file : 0;
  }
  copy_bytes(space, bytes_of(body));
  connection.output().commit(frame(FrameType::imported, 0, sizeof body, flags));
  return true;
}

bool AccessServer::send_bytes(Answer& answer, Opened& grant) {
  static_assert(most_ranges_a_read <= max_checked_parts);
  const Permit& permit = *grant.permit;
  Output& output = connection_->output();
  const bool is_checked =
      answer.ranges != 0 &&
      needs_check(grant, {.size = answer.ranges == 1 ? ranges_.front().size : UINT64_MAX,
                          .continues = std::exchange(answer.has_begun, true)});
  const LinkTraits& traits = connection_->traits();
  const std::size_t limit = is_checked ? traits.max_reserve() : traits.largest_frame;
  std::array<Bytes, most_ranges_a_read> parts;
  do {
    std::size_t count = 0;
    std::size_t size = 0;
    for (; count < answer.ranges && size < limit; ++count) {
      const Range& range = ranges_[count];
      parts[count] = {permit.data() + range.offset, std::min(range.size, limit - size)};
      size += parts[count].size();
    }
    const FrameHeader header = frame(FrameType::got, 0, size);
    if (!is_checked) {
      if (!output.gather(header, {parts.data(), count})) {
        return false;
      }
    } else if (std::byte* place = output.reserve(size); place == nullptr) {
      return false;
    } else if (checked_copy(place, std::span<const Bytes>(parts.data(), count))) {
      output.commit(header);
    } else {
      answer.judgement = Verdict::memory_fault;
      return send(answer);
    }
    for (const Bytes part : std::span(parts).first(count)) {
      Range& range = ranges_.front();
      range = {.offset = range.offset + part.size(), .size = range.size - part.size()};
      if (range.size == 0) {
        ranges_.pop_front();
        --answer.ranges;
      }
    }
  } while (answer.ranges != 0);
  return true;
}

void AccessServer::close() noexcept {
  pin_ = Permit::Pin();
  lent_.clear();
  target_.reset();
  mkey_read_.close();
  mkey_write_.close();
  for (const auto& [id, grant] : opened_) {
    if (grant.memory.key != 0) {
      grant.permit->forget_defunct_keys();
    }
  }
  opened_ = IdMap<Opened>();
  answers_.clear();
  ranges_.clear();
  shrink();
}

}  // namespace verbline::detail
