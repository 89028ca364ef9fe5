#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "ib/cm/librdmacm.hpp"
#include "ib/ibv_qp.hpp"
#include "net/ip_address.hpp"

namespace verbline::detail::ib {

/// The most private data that each message of InfiniBand's CM holds, beside rdma_cm's own header.
inline constexpr std::size_t max_request_data = 56;
inline constexpr std::size_t max_reply_data = 196;
inline constexpr std::size_t max_reject_data = 148;

/// The size of `data`. Throws `invalid_argument` if that is more than `limit`.
std::uint8_t checked_private_data_size(Bytes data, std::size_t limit);

/// The attributes that rdma_cm has negotiated for a QP.
struct CmQpAttrs {
  std::uint16_t pkey_index = 0;
  QpTransition to_rtr;
  QpTransition to_rts;
};

/// An `rdma_cm_id` with an event channel of its own, which queues its events for a task. The id has
/// no QP: it only supplies the attributes for a QP that the caller moves through its states.
///
/// The progress thread may read the channel. So the constructor, `on_connection_lost`, `close` and
/// the destructor need the worker lock. After `close`, the functions that use the id throw
/// `closed`.
class CmId final : public Hook<CmId>, Watch {
 public:
  /// The ids of one worker that have not been closed.
  using OpenIds = List<CmId, CmId>;

  enum class Loss : std::uint8_t { peer_disconnected, device_removed };

  /// A connection request that a listening id has received.
  struct Request {
    std::unique_ptr<CmId> id;
    std::vector<std::byte> private_data;
  };

  /// Creates an id, unless it is given the id of a connection request. Throws `unsupported` if
  /// librdmacm cannot be loaded.
  CmId(Loop& loop, OpenIds& open_ids, Owned<rdma_cm_id> request = nullptr);
  ~CmId() override { close("it was destroyed"); }

  [[nodiscard]] bool is_open() const noexcept { return linked(); }

  /// Disconnects, or rejects an unanswered request. `why` is a string literal.
  void close(const char* why) noexcept;

  // The client's side, in order

  /// Resolves the address and the route. Throws `unreachable` unless they lead through `port`.
  Task<> resolve(const IpAddress& server, const Port& port, std::chrono::milliseconds timeout);

  /// Gives the server's private data. That of a rejection goes to `rejection`, unless it is null.
  Task<std::vector<std::byte>> connect(rdma_conn_param params, std::vector<std::byte>* rejection);

  /// Confirms the connection to the server, once the QP is ready.
  void establish();

  // The server's side

  /// Returns the address that the id is bound to.
  IpAddress listen(const IpAddress& address);

  /// Waits for the oldest request of a listening id. Cancelling consumes no request.
  Task<Request> next_request();

  [[nodiscard]] IpAddress peer_address() const;
  void accept(rdma_conn_param params);
  Task<> wait_until_established();
  void reject(Bytes data);

  // Both sides

  /// Throws `unreachable` unless the connection leads through `port`.
  void check_port(const Port& port) const;

  [[nodiscard]] CmQpAttrs qp_attrs() const;

  /// Stops queueing events, and calls `handler` with the worker lock held when the connection ends.
  /// The handler must not destroy this id.
  void on_connection_lost(std::function<void(Loss)> handler);

 private:
  /// A copy of an `rdma_cm_event`, which has been acknowledged.
  struct Event {
    rdma_cm_event_type type = RDMA_CM_EVENT_ADDR_ERROR;
    int status = 0;
    std::vector<std::byte> private_data;
    /// The new id of a connection request.
    std::unique_ptr<CmId> request;
  };

  static Error failure_of(const Event& event);

  [[nodiscard]] rdma_cm_id* get() const;
  bool on_event(std::uint32_t events) override;
  void dispatch(Event event);
  Task<Event> next_event();

  /// Gives the private data of the next event, or throws if the event has another type.
  Task<std::vector<std::byte>> expect(rdma_cm_event_type type,
                                      std::vector<std::byte>* rejection = nullptr);

  Loop* loop_;
  OpenIds* open_ids_;
  Owned<rdma_event_channel> channel_;
  CloseOnFork channel_fd_{channel_->fd};
  Owned<rdma_cm_id> id_;
  const char* closed_because_ = nullptr;
  std::function<void(Loss)> on_lost_;
  std::deque<Event> events_;
  Condition changed_;
};

}  // namespace verbline::detail::ib
