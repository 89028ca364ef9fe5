#include <array>
#include <deque>
#include <optional>
#include <thread>
#include <vector>

#include "chaos/actor.hpp"
#include "chaos/leases.hpp"

// What an actor does through its endpoints.

namespace verbline::test {
namespace {

/// One connection, with several operations in flight.
class Visit {
 public:
  Visit(Actor& actor, Board::Seat& host, Endpoint peer, std::uint32_t number)
      : actor_(&actor), host_(&host), peer_(std::move(peer)), number_(number) {}

  Task<> run() {
    Dice& dice = actor_->dice;
    Scope lanes(actor_->worker);
    lanes.spawn(send_in_order(dice.below(max_ordered)));
    lanes.spawn(send_burst(dice.one_in(4) ? 60 : 0));
    lanes.spawn(send_stream(dice.below(10)));
    for (std::size_t count = dice.size_up_to(4); count != 0; --count) {
      lanes.spawn(mix(dice.below(40)));
    }
    for (std::size_t count = dice.below(4); count != 0; --count) {
      lanes.spawn(make_calls(*actor_, peer_, dice.below(5)));
    }
    for (std::size_t count = dice.below(3); count != 0; --count) {
      lanes.spawn(use_leases(*actor_, peer_, dice.size_up_to(3)));
    }
    if (dice.one_in(4)) {
      co_await sleep_for(actor_->moment());
      if (dice.one_in(2)) {
        actor_->board->tally(Deed::destroyed);
        co_return;
      }
    } else {
      co_await lanes.join();
    }
    if (dice.one_in(4)) {
      peer_.abort();
    } else {
      const Result<void> closed = co_await actor_->attempt(Deed::close, peer_.close());
      if (closed) {
        actor_->board->ledger.note_closed(number_);
      }
    }
    co_await lanes.join();
  }

 private:
  struct Opened {
    RemoteMemory memory;
    std::uint64_t origin = 0;
    /// The least that its counter can be.
    std::uint64_t count = 0;
  };

  Task<> send_in_order(std::size_t count) {
    for (std::uint64_t sequence = 0; sequence < count; ++sequence) {
      const Label label{Label::Kind::ordered, number_, sequence, actor_->any_size()};
      const Loan loan(actor_->quarantine, label.payload());
      note(label, co_await actor_->await(Deed::send, peer_.tag_send(label.tag(), loan.bytes())));
    }
  }

  /// Short messages that start together, and so can run out of credit.
  Task<> send_burst(std::size_t count) {
    Scope sends(actor_->worker);
    for (; count != 0; --count) {
      sends.spawn(send_loose(actor_->dice.below(16 * kib)));
    }
    co_await sends.join();
  }

  void note(const Label& label, const Result<void>& sent) const {
    if (sent && label.kind != Label::Kind::unsized) {
      actor_->board->ledger.note_sent(number_, label.sequence);
    }
  }

  Task<> send_stream(std::size_t count) {
    for (std::uint64_t position = 0; count != 0; --count) {
      const Loan loan(actor_->quarantine, content(position, actor_->any_size()));
      const Result<void> sent =
          co_await actor_->attempt(Deed::stream, peer_.stream_send(loan.bytes()));
      position += sent ? loan.bytes().size() : 0;
    }
  }

  Task<> mix(std::size_t count) {
    std::optional<Opened> grant;
    for (; count != 0 && peer_.is_open(); --count) {
      if (!grant || actor_->dice.one_in(8)) {
        grant = import_any();
      }
      Task<> deed = choose(grant);
      co_await std::move(deed);
    }
  }

  Task<> choose(std::optional<Opened>& grant) {
    switch (actor_->dice.below(grant ? 9 : 3)) {
      case 0:
        return send_loose(actor_->any_size());
      case 1:
        return send_active();
      case 2:
        return flush();
      case 3:
        return add(*grant);
      case 4:
        return trespass(*grant);
      case 5:
        return read(*grant, any_range(), true);
      case 6:
        return write_pieces(*grant);
      default:
        return write(*grant);
    }
  }

  std::optional<Opened> import_any() {
    const std::optional<Descriptor> grant = host_->grants.at(actor_->dice.below(3)).read();
    Opened opened;
    // Another worker may have taken the seat.
    if (!grant || OUTCOME(opened.memory = peer_.import(*grant)) == Errc::invalid_argument) {
      return std::nullopt;
    }
    opened.origin = origin_of(*grant);
    return opened;
  }

  Task<> send_loose(std::size_t size) {
    const Label label{actor_->dice.one_in(4) ? Label::Kind::unsized : Label::Kind::loose, number_,
                      sequence_++, size};
    const Loan loan(actor_->quarantine, label.payload());
    const std::vector<Bytes> parts =
        actor_->dice.one_in(4) ? split(loan.bytes(), 5000) : std::vector<Bytes>{loan.bytes()};
    TagSend send = actor_->dice.one_in(4) ? peer_.tag_send_sync(label.tag(), parts)
                                          : peer_.tag_send(label.tag(), parts);
    note(label, co_await actor_->attempt(Deed::send, std::move(send)));
  }

  Task<> send_active() {
    const Label label{Label::Kind::loose, number_, sequence_++, actor_->any_size()};
    const Tag header = label.tag();
    const Loan loan(actor_->quarantine, label.payload());
    note(label,
         co_await actor_->attempt(Deed::active_message,
                                  peer_.am_send(question_id, bytes_of(header), loan.bytes())));
  }

  Task<> flush() { static_cast<void>(co_await actor_->attempt(Deed::flush, peer_.flush())); }

  /// An offset and a size, past the counter.
  std::pair<std::uint64_t, std::size_t> any_range() {
    const std::size_t size = actor_->any_size();
    return {8 + actor_->dice.below(granted_size - 8 - size), size};
  }

  Task<> write(const Opened& grant) {
    const std::pair range = any_range();
    const Loan loan(actor_->quarantine, content(grant.origin + range.first, range.second));
    const TransferOptions options{.notify = actor_->dice.one_in(2) ? std::optional(range.first)
                                                                   : std::nullopt};
    const Result<void> written = co_await actor_->attempt(
        Deed::write, peer_.write(grant.memory, range.first, loan.bytes(), options));
    if (written) {
      co_await read(grant, range, false);
    }
  }

  Task<> write_pieces(const Opened& grant) {
    const std::pair range = any_range();
    const Loan loan(actor_->quarantine, content(grant.origin + range.first, range.second));
    std::vector<Piece> pieces;
    for (const Bytes part : split(loan.bytes(), 2000)) {
      const auto start = static_cast<std::size_t>(part.data() - loan.bytes().data());
      pieces.insert(pieces.begin(), {range.first + start, part});
    }
    const Result<void> written =
        co_await actor_->attempt(Deed::write, peer_.write(grant.memory, pieces));
    if (written) {
      co_await read(grant, range, false);
    }
  }

  Task<> read(const Opened& grant, std::pair<std::uint64_t, std::size_t> range, bool may_be_blank) {
    const Loan loan(actor_->quarantine, range.second);
    const Result<void> done =
        co_await actor_->attempt(Deed::read, peer_.read(grant.memory, range.first, loan.bytes()));
    if (done) {
      EXPECT_TRUE(holds_content(loan.bytes(), grant.origin + range.first, may_be_blank));
    }
  }

  /// The owner would find poison, if either piece landed.
  Task<> trespass(const Opened& grant) {
    const Loan loan(actor_->quarantine, guard_size);
    fill_poison(loan.bytes());
    const std::array pieces{Piece{8, loan.bytes()},
                            Piece{granted_size - actor_->dice.below(guard_size), loan.bytes()}};
    const Result<void> written =
        co_await actor_->attempt(Deed::write, peer_.write(grant.memory, pieces));
    EXPECT_FALSE(written);
  }

  Task<> add(Opened& grant) {
    const bool swaps = actor_->dice.one_in(2);
    RemoteAtomic atomic = swaps ? peer_.compare_swap(grant.memory, 0, grant.count, grant.count + 1)
                                : peer_.fetch_add(grant.memory, 0, 1);
    const Result<std::uint64_t> old = co_await actor_->attempt(Deed::atomic, std::move(atomic));
    if (old) {
      EXPECT_GE(*old, grant.count);
      EXPECT_TRUE(is_blank(bytes_of(*old).last(4)));
      grant.count = *old + (!swaps || *old == grant.count ? 1 : 0);
    }
  }

  Actor* actor_;
  Board::Seat* host_;
  Endpoint peer_;
  std::uint32_t number_;
  std::uint64_t sequence_ = max_ordered;
};

}  // namespace

Task<> call_with_endpoints(Actor& actor) {
  while (actor.is_playing()) {
    co_await sleep_for(actor.moment());
    Board::Seat& host = actor.any_seat();
    const std::optional<Descriptor> address = host.address.read();
    if (!address) {
      continue;
    }
    Result<Endpoint> peer = co_await actor.attempt(Deed::connect, actor.worker.connect(*address));
    if (const auto number = peer ? actor.board->ledger.open(host_of(*address)) : std::nullopt) {
      Visit visit(actor, host, std::move(peer).value(), *number);
      co_await visit.run();
    }
  }
}

void stand_idle(Board& board, const Route& route) {
  const std::size_t max_connections = route.on_card() ? 8 : 100;
  Worker worker{Context(route.options())};
  std::deque<Endpoint> connections;
  for (std::size_t turn = 0; board.phase == Board::Phase::playing; ++turn) {
    if (const std::optional<Descriptor> address =
            board.seats.at(turn % actor_count).address.read()) {
      const auto limit = route.on_card() ? 5s : 100ms;
      if (Result<Endpoint> peer = worker.run(as_result(within(limit, worker.connect(*address))))) {
        connections.push_back(std::move(peer).value());
        board.tally(Deed::idle_connect);
      }
    }
    if (connections.size() == max_connections) {
      std::this_thread::sleep_for(1s);
      connections.erase(connections.begin(), connections.begin() + (std::ssize(connections) / 4));
    }
  }
}

}  // namespace verbline::test
