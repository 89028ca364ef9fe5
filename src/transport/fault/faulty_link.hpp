#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <verbline/faults.hpp>

#include "transport/established_link.hpp"

namespace verbline::detail {

/// Throws `invalid_argument` if a value of `plan` is out of range.
void check_plan(const FaultPlan& plan);

/// Wraps another link, and at random delays an incoming frame or breaks the connection. It offers
/// neither the inner link's `take` nor its bulk paths, so that all data arrives through `on_frame`.
class FaultyLink final : public Link, FrameSink {
 public:
  /// `ordinal` gives each link of one plan a different random sequence.
  FaultyLink(std::unique_ptr<Link> inner, const FaultPlan& plan, std::uint64_t ordinal);

  void attach(Loop& loop, FrameSink& sink) override;
  std::byte* reserve(std::size_t size) override { return inner_->reserve(size); }
  void commit(FrameHeader header) override { inner_->commit(header); }
  bool put(FrameHeader header, Bytes payload) override { return inner_->put(header, payload); }
  bool gather(FrameHeader header, std::span<const Bytes> parts) override {
    return inner_->gather(header, parts);
  }
  void set_latest_urgent(bool is_urgent) noexcept override { inner_->set_latest_urgent(is_urgent); }
  [[nodiscard]] std::optional<FrameHeader> latest() const noexcept override {
    return inner_->latest();
  }
  bool flush() override { return inner_->flush(); }
  [[nodiscard]] std::uint64_t awaited_ack() const noexcept override {
    return inner_->awaited_ack();
  }
  std::size_t poll() override { return holding_ ? 0 : inner_->poll(); }
  bool prepare_to_park(bool wants_room) override { return inner_->prepare_to_park(wants_room); }
  bool try_park(bool wants_room) override { return holding_ || inner_->try_park(wants_room); }
  [[nodiscard]] bool has_trimmable_memory() const noexcept override {
    return inner_->has_trimmable_memory();
  }
  void trim() noexcept override { inner_->trim(); }
  Fd take_file() override { return inner_->take_file(); }

 private:
  bool on_frame(const FrameHeader& header, Bytes payload) override;
  void on_payload(Bytes more) override { sink_->on_payload(more); }
  MutableBytes payload_space() override { return sink_->payload_space(); }
  [[nodiscard]] bool payload_space_may_fault() const noexcept override {
    return sink_->payload_space_may_fault();
  }
  void on_placed(std::size_t count) override { sink_->on_placed(count); }
  bool on_payload_fault() override { return sink_->on_payload_fault(); }
  void on_acknowledged(std::uint64_t number) noexcept override { sink_->on_acknowledged(number); }
  bool on_activity() noexcept override { return sink_->on_activity(); }

  /// A random number from 0 up to, but not including, 1.
  double draw() noexcept;
  void release();

  std::unique_ptr<Link> inner_;
  FrameSink* sink_ = nullptr;
  FaultPlan plan_;
  std::mt19937_64 random_;
  /// Whether the random decision for the next frame has been made already.
  bool decided_ = false;
  bool holding_ = false;
  std::optional<MemberTimer<FaultyLink, &FaultyLink::release>> delay_;
};

/// Applies a fault plan to the links of one worker.
class FaultInjector {
 public:
  explicit FaultInjector(const FaultPlan& plan) noexcept : plan_(plan) {}

  void inject(EstablishedLink& established);

 private:
  FaultPlan plan_;
  std::uint64_t links_ = 0;
};

}  // namespace verbline::detail
