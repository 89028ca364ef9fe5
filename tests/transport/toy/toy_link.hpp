#pragma once

#include <cstddef>
#include <deque>
#include <vector>

#include "transport/link.hpp"

namespace verbline::detail::toy {

class ToyLink final : public Link, Watch {
 public:
  explicit ToyLink(Fd socket);
  ~ToyLink() override { unwatch(); }

  void attach(Loop& loop, FrameSink& sink) override;
  std::byte* reserve(std::size_t size) override;
  void commit(FrameHeader header) override;
  bool flush() override;
  std::size_t poll() override;
  bool prepare_to_park(bool /*wants_room*/) override { return false; }
  bool try_park(bool wants_room) override;

 private:
  using Packet = std::vector<std::byte>;

  bool on_event(std::uint32_t /*events*/) override { return sink_->on_activity(); }

  /// Returns false if the socket has no packet.
  bool receive();

  Fd socket_;
  FrameSink* sink_ = nullptr;
  Packet reserved_;
  std::deque<Packet> unsent_;
  /// The packet that the sink has not taken yet, or nothing.
  Packet received_;
  bool peer_has_gone_ = false;
};

}  // namespace verbline::detail::toy
