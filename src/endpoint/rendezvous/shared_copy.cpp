#include "endpoint/rendezvous/shared_copy.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

namespace verbline::detail {
namespace {

constexpr std::size_t max_chunk = 256 * kib;
static_assert(max_chunk <= max_bulk_copy);

/// How long the receiver waits for the sender's last chunk: several times what that copy should
/// take.
constexpr std::chrono::microseconds takeover_delay(500);

// The shared word holds, from the top bit down: a hash of the key that it belongs to; whether the
// sender is still copying its last chunk; the number of chunks that the sender has claimed; and the
// number that the receiver has claimed.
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

constexpr std::size_t chunk_size(std::uint64_t length) noexcept {
  return std::min(max_chunk, round_up((length / 2) + (length % 2), 4 * kib));
}
constexpr std::uint64_t claim_count(std::uint64_t length) noexcept {
  return (length + chunk_size(length) - 1) / chunk_size(length);
}

}  // namespace

RndvGet::RndvGet(PeerBuffer attached, RemoteKey source, std::span<const MutableBytes> buffers,
                 std::uint64_t length)
    : path_(attached.path),
      mapping_(std::move(attached.mapping)),
      transfer_(Direction::from_peer, source, buffers, 0, length),
      chooser_(path_->chooser_for_message(length)),
      only_buffer_(buffers.size() == 1 ? buffers[0] : MutableBytes()),
      length_(length),
      end_(length) {
  transfer_.mapping = &mapping_;
}

RndvGet::~RndvGet() {
  end_put_assist();
  if (chooser_ != nullptr && is_started_) {
    chooser_->abandon();
  }
}

void RndvGet::note_complete() noexcept {
  if (chooser_ != nullptr) {
    std::exchange(chooser_, nullptr)->end(*transfer_.method, length_, Clock::now());
  }
}

RemoteKey RndvGet::start(MessageRegions& regions, bool may_ask_sender) {
  is_started_ = true;
  if (chooser_ != nullptr) {
    transfer_.method = chooser_->begin(Clock::now());
  }
  SharedKeyTable* keys = path_->shared_keys();
  if (!may_ask_sender || keys == nullptr || transfer_.method == CopyMethod::bounce ||
      only_buffer_.empty() || claim_count(length_) < 2 || claim_count(length_) >= claim_limit) {
    return {};
  }
  const MutableBytes room = only_buffer_.first(length_);
  regions.share(room, true);
  const RemoteKey exposed = path_->expose(Buffer::of_host(room), Access::write);
  own_key_ = exposed.key;
  if (own_key_ != 0) {
    claims_ = &keys->own_counter(own_key_);
    claims_->store(mark_of(own_key_), std::memory_order_release);
  }
  return exposed;
}

bool RndvGet::stop() noexcept {
  const bool was_assisted = own_key_ != 0;
  end_put_assist();
  return copied_ != 0 || was_cut_short_ || has_taken_over_ ||
         (was_assisted && back_claims(claims_->load()) != 0);
}

RndvGet::Step RndvGet::step() noexcept {
  if (own_key_ != 0) {
    return step_together();
  }
  const Step step = copy(max_bulk_copy);
  return step == Step::copied && copied_ == end_ ? Step::complete : step;
}

RndvGet::Step RndvGet::step_together() noexcept {
  const std::size_t chunk = chunk_size(length_);
  const std::uint64_t chunks = claim_count(length_);
  auto& shared = *claims_;
  std::uint64_t word = shared.load(std::memory_order_acquire);
  const auto sender_begins = [&](std::uint64_t claims) {
    return std::min(length_, (chunks - std::min(claims, chunks)) * chunk);
  };

  if (copied_ < sender_begins(back_claims(word))) {
    if (!shared.compare_exchange_strong(word, word + front_claim)) {
      return Step::waiting;
    }
    const Step step = copy(chunk);
    word = shared.load(std::memory_order_acquire);
    const bool met = copied_ >= sender_begins(back_claims(word)) && (word & busy) == 0;
    return step == Step::copied && met ? Step::complete : step;
  }
  if ((word & busy) == 0) {
    return Step::complete;
  }
  const Clock::time_point now = Clock::now();
  if (takeover_at_ == Clock::time_point()) {
    takeover_at_ = now + takeover_delay;
  } else if (now > takeover_at_) {
    end_put_assist();
    has_taken_over_ = true;
    end_ = std::max(copied_, sender_begins(std::max<std::uint64_t>(back_claims(word), 1) - 1));
  }
  return Step::waiting;
}

RndvGet::Step RndvGet::copy(std::size_t limit) noexcept {
  transfer_.set_end(copied_ + std::min(limit, end_ - copied_));
  // A mapped copy that has begun can be revoked part-way.
  const bool may_stop_part_way = mapping_.data != nullptr && mapping_.key.is_open();
  const TransferResult result = path_->copy(transfer_);
  was_cut_short_ |= may_stop_part_way && result != TransferResult::moved;
  switch (result) {
    case TransferResult::moved:
      copied_ = transfer_.offset();
      return Step::copied;
    case TransferResult::revoked:
      return Step::revoked;
    case TransferResult::cut_short:
      was_cut_short_ = true;
      break;
    case TransferResult::refused:
    case TransferResult::failed:
      break;
  }
  return Step::failed;
}

void RndvGet::end_put_assist() noexcept {
  if (own_key_ != 0) {
    path_->close_key(std::exchange(own_key_, 0));
  }
}

bool rndv_put(const PeerBuffer& attached, Bytes message, RemoteKey target) noexcept {
  BulkPath& path = *attached.path;
  const std::size_t chunk = chunk_size(message.size());
  const std::uint64_t chunks = claim_count(message.size());
  auto& shared = path.shared_keys()->peer_counter(target.key);
  const auto is_ours = [&](std::uint64_t word) {
    return (word & mark_bits) == mark_of(target.key);
  };

  std::uint64_t word = shared.load(std::memory_order_acquire);
  do {
    if (!is_ours(word) || (word & busy) != 0 || front_claims(word) + back_claims(word) >= chunks) {
      return false;
    }
  } while (!shared.compare_exchange_weak(word, word + back_claim + busy));

  const std::uint64_t offset = (chunks - 1 - back_claims(word)) * chunk;
  const MutableBytes part{Buffer::of_host(message).data + offset,
                          std::min(chunk, message.size() - offset)};
  MessageTransfer transfer(Direction::to_peer, target, {&part, 1}, offset, message.size());
  transfer.set_end(offset + part.size());
  transfer.mapping = &attached.mapping;
  transfer.method = CopyMethod::kernel;
  const TransferResult result = path.copy(transfer);
  if (result == TransferResult::cut_short ||
      (result != TransferResult::moved && attached.mapping.data != nullptr)) {
    // Leave the claim in place, to show that the buffer has been written. The receiver takes the
    // chunk over after `takeover_delay`.
    return false;
  }
  const bool copied = result == TransferResult::moved;

  // Clear the busy bit, and undo the claim if the copy failed. If the receiver has reused the word
  // for another key, leave it unchanged.
  word = shared.load(std::memory_order_relaxed);
  while (is_ours(word) && (word & busy) != 0 &&
         !shared.compare_exchange_weak(word, word - busy - (copied ? 0 : back_claim))) {
  }
  return copied && front_claims(word) + back_claims(word) < chunks;
}

}  // namespace verbline::detail
