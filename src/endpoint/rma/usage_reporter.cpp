#include "endpoint/rma/usage_reporter.hpp"

#include <chrono>
#include <utility>

#include "endpoint/connection.hpp"

namespace verbline::detail {
namespace {

constexpr std::chrono::milliseconds report_delay(900);

/// A program that uses many grants briefly gets their counts sent sooner, in small groups.
constexpr std::size_t max_taken = 16;

}  // namespace

AccessCounters& UsageReporter::counts_of(Import& import) {
  if (!import.linked() && connection_->peer_caps().grants && !connection_->has_ended()) {
    unreported_.push_back(import);
    if (!timer_) {
      timer_.emplace(connection_->loop(), *this);
    }
    timer_->start(report_delay);
  }
  import.review_fast_path();
  return import.usage;
}

void UsageReporter::take(Import& import) {
  if (import.linked()) {
    import.unlink();
    import.review_fast_path();
    taken_[block_of(import.grant_id())] += std::exchange(import.usage, {});
  }
  if (taken_.size() >= max_taken && !connection_->tx_queue().has_control()) {
    send_taken();
  }
}

void UsageReporter::send_taken() {
  for (const auto& [id, usage] : taken_) {
    connection_->control(frame(FrameType::usage, id), bytes_of(usage));
  }
  taken_.clear();
}

void UsageReporter::report() {
  while (Import* import = unreported_.first()) {
    take(*import);
  }
  send_taken();
}

void UsageReporter::on_timer() {
  // Frames must not pile up for an owner that does not read them.
  connection_->tx_queue().has_control() ? timer_->start(report_delay) : report();
}

void UsageReporter::close() noexcept {
  timer_.reset();
  while (Import* import = unreported_.pop_front()) {
    import->review_fast_path();
  }
  taken_ = {};
}

}  // namespace verbline::detail
