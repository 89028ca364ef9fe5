#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "qp/hw/hw_recv_queue.hpp"
#include "qp/hw/ibv_device.hpp"
#include "qp/hw/mlx5_qp.hpp"
#include "util/os/mapping.hpp"

namespace verbline::detail::hw {

/// A program's queue pair on a card, or one half of DC. Each request is one of the card's, or an
/// offload that the processor does in its turn, and nothing is added.
///
/// Its state `error` is the card's RESET, reached through ERR: only then is it sure that the card
/// has let go of every buffer. So the card's flushes only tell which requests did not finish, and
/// the base class completes those.
class HwQp final : public HwQpBase, CompletionHandler {
 public:
  /// The places in the card's send queue beyond the capacity. One is kept for a marker.
  static constexpr std::uint32_t extra_room = awaited_room + 1;

  static Ref<HwQp> create(IbvDevice& device, std::shared_ptr<Keys> keys,
                          const QueuePairOptions& options, const QpResources& resources);

  [[nodiscard]] QueuePairParameters parameters() const override;
  void connect(const QueuePairParameters& peer) override;
  Task<PrivateData> call(IpAddress listener, CmCall how) override;
  Task<> answer(std::unique_ptr<CmRequest> request, PrivateData data) override;

  void refresh() override;
  void reset() override;
  [[nodiscard]] const DomainKeys& domain_keys() const noexcept override { return *keys_; }
  void validate(const Wqe& wqe) const override;
  void reset_stream(std::uint16_t id) override;

  // For its receives, and for rdma_cm

  [[nodiscard]] IbvDevice& card() const noexcept { return static_cast<IbvDevice&>(device()); }
  IbvQp& pair() noexcept { return *pair_; }
  void note_receive(const Wqe& receive) noexcept;
  using Qp::shares_receives;

  /// Takes `id` on for an attempt to connect. It closes it when it is reset or destroyed.
  void adopt(std::shared_ptr<CmId> id);
  void connect(IbvQp::Step to_receive, IbvQp::Step to_send);

 private:
  /// A request that is not to reach the card, and what it fails with in its turn.
  struct Refusal {
    std::uint64_t number = 0;
    WcStatus ending;
  };

  HwQp(IbvDevice& device, std::shared_ptr<Keys> keys, IbvQp pair, const QueuePairOptions& options,
       const QpResources& resources);

  [[nodiscard]] HwRecvQueue& inbox() const noexcept {
    return static_cast<HwRecvQueue&>(receives());
  }
  [[nodiscard]] bool is_target() const noexcept { return dc() && dc()->key; }

  /// The most completions that its send queue can have due.
  [[nodiscard]] std::size_t max_due() const noexcept {
    return (depth_ + 1) * (mlx5_ != nullptr ? slots_per_configure : 1);
  }
  void on_connected() noexcept;
  void on_destroyed() noexcept override;
  void end_cm(const char* why) noexcept;

  // Posting, in hw_qp_posting.cpp
  void advance() override;
  WcStatus post_some();
  WcStatus translate(Wqe& wqe, SendList& list);
  [[nodiscard]] unsigned flags_for(const Wqe& wqe, std::uint64_t number, bool is_inline);
  LocalBuffer stage(const Wqe& wqe, std::uint64_t number);
  void refuse_next(WcStatus ending);

  // Offloads, in hw_qp_offloads.cpp
  [[nodiscard]] bool passes_through(const Wqe& wqe) const noexcept;
  [[nodiscard]] bool is_for_processor(const Wqe& wqe) const noexcept;

  /// Whether the processor must know the outcome of a change to an mkey that is out, to post
  /// `wqe`.
  bool needs_earlier_change(const Wqe& wqe);

  /// Whether the request with that number is fenced behind something that the card knows nothing
  /// of.
  bool waits_here(const Wqe& wqe, std::uint64_t number);

  /// Returns false if it is not its turn yet.
  bool run_on_processor(const Wqe& wqe);
  WcStatus stage_mkeys(Wqe& wqe);

  /// Does the processor's part of a request that the card has carried out.
  WcStatus conclude_offloads(const Wqe& wqe);
  std::size_t cancel_sent(std::uint64_t id) override;
  void on_resumed() override;

  /// Fails the oldest request and returns true, if the card goes on with other streams.
  bool fails_stream_alone(Status status);

  // Completing, in hw_qp_completing.cpp
  void on_completion(const ibv_wc& completion) override;
  void on_async_event(ibv_event_type event) override;
  void on_sent(const ibv_wc& completion);
  void on_received(const ibv_wc& completion);
  void on_arrival(Wqe::Owner receive, const Completion& arrival);
  void refuse_receive(Wqe::Owner receive, const WcStatus& ending);

  /// Returns false if one of them has failed after all.
  bool complete_before(std::uint64_t number);
  void note_ended(const Wqe& wqe) noexcept;
  void notice_error();
  void drain();
  void halt() override;
  void await_flushes();

  std::shared_ptr<Keys> keys_;
  QpCqPoller* send_poller_;
  QpCqPoller* receive_poller_;
  /// Where inline bytes go that the card cannot take inline: a place for each request.
  Mapping staging_;
  Mr staging_key_;
  std::optional<IbvQp> pair_;
  /// Set if it has offloads, and the card is an mlx5.
  std::unique_ptr<Mlx5Poster> mlx5_;
  std::shared_ptr<CmId> cm_;

  std::uint32_t depth_;
  /// Requests are numbered. These are the oldest that is out, and the next to go out.
  std::uint64_t oldest_ = 0;
  std::uint64_t next_ = 0;
  std::uint64_t last_signalled_ = 0;
  /// A fenced request waits here until those before this number have completed.
  std::uint64_t fence_until_ = 0;
  std::set<std::uint16_t> streams_in_error_;
  std::optional<Refusal> refusal_;
  Outstanding sends_out_;
  Outstanding receives_out_;

  /// What has been seen since it was last reset.
  struct FlushState {
    bool connected = false;
    bool noticing_error = false;
    bool sends_flushed = false;
    bool marker_seen = false;
    bool last_receive_seen = false;
    std::size_t receives_flushed = 0;
    bool device_is_drained = false;
    bool halted = false;
  } flush_state_;
};

}  // namespace verbline::detail::hw
