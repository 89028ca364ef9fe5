#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "endpoint/frames.hpp"
#include "ucx/ucp_worker.hpp"

namespace verbline::detail::ucx {

/// A message that UCX holds until it is received. One of the first two is set.
struct PendingRecv {
  ucp_tag_message_h tagged = nullptr;
  void* payload = nullptr;
  std::size_t size = 0;
};

/// Lets its sender go on, and keeps none of it.
void discard(UcpWorkerImpl& ucp_worker, const PendingRecv& pending_recv);

/// A link that plays a Verbline peer. It turns the frames of a connection into calls of UCP, and
/// what UCP delivers into frames, so none of them reaches the wire. Since it copies whatever it is
/// given, every operation can be cancelled as on any other link.
///
/// One without an endpoint carries the messages whose senders UCX does not name.
class UcpLink final : public Link {
 public:
  struct LinkFlags {
    bool is_client = false;
    bool skips_greeting = false;
  };

  UcpLink(UcpWorkerImpl& ucp_worker, ucp_ep_h endpoint, LinkFlags flags);
  ~UcpLink() override;

  void attach(Loop& loop, FrameSink& sink) override;
  std::byte* reserve(std::size_t size) override;
  void commit(FrameHeader header) override { put(header, Bytes(scratch_).first(header.size)); }
  bool put(FrameHeader header, Bytes payload) override { return gather(header, {&payload, 1}); }
  bool gather(FrameHeader header, std::span<const Bytes> parts) override;
  bool flush() override { return true; }
  std::size_t poll() override;
  bool prepare_to_park(bool /*wants_room*/) override { return false; }
  bool try_park(bool wants_room) override;

  // For its station

  void on_tagged_message(ucp_tag_message_h message, const ucp_tag_recv_info_t& info);
  void on_am_rendezvous(AmId id, Bytes header, void* payload, std::size_t size);
  void on_am_eager(AmId id, Bytes header, Bytes payload);
  void receive_stream();
  void fail(ucs_status_t status) noexcept;

  /// Gives the key a grant id, which is good for as long as `user` lives.
  std::uint64_t unpack(const UcxKey& key, const std::shared_ptr<void>& user);

 private:
  /// The credit for the messages that UCX has not finished with.
  static constexpr std::size_t max_unfinished = 8 * mib;

  using SharedOperation = std::shared_ptr<UcpOperation>;

  /// A frame for the connection. Its payload lies in its job's buffer.
  struct RxFrame {
    FrameHeader header;
    SharedOperation operation{};
    Bytes payload{};
  };

  /// A message or a part of the stream, until UCX has it.
  struct PendingSend {
    FrameHeader header;
    SharedOperation operation;
    /// The connection's name for it, if it was announced.
    std::uint64_t id = 0;
    std::size_t filled = 0;
    std::size_t cost = 0;
    std::uint64_t number = 0;
  };

  /// A `ping` or a graceful `fin`, which waits for the departures before it.
  struct Barrier {
    FrameHeader response;
    std::uint64_t last_send = 0;
  };

  struct Key {
    std::shared_ptr<ucp_rkey> handle;
    std::uint64_t address = 0;
    std::uint64_t size = 0;
    std::weak_ptr<void> user;
  };

  /// A job whose buffer has `size` bytes and begins with `parts`.
  static SharedOperation make_operation(std::size_t size, std::span<const Bytes> parts = {});

  /// Has `on_complete` called when `operation` ends, unless this bridge has gone by then.
  void on_completion(UcpOperation& operation, std::function<void(UcpOperation&)> on_complete);
  void queue_rx_frame(RxFrame rx_frame);
  [[nodiscard]] bool has_due_barrier() const noexcept;
  void start_due_barriers();
  void close(UcpOperation& operation, std::uint32_t flags);
  [[nodiscard]] bool has_rma_response() const noexcept;

  // Messages and the stream, in ucp_link_messages.cpp
  void queue_eager(const FrameHeader& header, std::span<const Bytes> parts);
  void queue_rendezvous(const FrameHeader& header, Bytes payload);
  void on_data(const FrameHeader& header, std::span<const Bytes> parts);
  void on_cancel(std::uint64_t id);
  void issue_sends();
  std::size_t& credit_due_for(const FrameHeader& header) noexcept;
  ucs_status_ptr_t send(const PendingSend& pending_send);
  void queue_rts(FrameHeader header, const PendingRecv& pending_recv, Bytes head);
  std::optional<PendingRecv> take_pending_recv(std::uint64_t id);
  void on_cts(std::uint64_t id);

  // One-sided access, in ucp_link_rma.cpp
  void on_import(std::uint64_t id);
  void on_put(const FrameHeader& header, Bytes payload);
  void on_read(std::uint64_t id, Bytes ranges);
  void on_atomic(const FrameHeader& header, Bytes payload);
  void queue_rma_response(const SharedOperation& operation, FrameHeader header);

  UcpWorkerImpl* ucp_worker_;
  /// Null once it is being closed.
  ucp_ep_h endpoint_;
  bool is_anonymous_;
  FrameSink* sink_ = nullptr;
  std::vector<std::byte> scratch_;
  List<UcpOperation, UcpLink> watched_;
  bool is_established_;
  std::optional<ucs_status_t> failure_;

  std::deque<RxFrame> rx_frames_;
  std::map<std::uint64_t, PendingRecv> pending_recvs_;
  std::size_t greeting_left_;

  std::deque<PendingSend> pending_sends_;
  /// The number and the id of each that is still wanted, and that UCX has not finished with.
  std::map<std::uint64_t, std::uint64_t> unfinished_;
  std::uint64_t last_send_ = 0;
  std::deque<Barrier> barriers_;
  /// The frames that a `pong` confirms.
  std::uint64_t counted_frames_;
  /// For each `CreditKind` but notices, which a UCX peer does not have.
  std::array<std::size_t, 3> credit_due_{max_unfinished, max_unfinished, stream_window};

  std::map<std::uint64_t, Key> keys_;
  std::uint64_t last_key_ = 0;
  std::uint64_t target_ = 0;
  /// They are given in order, each once its job has ended.
  std::deque<RxFrame> rma_responses_;
};

}  // namespace verbline::detail::ucx
