#include <algorithm>
#include <utility>

#include "memory/atomic.hpp"
#include "protocol/access_server.hpp"
#include "protocol/connection.hpp"

// How the owner serves a grant of an mkey.

namespace verbline::detail {

void AccessServer::on_vet(const FrameHeader& header, Bytes payload) {
  const bool writes = (header.flags & flag::for_write) != 0;
  const Opened* grant = find(header.word);
  Judgement judgement(grant != nullptr ? Verdict::allowed : Verdict::revoked);
  for (std::size_t index = 0, count = range_count(header); index < count && judgement; ++index) {
    judgement =
        judge(*grant->permit, writes ? Access::write : Access::read, range_at(payload, index));
  }
  owe({.asked = FrameType::put, .judgement = judgement});
}

Judgement AccessServer::judge(const Permit& permit, Access wanted, Range range) const noexcept {
  const Verdict verdict = permit.check(wanted, range.offset, end_of(range.offset, range.size));
  if (verdict != Verdict::allowed || permit.mkey() == nullptr) {
    return verdict;
  }
  return (wanted == Access::write ? mkey_write_ : mkey_read_).vet(permit, range);
}

Judgement AccessServer::enter_piece() {
  if (const std::optional<Range> piece = std::exchange(piece_, std::nullopt)) {
    if (const Judgement judgement = judge(*target_, Access::write, *piece); !judgement) {
      return judgement;
    }
    mkey_write_.open(*target_, *piece);
  }
  return mkey_write_.goes_on_with(rest_) ? Obstacle::none : Obstacle::misaligned;
}

bool AccessServer::send_transformed(Answer& answer, const Permit& permit) {
  Output& output = connection_->output();
  while (answer.ranges != 0) {
    Range& range = ranges_.front();
    const std::size_t size = std::min(range.size, whole_frame_limit);
    std::byte* place = output.reserve(size);
    if (place == nullptr) {
      return false;
    }
    if (size != 0) {
      answer.judgement =
          mkey_read_.goes_on_with(range) ? Obstacle::none : mkey_read_.open(permit, range);
      if (answer.judgement) {
        answer.judgement = mkey_read_.read({place, size});
      }
      if (!answer.judgement) {
        return send(answer);
      }
    }
    output.commit(frame(FrameType::got, 0, size));
    range = {.offset = range.offset + size, .size = range.size - size};
    if (range.size == 0) {
      ranges_.pop_front();
      --answer.ranges;
    }
  }
  return true;
}

}  // namespace verbline::detail
