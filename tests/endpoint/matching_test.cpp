#include <rapidcheck.h>

#include <algorithm>
#include <list>
#include <ostream>
#include <vector>

#include "support/fixture.hpp"

// Random programs of sends, receives, probes and cancellations must match as a pair of plain lists
// does. The seed is fixed; set RC_PARAMS, as in "seed=7 max_success=10000", to try others.

namespace verbline::test {
namespace {

constexpr std::size_t peer_count = 2;
constexpr std::array<TagMask, 5> masks{TagMask::exact, TagMask::exact, TagMask::any, TagMask{1},
                                       TagMask{0x8000'0000'0000'0002}};
constexpr std::array<Tag, 5> tags{0, 1, 2, 3, 0x8000'0000'0000'0001};
constexpr std::array<std::size_t, 5> message_sizes{0, 8, 100, 3000, 300 * kib};

struct Step {
  enum class Kind : std::uint8_t { send, receive, cancel_send, cancel_receive, probe };

  /// Each digit of `number`, in a mixed base, makes one choice, so that it shrinks to plain ones.
  explicit Step(std::size_t number) {
    const auto digit = [&](std::size_t base) {
      return std::exchange(number, number / base) % base;
    };
    const std::size_t choice = digit(9);
    kind = static_cast<Kind>(choice < 6 ? choice % 2 : choice - 4);
    tag = tags[digit(tags.size())];
    mask = masks[digit(masks.size())];
    size = message_sizes[digit(message_sizes.size())];
    peer = digit(peer_count);
    variant = digit(3) == 2;
    victim = number;
  }

  Kind kind;
  Tag tag;
  TagMask mask;
  std::size_t size;
  std::size_t peer;
  /// A send is synchronous. A receive is tied to `peer`, and its buffer holds only `size` bytes.
  bool variant;
  std::size_t victim;
};

std::ostream& operator<<(std::ostream& out, const Step& step) {
  constexpr std::array names{"send", "receive", "cancel a send", "cancel a receive", "probe"};
  return out << names[static_cast<std::size_t>(step.kind)] << ": tag " << step.tag << ", mask "
             << static_cast<Tag>(step.mask) << ", size " << step.size << ", peer " << step.peer
             << (step.variant ? ", variant" : "");
}

bool fits(const Step& receive, const Step& send) {
  return ((receive.tag ^ send.tag) & static_cast<Tag>(receive.mask)) == 0 &&
         (!receive.variant || receive.peer == send.peer);
}

/// Runs steps on real workers, and keeps the model beside them: two lists in order of age.
class Machine {
 public:
  explicit Machine(const Route& route) : senders_(route.options()), receiver_(route.options()) {
    for (Ends& ends : peers_) {
      ends = join(senders_, receiver_);
    }
  }

  void run(const Step& step) {
    switch (step.kind) {
      case Step::Kind::send:
        send(step);
        break;
      case Step::Kind::receive:
        receive(step);
        break;
      case Step::Kind::cancel_send:
        cancel_send(step);
        break;
      case Step::Kind::cancel_receive:
        cancel_receive(step);
        break;
      case Step::Kind::probe:
        probe(step);
        break;
    }
    RC_ASSERT(
        std::ranges::none_of(posted_, [](const Posted& each) { return each.receive.done(); }));
  }

 private:
  struct Unmatched {
    Step step;
    Bytes data;
    Pending<void> send;
  };
  struct Posted {
    Step step;
    Buffer buffer;
    Pending<TagInfo> receive;
  };

  [[nodiscard]] TagInfo info_of(const Step& send) const {
    return {send.tag, send.size, peers_[send.peer].far.id()};
  }

  /// Returns once the receiver has seen all that `peer` has sent so far. A transfer to a strict
  /// grant is answered in order, and is no message, so it disturbs no receive.
  void synchronise(std::size_t peer) {
    Endpoint& near = peers_[peer].near;
    senders_.await(near.write(near.import(fence_.grant.descriptor()), 0, Bytes(), {.notify = 0}));
    receiver_.await(fence_.grant.next_notice());
  }

  void check_match(Unmatched& message, Posted& posted) {
    if (message.data.size() > posted.buffer.size()) {
      RC_ASSERT(posted.receive.outcome() == Errc::truncated);
    } else {
      RC_ASSERT(posted.receive.get() == info_of(message.step));
      RC_ASSERT(
          static_cast<bool>(same(Bytes(posted.buffer).first(message.data.size()), message.data)));
    }
    RC_ASSERT(message.send.outcome() == success);
  }

  void send(const Step& step) {
    Endpoint& near = peers_[step.peer].near;
    const Bytes data = Bytes(source_).subspan(sent_++ % kib, step.size);
    Unmatched message{step, data,
                      senders_.start(step.variant ? near.tag_send_sync(step.tag, data)
                                                  : near.tag_send(step.tag, data))};
    synchronise(step.peer);
    const auto match =
        std::ranges::find_if(posted_, [&](auto& each) { return fits(each.step, step); });
    if (match == posted_.end()) {
      RC_ASSERT(!(step.variant && message.send.done()));
      unmatched_.push_back(std::move(message));
    } else {
      check_match(message, *match);
      posted_.erase(match);
    }
  }

  auto oldest_for(const Step& receive) {
    return std::ranges::find_if(unmatched_, [&](auto& each) { return fits(receive, each.step); });
  }

  void receive(const Step& step) {
    Buffer buffer(step.variant ? step.size : message_sizes.back());
    auto pending =
        receiver_.start(step.variant ? peers_[step.peer].far.tag_recv(step.tag, step.mask, buffer)
                                     : receiver_.tag_recv(step.tag, step.mask, buffer));
    Posted posted{step, std::move(buffer), std::move(pending)};
    if (const auto match = oldest_for(step); match == unmatched_.end()) {
      posted_.push_back(std::move(posted));
    } else {
      check_match(*match, posted);
      unmatched_.erase(match);
    }
  }

  /// Only a long send is sure to be withdrawn; a short one may have left for good.
  void cancel_send(const Step& step) {
    const auto victim = std::ranges::find_if(unmatched_, [&](const Unmatched& each) {
      return each.step.peer == step.peer && each.step.size == message_sizes.back();
    });
    if (victim != unmatched_.end()) {
      victim->send.cancel();
      RC_ASSERT(victim->send.outcome() == Errc::cancelled);
      unmatched_.erase(victim);
      synchronise(step.peer);
    }
  }

  void cancel_receive(const Step& step) {
    if (!posted_.empty()) {
      posted_.erase(std::next(posted_.begin(), static_cast<long>(step.victim % posted_.size())));
    }
  }

  void probe(Step step) {
    step.variant = false;
    const auto match = oldest_for(step);
    const auto found = receiver_.try_tag_probe(step.tag, step.mask);
    RC_ASSERT(found.has_value() == (match != unmatched_.end()));
    if (found) {
      RC_ASSERT(*found == info_of(match->step));
    }
  }

  const Buffer source_ = pattern(message_sizes.back() + kib);
  std::size_t sent_ = 0;
  Node senders_;
  Node receiver_;
  Exposed fence_{receiver_, {.name = "", .backing = Backing::strict}, 1};
  std::array<Ends, peer_count> peers_;
  std::list<Unmatched> unmatched_;
  std::list<Posted> posted_;
};

using Matching = RouteTest;
ON_ROUTES(Matching, routes());

TEST_P(Matching, AgreesWithTwoPlainLists) {
  EXPECT_TRUE(rc::check([] {
    const auto numbers = *rc::gen::container<std::vector<std::size_t>>(
        rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, 1'000'000)));
    Machine machine(route());
    for (const std::size_t number : numbers) {
      RC_LOG() << Step(number) << '\n';
      machine.run(Step(number));
    }
  }));
}

}  // namespace
}  // namespace verbline::test
