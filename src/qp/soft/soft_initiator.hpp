#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "qp/soft/requester_state.hpp"

namespace verbline::detail {

/// A DC initiator in software. A stream gets exclusive use of a connection for each run of
/// consecutive WQEs to one target. So no stream waits behind another stream's WQE, unless all
/// connections are in use.
///
/// Connections are created and destroyed only from a timer, because neither may happen while links
/// are being polled.
class SoftInitiator final : public SoftQp {
 public:
  SoftInitiator(SoftDevice& device, std::uint32_t domain, const QueuePairOptions& options,
                const QpResources& resources);

  void reset() override;
  void reset_stream(std::uint16_t id) override;
  [[nodiscard]] std::size_t connection_count() const noexcept override {
    return connections_.size();
  }
  void on_worker_stopped() noexcept override;

 private:
  class DcConnection;

  /// A DC stream. It is in `waiting_streams_` while it waits for a connection.
  struct Stream : Hook<> {
    WqeList pending;
    DcConnection* connection = nullptr;
    /// Set, with the reason, while the stream is in error.
    std::optional<std::string> error;
  };

  /// The link to one DC target. It is in `idle_` while no stream uses it.
  class DcConnection final : public RequesterState, public Hook<> {
   public:
    DcConnection(SoftInitiator& initiator, DcAddress target);
    ~DcConnection() override { close_requester(); }

    void connect();
    using RequesterState::send_wqes;

    /// Halts the link, returns the WQEs to their stream, and marks the connection for destruction.
    void abandon() noexcept;

    [[nodiscard]] const DcAddress& target() const noexcept { return target_; }
    [[nodiscard]] bool is_abandoned() const noexcept { return abandoned_; }

    Stream* stream = nullptr;

   private:
    void lose_requester(const Error& cause) override;
    [[nodiscard]] std::uint64_t hello_word() const noexcept override { return target_.key(); }
    void on_attached() override;
    void on_responses() override;
    void fail_request(const WcStatus& wc_status) override;

    SoftInitiator* initiator_;
    DcAddress target_;
    WqeList requests_;
    bool abandoned_ = false;
  };

  // An initiator publishes no credentials, so no peer can connect to it.
  void attach_responder(EstablishedLink /*established_link*/) override {}
  [[nodiscard]] bool is_acceptable(const Responder& /*responder*/) const noexcept override {
    return false;
  }

  void advance() override;
  void halt() override;
  void drop_all(const char* why) noexcept override;

  void advance_stream(Stream& stream);
  void assign(DcConnection& connection, Stream& stream);
  /// Moves the stream's next WQEs to its connection, as long as they go to that connection's
  /// target.
  void submit_run(Stream& stream);
  void release_connection(Stream& stream);
  /// Fails the oldest WQE of `stream`, and puts the stream into error.
  void fail(Stream& stream, const WcStatus& wc_status);
  [[nodiscard]] DcConnection* idle_connection_for(const Stream& stream) const noexcept;
  void assign_connections();

  std::map<std::uint16_t, Stream> streams_;
  std::size_t streams_in_error_ = 0;
  List<Stream> waiting_streams_;
  /// The connection that has been idle longest comes first.
  List<DcConnection> idle_;
  std::list<DcConnection> connections_;
  MemberTimer<SoftInitiator, &SoftInitiator::assign_connections> assign_timer_;
};

}  // namespace verbline::detail
