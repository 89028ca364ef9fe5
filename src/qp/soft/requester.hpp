#pragma once

#include <cstddef>
#include <cstdint>

#include "qp/soft/frames.hpp"
#include "qp/soft/qp_link.hpp"
#include "qp/soft/region_cursor.hpp"
#include "qp/soft/send_window.hpp"

namespace verbline::detail {

class RequesterState;
struct WcStatus;

/// Sends a queue pair's requests, and completes them as the answers come.
class Requester final : public QpLink {
 public:
  Requester(Loop& loop, EstablishedLink& established_link, RequesterState& state);

  /// The queue pair is about to flush its requests. Nothing more is sent or completed.
  void halt() noexcept;

 private:
  bool on_frame(const FrameHeader& header, Bytes payload) override;
  void on_polled() override;
  void produce() override;
  void on_lost(const Error& cause) override;

  MutableBytes space() override;
  void placed(std::size_t count) override;
  void frame_ended() override;
  bool on_fault() override;

  // These return whether to go on sending.
  bool begin_next();
  bool refuse(const WcStatus& fault, const Wqe& wqe);
  bool send_head(const Wqe& wqe);
  bool send_rest();
  bool send_probe(const Wqe& wqe);
  /// Sends the next bytes through a copy, where the link must not read them from the buffers.
  bool send_copied();

  MkeyStatus gather(MutableBytes into, std::uint64_t unsent);

  /// Sets up `region_cursor` or, if that is refused, `cursor`. Returns what is in the way of that.
  MkeyStatus approach(const Wqe& wqe, TransformDirection direction, RegionCursor& region_cursor,
                      std::unique_ptr<SgCursor>& cursor) const;

  Wqe& confirm_up_to(std::uint64_t number);
  void confirm(std::uint64_t count);
  void on_result(const FrameHeader& header, Bytes payload);
  /// Confirms the requests before one that has failed or was turned away, which may be a probe's.
  void confirm_before_refused(std::uint64_t number);
  void on_nak(std::uint64_t number, std::uint8_t flags);
  void on_rnr_nak(std::uint64_t number, Status status);

  RequesterState* state_;
  /// The number of the oldest request that is out.
  std::uint64_t oldest_ = 0;
  std::size_t fetches_ = 0;
  bool halted_ = false;
  bool rnr_naked_ = false;
  bool restart_due_ = false;
  /// A `probe` is unanswered.
  bool probing_ = false;
  SendWindow window_;

  /// The newest request that is out, while some of its bytes are not.
  const Wqe* sending_ = nullptr;
  RegionCursor source_;
  std::unique_ptr<SgCursor> source_cursor_;
  std::uint64_t unsent_ = 0;
  MkeyStatus source_status_ = MkeyStatus::none;

  // The result that is coming in
  RegionCursor target_;
  std::unique_ptr<SgCursor> target_cursor_;
  std::uint64_t promised_ = 0;
  MkeyStatus target_status_ = MkeyStatus::none;
};

}  // namespace verbline::detail
