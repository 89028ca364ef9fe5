#include "endpoint/rendezvous/shared_copy.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "endpoint/cursor.hpp"

namespace verbline::detail {
namespace {

constexpr std::size_t max_piece = 256 * kib;

/// How long the receiver waits for the sender's last piece: several times what that should take.
constexpr std::chrono::microseconds patience(500);

// The shared word holds, from the top: a mark of the key that it belongs to; whether the sender is
// still copying its last claim; the sender's claims; the receiver's claims.
constexpr std::uint64_t claim_limit = std::uint64_t{1} << 24U;
constexpr std::uint64_t front_claim = 1;
constexpr std::uint64_t back_claim = claim_limit;
constexpr std::uint64_t busy = claim_limit * claim_limit;
constexpr std::uint64_t mark_bits = ~((2 * busy) - 1);

constexpr std::uint64_t mark_of(std::uint64_t key) noexcept {
  return (key * 0x9e3779b97f4a7c15) & mark_bits;
}
constexpr std::uint64_t front_claims(std::uint64_t word) noexcept { return word % claim_limit; }
constexpr std::uint64_t back_claims(std::uint64_t word) noexcept {
  return word / back_claim % claim_limit;
}

constexpr std::size_t piece_size(std::uint64_t length) noexcept {
  return std::min(max_piece, round_up((length / 2) + (length % 2), 4 * kib));
}
constexpr std::uint64_t claim_count(std::uint64_t length) noexcept {
  return (length + piece_size(length) - 1) / piece_size(length);
}

}  // namespace

RemoteKey RndvGet::start_put_assist() {
  if (buffers_.size() != 1 || claim_count(length_) < 2 || claim_count(length_) >= claim_limit) {
    return {};
  }
  own_key_ = direct_->open_key(DirectAccess::Use::kernel);
  if (own_key_ != 0) {
    direct_->own_counter(own_key_).store(mark_of(own_key_), std::memory_order_release);
  }
  return {.address = address_of(buffers_[0].data()), .key = own_key_};
}

bool RndvGet::stop() noexcept {
  const std::uint64_t key = own_key_;
  end_put_assist();
  return landed_ != 0 || was_cut_short_ || has_ended_put_assist_ ||
         (key != 0 && back_claims(direct_->own_counter(key).load()) != 0);
}

RndvGet::Step RndvGet::step() noexcept {
  if (own_key_ != 0) {
    return step_together();
  }
  const Step step = copy(DirectAccess::max_copy);
  return step == Step::copied && landed_ == end_ ? Step::complete : step;
}

RndvGet::Step RndvGet::step_together() noexcept {
  const std::size_t piece = piece_size(length_);
  const std::uint64_t pieces = claim_count(length_);
  auto& shared = direct_->own_counter(own_key_);
  std::uint64_t word = shared.load(std::memory_order_acquire);
  const auto sender_begins = [&](std::uint64_t claims) {
    return std::min(length_, (pieces - std::min(claims, pieces)) * piece);
  };

  if (landed_ < sender_begins(back_claims(word))) {
    if (!shared.compare_exchange_strong(word, word + front_claim)) {
      return Step::waiting;
    }
    const Step step = copy(piece);
    word = shared.load(std::memory_order_acquire);
    const bool met = landed_ >= sender_begins(back_claims(word)) && (word & busy) == 0;
    return step == Step::copied && met ? Step::complete : step;
  }
  if ((word & busy) == 0) {
    return Step::complete;
  }
  const Clock::time_point now = Clock::now();
  if (takeover_at_ == Clock::time_point()) {
    takeover_at_ = now + patience;
  } else if (now > takeover_at_) {
    end_put_assist();
    has_ended_put_assist_ = true;
    end_ = std::max(landed_, sender_begins(std::max<std::uint64_t>(back_claims(word), 1) - 1));
  }
  return Step::waiting;
}

RndvGet::Step RndvGet::copy(std::size_t limit) noexcept {
  std::array<iovec, DirectAccess::max_ranges> local;  // NOLINT(*-member-init): filled as used.
  std::size_t count = 0;
  const std::size_t size = walk(buffers_, cursor_, std::min(limit, end_ - landed_), local.size(),
                                [&](MutableBytes part) { local[count++] = local_range(part); });
  const iovec remote = remote_range(source_.address + landed_, size);
  switch (direct_->copy(Direction::from_peer, source_.key, {local.data(), count}, {&remote, 1})) {
    case CopyResult::copied:
      landed_ += size;
      return Step::copied;
    case CopyResult::revoked:
      return Step::revoked;
    case CopyResult::cut_short:
      was_cut_short_ = true;
      break;
    case CopyResult::failed:
      break;
  }
  return Step::failed;
}

void RndvGet::end_put_assist() noexcept {
  if (own_key_ != 0) {
    direct_->close_key(std::exchange(own_key_, 0));
  }
}

bool rndv_put(DirectAccess& direct, Bytes message, RemoteKey target) noexcept {
  const std::size_t piece = piece_size(message.size());
  const std::uint64_t pieces = claim_count(message.size());
  auto& shared = direct.peer_counter(target.key);
  const auto is_ours = [&](std::uint64_t word) {
    return (word & mark_bits) == mark_of(target.key);
  };

  std::uint64_t word = shared.load(std::memory_order_acquire);
  do {
    if (!is_ours(word) || (word & busy) != 0 || front_claims(word) + back_claims(word) >= pieces) {
      return false;
    }
  } while (!shared.compare_exchange_weak(word, word + back_claim + busy));

  const std::uint64_t offset = (pieces - 1 - back_claims(word)) * piece;
  const iovec local =
      local_range(message.subspan(offset, std::min(piece, message.size() - offset)));
  const iovec remote = remote_range(target.address + offset, local.iov_len);
  const CopyResult result = direct.copy(Direction::to_peer, target.key, {&local, 1}, {&remote, 1});
  if (result == CopyResult::cut_short) {
    // The claim stands, to say that the buffer is touched. The receiver takes it over as stalled.
    return false;
  }
  const bool copied = result == CopyResult::copied;

  // A piece that failed is handed back. If the receiver has moved on, the word is left alone.
  word = shared.load(std::memory_order_relaxed);
  while (is_ours(word) && (word & busy) != 0 &&
         !shared.compare_exchange_weak(word, word - busy - (copied ? 0 : back_claim))) {
  }
  return copied && front_claims(word) + back_claims(word) < pieces;
}

}  // namespace verbline::detail
