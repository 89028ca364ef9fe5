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

/// A message that UCX holds until it is received. `tagged` is set for a tagged message, and
/// `payload` for a rendezvous active message.
struct PendingRecv {
  ucp_tag_message_h tagged = nullptr;
  void* payload = nullptr;
  std::size_t size = 0;
};

/// Drops the message, so that the send completes at the peer.
void discard(UcpWorkerImpl& ucp_worker, const PendingRecv& pending_recv);

/// A link to a UCP endpoint, which behaves to its connection as a Verbline peer would. It
/// translates the connection's frames into UCP calls, and UCP's events into frames, so no frame
/// reaches the wire. It copies every buffer, so each operation can be cancelled as on any other
/// link.
///
/// The anonymous link has no UCP endpoint. It carries the messages whose sender UCX does not
/// report.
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

  // For `UcpWorkerImpl`

  void on_tagged_message(ucp_tag_message_h message, const ucp_tag_recv_info_t& info);
  void on_am_rendezvous(AmId id, Bytes header, void* payload, std::size_t size);
  void on_am_eager(AmId id, Bytes header, Bytes payload);
  void receive_stream();
  void fail(ucs_status_t status) noexcept;

  /// Unpacks an rkey, and returns the grant id by which frames refer to it. The id is valid for as
  /// long as `user` lives.
  std::uint64_t unpack(const UcxKey& key, const std::shared_ptr<void>& user);

 private:
  /// The credit that the link gives its connection, which limits the bytes of the sends that UCX
  /// has not completed.
  static constexpr std::size_t max_unfinished = 8 * mib;

  using SharedOperation = std::shared_ptr<UcpOperation>;

  /// A frame to be delivered to the connection. Its payload is in the buffer of `operation`.
  struct RxFrame {
    FrameHeader header;
    SharedOperation operation{};
    Bytes payload{};
  };

  /// A message or a part of the stream that has not been passed to UCX yet.
  struct PendingSend {
    FrameHeader header;
    SharedOperation operation;
    /// The id from the RTS frame, or zero for an eager message.
    std::uint64_t id = 0;
    /// The bytes that have been copied into the operation's buffer.
    std::size_t filled = 0;
    /// The credit that returns to the connection when the send completes.
    std::size_t cost = 0;
    /// The sequence number among this link's sends.
    std::uint64_t number = 0;
  };

  /// A `ping` or a graceful `fin`. It waits for the sends up to the number `last_send`, and then
  /// flushes or closes the endpoint. When that completes, the connection gets `response`.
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

  /// Makes an operation whose buffer has `size` bytes and begins with a copy of `parts`.
  static SharedOperation make_operation(std::size_t size, std::span<const Bytes> parts = {});

  /// Arranges for `on_complete` to be called when `operation` completes, unless this link has been
  /// destroyed by then.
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
  /// Null for the anonymous link, and once the endpoint is being closed.
  ucp_ep_h endpoint_;
  bool is_anonymous_;
  FrameSink* sink_ = nullptr;
  std::vector<std::byte> scratch_;
  /// The operations whose `on_complete` refers to this link.
  List<UcpOperation, UcpLink> watched_;
  bool is_established_;
  std::optional<ucs_status_t> failure_;

  std::deque<RxFrame> rx_frames_;
  std::map<std::uint64_t, PendingRecv> pending_recvs_;
  /// The bytes of the peer's greeting that are still to be removed from the stream.
  std::size_t greeting_left_;

  std::deque<PendingSend> pending_sends_;
  /// Maps the sequence number of each send that is neither complete nor cancelled to its id.
  std::map<std::uint64_t, std::uint64_t> unfinished_;
  std::uint64_t last_send_ = 0;
  std::deque<Barrier> barriers_;
  /// The number of frames that the next `pong` confirms.
  std::uint64_t counted_frames_;
  /// The credit to be given to the connection, for each `CreditKind` except notices, which a UCX
  /// peer does not have.
  std::array<std::size_t, 3> credit_due_{max_unfinished, max_unfinished, stream_window};

  std::map<std::uint64_t, Key> keys_;
  std::uint64_t last_key_ = 0;
  /// The grant id from the last `target` frame, to which the following `put` frames refer.
  std::uint64_t target_ = 0;
  /// The responses to RMA requests. They are delivered in order, each once its operation has
  /// completed.
  std::deque<RxFrame> rma_responses_;
};

}  // namespace verbline::detail::ucx
