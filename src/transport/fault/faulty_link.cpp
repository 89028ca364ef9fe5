#include "transport/fault/faulty_link.hpp"

#include <chrono>
#include <cmath>
#include <utility>

#include "util/errors.hpp"

namespace verbline::detail {
namespace {

std::mt19937_64 generator_for(std::uint64_t seed, std::uint64_t ordinal) {
  std::seed_seq words{seed, seed >> 32U, ordinal};
  return std::mt19937_64(words);
}

}  // namespace

void check_plan(const FaultPlan& plan) {
  for (const auto& [name, chance] : {std::pair{"delay_chance", plan.delay_chance},
                                     std::pair{"disconnect_chance", plan.disconnect_chance}}) {
    if (std::isnan(chance) || chance < 0 || chance > 1) {
      throw make_error(Errc::invalid_argument, "{} is {}, and must be from 0 to 1", name, chance);
    }
  }
  if (plan.max_delay.count() < 0 || plan.max_delay > std::chrono::hours(24)) {
    throw make_error(Errc::invalid_argument, "max_delay is {} us, and must be from 0 to a day",
                     plan.max_delay.count());
  }
}

void FaultInjector::inject(EstablishedLink& established) {
  if (plan_.delay_chance > 0 || plan_.disconnect_chance > 0) {
    established.link = std::make_unique<FaultyLink>(std::move(established.link), plan_, links_++);
    established.reason += "; a fault plan is in force, so everything goes in frames";
  }
}

FaultyLink::FaultyLink(std::unique_ptr<Link> inner, const FaultPlan& plan, std::uint64_t ordinal)
    : Link(inner->traits()),
      inner_(std::move(inner)),
      plan_(plan),
      random_(generator_for(plan.seed, ordinal)) {}

void FaultyLink::attach(Loop& loop, FrameSink& sink) {
  sink_ = &sink;
  delay_.emplace(loop, *this);
  inner_->attach(loop, *this);
}

double FaultyLink::draw() noexcept {
  // The standard distributions give different results in different libraries, so only the generator
  // is used.
  constexpr int bits = 53;
  return std::ldexp(static_cast<double>(random_() >> (64U - bits)), -bits);
}

bool FaultyLink::on_frame(const FrameHeader& header, Bytes payload) {
  if (!std::exchange(decided_, true)) {
    if (plan_.spared_frames != 0) {
      --plan_.spared_frames;
    } else if (draw() < plan_.disconnect_chance) {
      throw make_error(Errc::peer_lost, "the fault plan broke the connection");
    } else if (draw() < plan_.delay_chance) {
      holding_ = true;
      delay_->start(std::chrono::duration_cast<Clock::duration>(draw() * plan_.max_delay));
      return false;
    }
  }
  const bool taken = sink_->on_frame(header, payload);
  decided_ = !taken;
  return taken;
}

void FaultyLink::release() {
  holding_ = false;
  sink_->on_activity();
}

}  // namespace verbline::detail
