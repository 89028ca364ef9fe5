#include <chrono>

#include "chaos/leases.hpp"

// What an actor does through the leases of others.

namespace verbline::test {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t max_writes = 40;
constexpr std::size_t max_tries_to_cancel = 8;
static_assert(max_writes + max_tries_to_cancel < Ledger::max_messages);

class Holder {
 public:
  Holder(Actor& actor, Endpoint& peer, LeaseRequest request, const LeaseOffer& offer)
      : actor_(&actor),
        peer_(&peer),
        request_(request),
        offer_(offer),
        memory_(peer.leased_memory(offer.key)) {}

  Task<> run() {
    Dice& dice = actor_->dice;
    std::size_t count = dice.below(request_.will_cancel != 0 ? 3 : max_writes);
    for (; count != 0 && is_usable(); --count) {
      Task<> deed = dice.one_in(8) ? trespass() : write_and_read();
      co_await std::move(deed);
    }
    if (request_.will_cancel != 0) {
      co_await cancel_and_confirm();
    }
  }

 private:
  /// It goes on after a few refusals, so that some writes start after the lease has been revoked.
  [[nodiscard]] bool is_usable() const { return peer_->is_open() && refusals_ < 3; }

  Task<Result<void>> write(ByteRange range, std::chrono::microseconds limit) {
    Dice& dice = actor_->dice;
    const std::size_t data_size = dice.one_in(8) ? max_notice_data : dice.size_up_to(4000) - 1;
    const LeasedWrite label{.offset = static_cast<std::uint32_t>(range.offset),
                            .data_size = static_cast<std::uint16_t>(data_size),
                            .number = ++writes_};
    const Loan bytes(actor_->quarantine, content(request_.origin() + range.offset, range.size));
    const Loan data(actor_->quarantine, label.data());
    const bool notifies = !dice.one_in(4);
    const TransferOptions options =
        notifies ? TransferOptions{.notify = label.value(), .notice_data = data.bytes()}
                 : TransferOptions{};
    const Clock::time_point began = Clock::now();
    const Result<void> written = co_await actor_->await(
        Deed::write, within(limit, peer_->write(memory_, range.offset, bytes.bytes(), options)));
    if (written) {
      EXPECT_EQ(refusals_, 0U) << "a revoked lease works again";
      EXPECT_TRUE(began < offer_.deadline) << "a lease works after its deadline";
      if (notifies) {
        note_notified(label);
      }
    } else if (written.error().code() == Errc::access_denied) {
      ++refusals_;
      actor_->board->tally(Deed::lease_denied);
    }
    co_return written;
  }

  void note_notified(LeasedWrite label) const {
    actor_->board->notices.note_sent(request_.number, label.number);
    const Route& route = actor_->route;
    if (memory_.path() != AccessPath::framed || !route.direct || route.on_card()) {
      actor_->board->tally(Deed::leased_write);
    }
  }

  Task<> write_and_read() {
    Dice& dice = actor_->dice;
    const std::uint64_t size = std::min(actor_->any_size(), offer_.key.size());
    const ByteRange range{.offset = dice.below(offer_.key.size() - size + 1), .size = size};
    const std::chrono::microseconds limit = dice.one_in(5) ? actor_->moment() : 24h;
    const Result<void> written = co_await write(range, limit);
    if (!written || dice.one_in(2)) {
      co_return;
    }
    // The owner makes the memory blank as soon as it has revoked the lease.
    const Loan loan(actor_->quarantine, size);
    const Result<void> read =
        co_await actor_->attempt(Deed::read, peer_->read(memory_, range.offset, loan.bytes()));
    if (read) {
      EXPECT_TRUE(same(loan.bytes(), content(request_.origin() + range.offset, size)));
    }
  }

  /// The owner would find poison, if either piece landed.
  Task<> trespass() {
    const Loan loan(actor_->quarantine, guard_size);
    fill_poison(loan.bytes());
    const std::array pieces{
        Piece{0, loan.bytes().first(1)},
        Piece{offer_.key.size() - actor_->dice.below(guard_size), loan.bytes()}};
    const Result<void> written =
        co_await actor_->attempt(Deed::write, peer_->write(memory_, pieces));
    EXPECT_FALSE(written);
  }

  Task<> cancel_and_confirm() {
    for (std::size_t tries = 0; tries < max_tries_to_cancel && is_usable(); ++tries) {
      const ByteRange whole{.offset = 0, .size = offer_.key.size()};
      const std::chrono::microseconds limit(actor_->dice.size_up_to(200));
      const Result<void> written = co_await write(whole, limit);
      if (!written && written.error().code() == Errc::timed_out) {
        const Result<void> confirmed =
            co_await actor_->await(Deed::confirm, peer_->confirm_cancelled());
        if (confirmed) {
          actor_->board->confirmed_writes.at(request_.number) = static_cast<std::uint8_t>(writes_);
        }
        co_return;
      }
    }
  }

  Actor* actor_;
  Endpoint* peer_;
  LeaseRequest request_;
  LeaseOffer offer_;
  RemoteMemory memory_;
  std::uint16_t writes_ = 0;
  std::size_t refusals_ = 0;
};

}  // namespace

Task<> use_leases(Actor& actor, Endpoint& peer, std::size_t count) {
  for (; count != 0 && peer.is_open(); --count) {
    const std::optional<std::uint32_t> number = actor.board->notices.open(Board::any_host);
    if (!number) {
      co_return;
    }
    const LeaseRequest request{.number = *number, .will_cancel = actor.dice.one_in(3) ? 1U : 0U};
    const CallOptions options{.timeout = 24h};
    const Result<ActiveMessage> response =
        co_await actor.attempt(Deed::call, peer.call(lease_id, bytes_of(request), {}, options));
    const auto offer = response ? value_of<LeaseOffer>(response->header()) : LeaseOffer();
    if (offer.key) {
      Holder holder(actor, peer, request, offer);
      co_await holder.run();
    }
  }
}

}  // namespace verbline::test
