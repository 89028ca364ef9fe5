#include <algorithm>
#include <array>
#include <random>
#include <vector>

#include "qp/fixture.hpp"

// Random requests in both directions, against a model that runs them one by one.

namespace verbline::test {
namespace {

constexpr std::size_t arena = 128 * kib;
constexpr std::size_t batch = 24;

/// One direction: a batch of requests, and what they must do.
class Lane {
 public:
  Lane(Side& from, Side& to, std::mt19937_64& random) : from_(from), to_(to), random_(random) {
    fill_pattern(near_.bytes, random_());
    fill_pattern(far_.bytes, random_());
    near_model_ = near_.bytes;
    far_model_ = far_.bytes;
  }

  /// Plans a batch. The request at `fault`, if there is one, is refused.
  void plan(std::size_t fault) {
    requests_.clear();
    receives_.clear();
    completions_.clear();
    arrivals_.clear();
    for (std::size_t id = 0; id < batch; ++id) {
      if (id >= fault) {
        add_failure(id, id == fault ? Status::remote_access_error : Status::flushed);
      } else {
        add_request(id);
      }
    }
  }

  /// Posts a few of the planned requests or receives. Returns false once all are posted.
  bool post_some() {
    if ((below(2) == 0 || departs(Departure::fence_deadlock)) && !receives_.empty()) {
      to_.qp.post(receives_.front());
      receives_.erase(receives_.begin());
    } else {
      const std::size_t count = std::min(requests_.size(), below(6));
      from_.qp.post(std::span(requests_).first(count));
      requests_.erase(requests_.begin(), requests_.begin() + static_cast<std::ptrdiff_t>(count));
    }
    return !requests_.empty() || !receives_.empty();
  }

  void check() {
    for (const Completion& expected : completions_) {
      if (expected.status == Status::success) {
        ASSERT_EQ(from_.next_send(), expected);
      } else {
        ASSERT_TRUE(from_.sent(expected.id, expected.status));
      }
    }
    for (const Completion& expected : arrivals_) {
      ASSERT_EQ(to_.next_receive(), expected);
    }
    ASSERT_TRUE(same(near_.bytes, near_model_));
    ASSERT_TRUE(same(far_.bytes, far_model_));
  }

 private:
  std::size_t below(std::size_t bound) { return random_() % bound; }

  void add_failure(std::size_t id, Status status) {
    requests_.push_back(WorkRequest::write(
        near_.local(0, 8), far_.remote(status == Status::flushed ? 0 : arena), {.id = id}));
    completions_.push_back({.id = id, .status = status});
  }

  void add_request(std::size_t id) {
    constexpr std::array opcodes{
        Opcode::send, Opcode::send_with_immediate, Opcode::write,    Opcode::write_with_immediate,
        Opcode::read, Opcode::compare_swap,        Opcode::fetch_add};
    const Opcode opcode = opcodes[below(opcodes.size())];
    const std::size_t size = is_atomic(opcode) ? 8 : below(std::size_t{1} << below(18));
    const std::size_t here = below(arena - size + 1);
    const std::size_t there = below(arena - size + 1) & ~std::size_t{is_atomic(opcode) ? 7U : 0U};
    // Without a fence, a request may overtake a fetch.
    const WorkRequest work = make(opcode, near_.local(here, size), there,
                                  {.id = id,
                                   .signalled = id == batch - 1 || below(3) == 0,
                                   .solicited = below(2) == 0,
                                   .fence = after_fetch_ || below(8) == 0});
    after_fetch_ = is_fetch(opcode);
    requests_.push_back(work);
    if (work.options().signalled) {
      completions_.push_back(success_of(work, from_.qp.number()));
    }
    if (is_message(opcode)) {
      receives_.emplace_back(far_.local(there, arena - there), id);
      arrivals_.push_back(arrival_of(work, id, to_.qp.number()));
    }
    apply(work, MutableBytes(near_model_).subspan(here, size),
          MutableBytes(far_model_).subspan(there, size));
  }

  WorkRequest make(Opcode opcode, LocalBuffer local, std::size_t there, RequestOptions options) {
    if (opcode == Opcode::compare_swap) {
      return WorkRequest::compare_swap(local, far_.remote(there),
                                       word_at(far_model_, there) + below(2), random_(), options);
    }
    return make_request(opcode, local, far_.remote(there), options);
  }

  static void apply(const WorkRequest& work, MutableBytes near, MutableBytes far) {
    if (!is_fetch(work.opcode())) {
      std::ranges::copy(near, far.begin());
      return;
    }
    std::ranges::copy(far, near.begin());
    if (work.opcode() == Opcode::fetch_add) {
      set_word(far, 0, word_at(far) + detail::Internals::of(work).operand);
    } else if (work.opcode() == Opcode::compare_swap &&
               word_at(far) == detail::Internals::of(work).expected) {
      set_word(far, 0, detail::Internals::of(work).operand);
    }
  }

  Side& from_;
  Side& to_;
  std::mt19937_64& random_;
  Memory near_{from_.domain, arena};
  Memory far_{to_.domain, arena};
  Buffer near_model_;
  Buffer far_model_;
  bool after_fetch_ = false;
  std::vector<WorkRequest> requests_;
  std::vector<ReceiveWorkRequest> receives_;
  std::vector<Completion> completions_;
  std::vector<Completion> arrivals_;
};

using Model = Conformance;
ON_ROUTES(Model, back_ends());

TEST_P(Model, RandomRequestsHaveTheEffectOfRunningOneByOne) {
  for (std::uint64_t seed = 1; seed <= effort(20U, 2000U); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Lane out(requester, responder, random);
    Lane back(responder, requester, random);
    for (int round = 0; round < 5; ++round) {
      out.plan(batch);
      back.plan(batch);
      while (out.post_some() || back.post_some()) {
        back.post_some();
        step(static_cast<int>(random() % 4));
      }
      ASSERT_NO_FATAL_FAILURE(out.check());
      ASSERT_NO_FATAL_FAILURE(back.check());
    }
    out.plan(random() % batch);
    while (out.post_some()) {
      step(static_cast<int>(random() % 4));
    }
    ASSERT_NO_FATAL_FAILURE(out.check());
    ASSERT_TRUE(requester.has_no_completion());
    requester.qp.reset();
    responder.qp.reset();
    connect(requester.qp, responder.qp);
  }
}

}  // namespace
}  // namespace verbline::test
