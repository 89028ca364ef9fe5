#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string_view>
#include <unordered_map>

#include "dropin/cm/cm_channel.hpp"
#include "dropin/cm/cm_port.hpp"
#include "dropin/cm/completion_barrier.hpp"
#include "dropin/cm/event_thread.hpp"

namespace verbline::detail::dropin {

// InfiniBand's reasons for a rejection, which are the status of the event.
inline constexpr std::uint32_t no_listener_reason = 8;
inline constexpr std::uint32_t consumer_reason = 28;

/// `RDMA_UDP_QKEY`
inline constexpr std::uint32_t datagram_qkey = 0x01234567;

struct OpenChannel {
  SharedEventQueue<CmEvent> events;
  EventThread thread{};
};

/// The ids and the ports of this process.
struct CmTable {
  static CmTable& get();

  CmId& add(CmChannel& channel, std::uint32_t space, bool is_datagram);

  std::unordered_map<std::uint32_t, OpenChannel> channels;
  std::map<std::uint32_t, std::weak_ptr<CmPort>> ports;
  std::unordered_map<std::uint32_t, std::unique_ptr<CmId>> ids;
  std::uint32_t last_handle = 0;
  ForkGeneration generation;
  /// In a forked child: the parent's table, which keeps leak checkers from reporting it.
  const CmTable* inherited = nullptr;
};

/// What the kernel keeps for an `rdma_cm_id`: its addresses, and the state of its connection.
class CmId final : CmLink::Handler, NonMovable {
 public:
  struct Options {
    std::uint8_t traffic_class = 0;
    bool reuses_address = false;
    bool is_one_family = false;
    std::optional<std::uint8_t> ack_timeout;
  };

  /// `space` numbers the port spaces from zero.
  CmId(std::uint32_t handle, CmChannel& channel, std::uint32_t space, bool is_datagram);
  ~CmId();

  [[nodiscard]] std::uint32_t handle() const noexcept { return handle_; }
  [[nodiscard]] CmChannel& channel() const noexcept { return *channel_; }
  [[nodiscard]] const IpAddress& source() const noexcept { return source_; }
  [[nodiscard]] bool is_listening() const noexcept { return state_ == State::listening; }

  // The commands. Each throws `EINVAL` in the wrong state.
  void bind(IpAddress address);
  void resolve_address(const std::optional<IpAddress>& from, IpAddress to);
  void resolve_route();
  void listen();
  void connect(const rdma_ucm_conn_param& parameters);
  /// Without parameters, it confirms the reply that the active side has got.
  void accept(const rdma_ucm_conn_param& parameters);
  void reject(Bytes private_data, std::uint32_t reason);
  /// The program is destroying the id.
  void reject_if_unanswered();
  void disconnect();
  /// The program reports that the peer's first request has arrived.
  void notify_established();
  void migrate(CmChannel& channel);

  // In cm_attributes.cpp
  [[nodiscard]] rdma_ucm_query_route_resp route() const;
  [[nodiscard]] ib_uverbs_qp_attr qp_attributes(std::uint32_t qp_state) const;

  /// For a listener: makes the id of a new connection, which takes `link`.
  void on_request(std::unique_ptr<CmLink>& link, const CmMessage& request);

  /// librdmacm's own pointer. For an incoming connection it is zero until `accept`.
  std::uint64_t uid = 0;
  std::uint32_t events_reported = 0;
  Options options;

 private:
  enum class State : std::uint8_t {
    idle,
    bound,
    listening,
    address_resolved,
    route_resolved,
    // The active side
    request_sent,
    reply_received,
    // The passive side
    request_received,
    reply_sent,
    // Both
    established,
    disconnecting,
    disconnected,
    /// It was rejected, or, in the datagram port space, answered.
    finished,
  };

  /// How many bytes of private data fit each message.
  struct PrivateLimits {
    std::uint8_t request;
    std::uint8_t reply;
    std::uint8_t reject;
  };

  [[nodiscard]] PrivateLimits limits() const noexcept;
  [[nodiscard]] ib_uverbs_ah_attr address_vector() const noexcept;
  void expect(State state, const char* command) const;
  void claim_port(IpAddress& address);

  void send_request();
  void on_no_listener(std::string_view cause);
  void log_connect_failure(std::string_view cause) const;
  void on_message(CmLink& link, CmMessageType type, const CmMessage& message) override;
  void on_link_closed(CmLink& link, const Error& cause) override;
  void on_reply(const CmMessage& reply);
  void on_rejected(const CmMessage& rejection);
  void enter_disconnected();
  void report_disconnected();
  void on_timewait_over() { report(CmEventType::timewait_exit); }

  [[nodiscard]] rdma_ucm_event_resp event(CmEventType type, int status = 0) const noexcept;
  /// An event with the parameters and the first `private_size` bytes of private data of `message`.
  [[nodiscard]] rdma_ucm_event_resp event(CmEventType type, const CmMessage& message,
                                          std::uint8_t private_size) const noexcept;
  void report(CmEventType type, int status = 0) { report(event(type, status)); }
  void report(const rdma_ucm_event_resp& response);

  std::uint32_t handle_;
  CmChannel* channel_;
  std::uint32_t space_;
  bool is_datagram_;
  State state_ = State::idle;
  std::shared_ptr<CmPort> port_;
  IpAddress source_;
  std::optional<IpAddress> destination_;
  std::unique_ptr<CmLink> link_;
  std::stop_source connecting_;
  /// This side's request or reply, and the peer's.
  CmMessage own_;
  std::optional<CmMessage> peers_;
  /// An event that came before `accept`, when librdmacm could not have taken it.
  std::optional<rdma_ucm_event_resp> early_event_;
  MemberTimer<CmId, &CmId::on_timewait_over> timewait_;
  Clock::time_point listener_deadline_;
  MemberTimer<CmId, &CmId::send_request> retry_timer_;
  CompletionBarrier last_completions_;
};

}  // namespace verbline::detail::dropin
