#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <verbline/detail/message_requests.hpp>

#include "transport/link.hpp"
#include "transport/rx_state.hpp"
#include "util/with_payload.hpp"

namespace verbline::detail {

/// The receiving half of one connection's byte stream. Bytes go straight to the oldest receive, and
/// wait in chunks only if there is none.
class StreamReceiver final : RxSink, NonMovable {
 public:
  explicit StreamReceiver(Connection& connection) noexcept : connection_(&connection) {}
  ~StreamReceiver() override;

  void start(StreamReceiveRequest& receive);

  /// Forgets a receive that is about to fail. The bytes that it had are read again.
  void withdraw(StreamReceiveRequest& receive);

  /// The same for a receive that has succeeded, but whose result will never be taken.
  void take_back(StreamReceiveRequest& receive);

  [[nodiscard]] bool is_awaited() const noexcept { return !waiting_.empty(); }
  [[nodiscard]] bool has_ended() const noexcept { return state_ == State::ended; }

  /// Returns false to have the frame offered again.
  bool on_data(const FrameHeader& header, Bytes payload);
  void on_end(bool aborted);

  /// The peer has closed the connection, after all that it meant to send.
  void on_closed() noexcept { state_ = state_ == State::open ? State::ended : state_; }

  /// No more frames come for now, or for good if the connection has ended.
  void on_pause() {
    if (!waiting_.empty()) {
      serve();
    }
  }
  void on_connection_ended();

  /// Drops the bytes that wait.
  void discard();

 private:
  enum class State : std::uint8_t { open, ended, broken };

  /// Its bytes follow it in memory.
  struct Chunk : Hook<> {
    using Owner = PayloadOwner<Chunk>;

    static Owner create(std::uint64_t offset, std::size_t size);
    [[nodiscard]] MutableBytes rest() noexcept {
      return MutableBytes(payload_behind(*this), size).subspan(position);
    }

    /// Where its first byte lies in the stream.
    std::uint64_t offset = 0;
    std::size_t size = 0;
    /// How far it has been filled, and then how far it has been read.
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
  void conclude(StreamReceiveRequest& receive);
  void retire(Chunk::Owner chunk);

  Connection* connection_;
  List<Request, InQueue> waiting_;
  List<Chunk> chunks_;
  /// How many bytes have come.
  std::uint64_t offset_ = 0;
  /// Of the present frame: what is still to come, and the chunk that it goes to, if any.
  std::size_t frame_left_ = 0;
  Chunk::Owner filling_;
  State state_ = State::open;
  bool is_discarded_ = false;
};

}  // namespace verbline::detail
