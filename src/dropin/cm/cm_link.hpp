#pragma once

#include <rdma/rdma_user_cm.h>

#include <cstdint>
#include <type_traits>

#include "net/ip_address.hpp"
#include "transport/message_channel.hpp"

// Each rdma_cm connection has a link of its own for the messages of InfiniBand's connection
// manager. The link is reliable, so no message needs a timer, and the end of the link tells one
// side that the other has gone. Any change here needs a new wire version.

namespace verbline::detail::dropin {

enum class CmMessageType : std::uint8_t {
  request = 96,  ///< REQ, or SIDR_REQ in the datagram port space
  reply,         ///< REP, or SIDR_REP
  ready,         ///< RTU
  reject,        ///< REJ
  disconnect,    ///< DREQ
  disconnected,  ///< DREP
};

/// The payload of every message. Each type uses only some members.
struct CmMessage {
  rdma_ucm_conn_param parameters{};
  /// The first PSN that the sender's QP expects.
  std::uint32_t psn = 0;
  std::uint32_t reject_reason = 0;
  // In a request: the two addresses as the active side sees them.
  Gid source{};
  Gid destination{};
  std::uint16_t source_port = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t reserved = 0;
};
static_assert(std::has_unique_object_representations_v<CmMessage>);

class CmLink final : public MessageChannel {
 public:
  class Handler {
   public:
    virtual void on_message(CmLink& link, CmMessageType type, const CmMessage& message) = 0;
    virtual void on_link_closed(CmLink& link, const Error& cause) = 0;

   protected:
    ~Handler() = default;
  };

  CmLink(Loop& loop, Handler& its_handler) noexcept : MessageChannel(loop), handler(&its_handler) {}

  void send(CmMessageType type, const CmMessage& message = {}) {
    const Bytes bytes = bytes_of(message);
    MessageChannel::send(frame(type), {bytes.begin(), bytes.end()});
  }

  Handler* handler;

 private:
  bool on_message(const FrameHeader& header, Bytes payload) override {
    handler->on_message(*this, static_cast<CmMessageType>(header.type),
                        body_of<CmMessage>(header, payload));
    return true;
  }
  void on_closed(const Error& cause) override { handler->on_link_closed(*this, cause); }
};

}  // namespace verbline::detail::dropin
