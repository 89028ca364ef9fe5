#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <verbline/detail/message_requests.hpp>

#include "transport/link.hpp"
#include "transport/rx_state.hpp"
#include "util/with_payload.hpp"

namespace verbline::detail {

/// The receiving side of one connection's byte stream. Bytes go directly to the oldest receive, and
/// are buffered in chunks only if no receive is posted.
class StreamReceiver final : RxSink, NonMovable {
 public:
  explicit StreamReceiver(Connection& connection) noexcept : connection_(&connection) {}
  ~StreamReceiver() override;

  void start(StreamReceiveRequest& receive);

  /// Removes a receive that is about to fail. The bytes that it has got go back into the stream.
  void withdraw(StreamReceiveRequest& receive);

  /// The same for a receive that has succeeded, but whose result will never be taken.
  void take_back(StreamReceiveRequest& receive);

  [[nodiscard]] bool is_awaited() const noexcept { return !waiting_.empty(); }
  [[nodiscard]] bool has_ended() const noexcept { return state_ == State::ended; }

  /// Returns false to leave the frame in the link for the next poll.
  bool on_data(const FrameHeader& header, Bytes payload);
  void on_end(bool aborted);

  /// The peer has closed the connection, after sending all its data.
  void on_closed() noexcept { state_ = state_ == State::open ? State::ended : state_; }

  /// No more frames are arriving for now, so this completes the receives that can finish with what
  /// they have.
  void on_pause() {
    if (!waiting_.empty()) {
      serve();
    }
  }
  void on_connection_ended();

  /// Drops the buffered bytes.
  void discard();

 private:
  enum class State : std::uint8_t { open, ended, broken };

  /// Buffered bytes of the stream. They follow this struct in memory.
  struct Chunk : Hook<> {
    using Owner = PayloadOwner<Chunk>;

    static Owner create(std::uint64_t offset, std::size_t size);
    [[nodiscard]] MutableBytes rest() noexcept {
      return MutableBytes(payload_behind(*this), size).subspan(position);
    }

    /// The offset of the chunk's first byte in the stream.
    std::uint64_t offset = 0;
    std::size_t size = 0;
    /// How far the chunk has been filled and, once it is full, how far it has been read.
    std::size_t position = 0;
  };

  MutableBytes space() override;
  void placed(std::size_t count) override;
  void frame_ended() override;

  [[nodiscard]] StreamReceiveRequest* oldest() const noexcept {
    return static_cast<StreamReceiveRequest*>(waiting_.first());
  }
  void put_back(StreamReceiveRequest& receive);
  void serve();
  void fill(StreamReceiveRequest& receive);
  void end_short_receive(StreamReceiveRequest& receive);
  void retire(Chunk::Owner chunk);

  Connection* connection_;
  List<Request, InQueue> waiting_;
  List<Chunk> chunks_;
  /// How many bytes of the stream have arrived.
  std::uint64_t offset_ = 0;
  /// For the current frame: the bytes still to arrive, and the chunk that they go to, if any.
  std::size_t frame_left_ = 0;
  Chunk::Owner filling_;
  State state_ = State::open;
  bool is_discarded_ = false;
};

}  // namespace verbline::detail
