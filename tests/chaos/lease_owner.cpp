#include <algorithm>
#include <chrono>
#include <optional>
#include <span>
#include <thread>

#include "chaos/leases.hpp"

// How an actor makes leases, revokes them, and checks what their holders have done.

namespace verbline::test {
namespace {

using Clock = std::chrono::steady_clock;
using Parts = std::vector<MutableBytes>;

/// The two shares of a grant take turns in stripes, and most stripes lie in two regions or more.
constexpr std::size_t stripe_size = 200 * kib;
constexpr std::size_t stripe_count = 6;
constexpr std::array<std::size_t, 6> region_sizes{(150 * kib) + 1, 4095,      300 * kib,
                                                  (250 * kib) + 7, 346 * kib, (150 * kib) - 7};

/// The bytes of `range`, if `parts` are taken one after the other.
Parts parts_of(std::span<const MutableBytes> parts, ByteRange range) {
  Parts found;
  for (const MutableBytes part : parts) {
    const std::uint64_t skipped = std::min(range.offset, part.size());
    const std::uint64_t size = std::min(range.size, part.size() - skipped);
    if (size != 0) {
      found.push_back(part.subspan(skipped, size));
    }
    range = {.offset = range.offset - skipped, .size = range.size - size};
  }
  EXPECT_EQ(range.size, 0U) << "the range lies outside the memory";
  return found;
}

Parts parts_of(const LeasedGrant& grant, std::span<const ByteRange> ranges) {
  Parts regions;
  for (const Region& region : grant.regions) {
    regions.push_back(region.bytes());
  }
  Parts found;
  for (const ByteRange range : ranges) {
    std::ranges::copy(parts_of(regions, range), std::back_inserter(found));
  }
  return found;
}

std::vector<ByteRange> stripes_of(std::size_t share) {
  std::vector<ByteRange> stripes;
  for (std::size_t stripe = share; stripe < stripe_count; stripe += 2) {
    stripes.push_back({.offset = stripe * stripe_size, .size = stripe_size});
  }
  return stripes;
}

/// Ranges in any order, some of which touch. Now and then they need several `lease` frames.
std::vector<ByteRange> any_ranges(Dice& dice, std::span<const ByteRange> stripes) {
  std::vector<ByteRange> ranges;
  const std::size_t cell = stripe_size / (dice.one_in(8) ? 400 : dice.size_up_to(8));
  for (const ByteRange stripe : stripes) {
    for (std::size_t start = 0; start + cell <= stripe.size; start += cell) {
      const std::size_t gap = dice.one_in(4) ? 0 : dice.size_up_to(cell / 2);
      ranges.push_back({.offset = stripe.offset + start + gap, .size = cell - gap});
      std::swap(ranges.back(), ranges[dice.below(ranges.size())]);
    }
  }
  return ranges;
}

/// One lease, from its start until its share is free again.
class Owner {
 public:
  Owner(Actor& actor, LeasedGrant& grant, std::size_t share, const ActiveMessage& call)
      : actor_(&actor),
        grant_(&grant),
        request_(value_of<LeaseRequest>(call.header())),
        sender_(call.sender()),
        stripes_(stripes_of(share)) {
    const std::vector<ByteRange> ranges = any_ranges(actor.dice, stripes_);
    memory_ = parts_of(grant, ranges);
    if (request_.will_cancel == 0 && actor.dice.one_in(2)) {
      deadline_ = Clock::now() + any_duration();
    }
    lease_ = grant.grant.lease(actor.worker.endpoint(sender_), ranges, Access::read | Access::write,
                               {.deadline = deadline_});
  }

  [[nodiscard]] LeaseOffer offer() const {
    return {.key = lease_.key(), .deadline = deadline_.value_or(Clock::time_point::max())};
  }

  Task<> run() {
    Task<> use = deadline_ ? take_notices() : watch();
    co_await std::move(use);
    keep_copy_and_blank();
    co_await sleep_for(actor_->moment());
    for (const MutableBytes part : parts_of(*grant_, stripes_)) {
      EXPECT_TRUE(is_blank(part)) << "a byte came late, or outside the lease";
    }
    if (is_destroyed_) {
      co_return;
    }
    if (cancelled_write_ != 0) {
      actor_->board->tally(Deed::cancel_watched);
    }
    lease_.revoke();
    co_await take_notices();
    actor_->board->notices.note_closed(request_.number);
  }

 private:
  [[nodiscard]] std::chrono::microseconds any_duration() const {
    return std::chrono::microseconds(actor_->dice.below(40'000));
  }

  /// Until `next_notice` fails.
  Task<> take_notices() {
    for (std::size_t count = 0; count < Ledger::max_messages; ++count) {
      const Result<Notice> notice = co_await as_result(lease_.next_notice());
      if (!notice) {
        judge_end(notice.error());
        co_return;
      }
      check(*notice);
    }
    ADD_FAILURE() << "there are more notices than writes";
  }

  void judge_end(const Error& error) const {
    if (error.code() == Errc::timed_out) {
      EXPECT_TRUE(deadline_ && Clock::now() >= *deadline_) << error.what();
      actor_->board->tally(Deed::lease_expired);
    } else if (error.code() != Errc::revoked) {
      actor_->judge(Deed::lease_notice, error);
    }
  }

  /// Until the holder has confirmed its cancelled write, or else until this revokes the lease.
  Task<> watch() {
    const bool will_cancel = request_.will_cancel != 0;
    const Clock::time_point end = Clock::now() + (will_cancel ? 100ms : any_duration());
    // Without a reader, the notices are left for after the revocation.
    const bool reads_notices = !actor_->dice.one_in(3);
    while (Clock::now() < end) {
      if (will_cancel) {
        // The frames of the write then wait in the link, which gives a confirmation the chance to
        // come too early.
        std::this_thread::sleep_for(200us);
        if (is_confirmed()) {
          co_return;
        }
      }
      const Clock::time_point until = will_cancel ? Clock::now() + 500us : end;
      if (reads_notices) {
        const Result<Notice> notice = co_await as_result(within(until, lease_.next_notice()));
        if (notice) {
          check(*notice);
          if (!will_cancel && actor_->dice.one_in(3)) {
            // The holder is at work, so the notices of its next writes wait in the link.
            std::this_thread::sleep_for(1ms);
            break;
          }
        } else if (notice.error().code() != Errc::timed_out) {
          judge_end(notice.error());
          co_return;
        }
      } else {
        co_await sleep_for(until - Clock::now());
      }
    }
    revoke();
  }

  bool is_confirmed() {
    const std::uint8_t write = actor_->board->confirmed_writes.at(request_.number);
    if (write != 0) {
      // The notice of the cancelled write may be among these, but must not come later.
      for (auto notice = lease_.try_next_notice(); notice; notice = lease_.try_next_notice()) {
        check(*notice);
      }
      cancelled_write_ = write;
    }
    return write != 0;
  }

  void revoke() {
    const std::size_t way = actor_->dice.below(8);
    if (way == 0) {
      grant_->renew();
    } else if (way == 1) {
      lease_ = Lease();
      is_destroyed_ = true;
    } else {
      lease_.revoke();
    }
    actor_->board->tally(Deed::lease_revoked);
  }

  /// Later notices are checked against the copy.
  void keep_copy_and_blank() {
    for (const MutableBytes part : memory_) {
      copy_.insert(copy_.end(), part.begin(), part.end());
      fill_blank(part);
    }
    memory_ = {copy_};
    EXPECT_TRUE(holds_content(copy_, request_.origin(), true));
  }

  void check(const Notice& notice) const {
    const LeasedWrite write = LeasedWrite::of(notice);
    EXPECT_EQ(notice.sender, sender_);
    EXPECT_TRUE(same(notice.data, write.data()));
    EXPECT_NE(write.number, cancelled_write_) << "a notice came after confirm_cancelled";
    EXPECT_TRUE(actor_->board->notices.note_received(request_.number, write.number))
        << "a notice came twice";
    std::uint64_t position = request_.origin() + write.offset;
    for (const Bytes part : parts_of(memory_, {.offset = write.offset, .size = notice.length})) {
      EXPECT_TRUE(holds_content(part, position, false));
      position += part.size();
    }
    actor_->board->tally(Deed::lease_notice);
  }

  Actor* actor_;
  LeasedGrant* grant_;
  LeaseRequest request_;
  PeerId sender_;
  std::vector<ByteRange> stripes_;
  /// The bytes as the holder sees them: in the regions, and later in `copy_`.
  Parts memory_;
  Buffer copy_;
  std::optional<Clock::time_point> deadline_;
  Lease lease_;
  bool is_destroyed_ = false;
  /// The number of the write whose cancellation has been confirmed, or zero.
  std::uint16_t cancelled_write_ = 0;
};

}  // namespace

LeasedGrant::LeasedGrant(Worker& owner, Kind chosen) : worker(&owner), kind(chosen) {
  for (const std::size_t size : region_sizes) {
    const bool registers = kind == Kind::registered || (kind != Kind::allocated && size % 2 == 0);
    regions.push_back(registers ? owner.context().register_memory(own.emplace_back(size))
                                : owner.context().allocate(size));
    fill_blank(regions.back().bytes());
  }
  renew();
}

void LeasedGrant::renew() {
  grant = worker->grant(regions, Access::read | Access::write, {.strict = kind == Kind::strict});
}

LeasedGrants::LeasedGrants(Actor& actor) : actor_(&actor) {
  using enum LeasedGrant::Kind;
  for (const LeasedGrant::Kind kind : {allocated, registered, mixed, strict}) {
    grants_.emplace_back(actor.worker, kind);
  }
}

Task<> LeasedGrants::serve(ActiveMessage call) {
  LeasedGrant& grant = grants_.at(actor_->dice.below(grants_.size()));
  const std::size_t share = grant.is_share_taken[0] ? 1 : 0;
  std::optional<Owner> owner;
  if (!std::exchange(grant.is_share_taken.at(share), true)) {
    owner.emplace(*actor_, grant, share, call);
  }
  const LeaseOffer offer = owner ? owner->offer() : LeaseOffer();
  static_cast<void>(co_await actor_->await(Deed::respond, call.respond(bytes_of(offer))));
  if (owner) {
    co_await owner->run();
    grant.is_share_taken.at(share) = false;
  }
}

}  // namespace verbline::test
