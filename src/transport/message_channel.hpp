#pragma once

#include <cstddef>
#include <vector>

#include "transport/link_driver.hpp"
#include "util/fifo.hpp"

namespace verbline::detail {

/// Carries frames of up to `whole_frame_limit` bytes over one link. It keeps copies of the frames
/// that it cannot send yet, so it can be used before the link exists.
class MessageChannel : NonMovable {
 public:
  explicit MessageChannel(Loop& loop) noexcept : loop_(&loop) {}
  /// Must not be called while a link is being polled, except from `on_closed`.
  virtual ~MessageChannel() { close(); }

  /// Calls `on_closed` if the link cannot be used.
  void attach(EstablishedLink established_link);
  void close() noexcept;

  void send(FrameHeader header, std::vector<std::byte> payload);

  /// The memory that the unsent frames take.
  [[nodiscard]] std::size_t backlog() const noexcept { return backlog_; }

 protected:
  /// As `FrameSink::on_frame`, with all of the payload.
  virtual bool on_message(const FrameHeader& header, Bytes payload) = 0;

  /// The link has ended, and the unsent frames are lost. It may destroy this object.
  virtual void on_closed(const Error& cause) = 0;

 private:
  class Driver;

  struct Message {
    [[nodiscard]] std::size_t cost() const noexcept { return sizeof(Message) + payload.size(); }

    FrameHeader header;
    std::vector<std::byte> payload;
  };

  Loop* loop_;
  Ref<Driver> driver_;
  Fifo<Message> unsent_;
  std::size_t backlog_ = 0;
};

}  // namespace verbline::detail
