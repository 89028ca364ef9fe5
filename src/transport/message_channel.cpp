#include "transport/message_channel.hpp"

#include <utility>

namespace verbline::detail {

class MessageChannel::Driver final : public Counted, public LinkDriver {
 public:
  Driver(MessageChannel& channel, EstablishedLink& established_link)
      : LinkDriver(*channel.loop_, established_link), channel_(&channel) {}

  using LinkDriver::hang_up;

 private:
  bool on_frame(const FrameHeader& header, Bytes payload) override {
    if (header.size > whole_frame_limit) {
      throw oversized_frame(header.size, whole_frame_limit);
    }
    return channel_->on_message(header, payload);
  }

  void produce() override {
    Fifo<Message>& unsent = channel_->unsent_;
    // The link may refer to the payload of `put` until it is flushed, so the frame is copied.
    while (!unsent.empty()) {
      const Message& message = unsent.front();
      std::byte* space = tx_queue().reserve(message.payload.size());
      if (space == nullptr) {
        return;
      }
      copy_bytes(space, message.payload);
      tx_queue().commit(message.header);
      channel_->backlog_ -= unsent.pop_front().cost();
    }
  }

  void on_broken(const Error& cause) override {
    channel_->close();
    channel_->on_closed(cause);
  }

  void on_flushed(bool /*drained*/) override {}
  bool work() override { return false; }
  void on_polled() override {}

  MessageChannel* channel_;
};

void MessageChannel::attach(EstablishedLink established_link) {
  try {
    driver_ = make_ref<Driver>(*this, established_link);
  } catch (const Error& error) {
    close();
    on_closed(error);
    return;
  }
  driver_->want_to_send();
}

void MessageChannel::close() noexcept {
  unsent_.clear();
  backlog_ = 0;
  if (driver_) {
    driver_->hang_up();
    loop_->release_later(Ref<Counted>(std::move(driver_)));
  }
}

void MessageChannel::send(FrameHeader header, std::vector<std::byte> payload) {
  header.size = static_cast<std::uint32_t>(payload.size());
  Message message{header, std::move(payload)};
  backlog_ += message.cost();
  unsent_.push_back(std::move(message));
  if (driver_) {
    driver_->want_to_send();
  }
}

}  // namespace verbline::detail
