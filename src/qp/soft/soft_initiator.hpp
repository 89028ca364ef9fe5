#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "qp/soft/requester_state.hpp"

namespace verbline::detail {

/// A DC initiator in software. A stream borrows a route for each run of requests to one target, so
/// no stream ever waits behind another's request, unless all routes are lent.
///
/// Routes are made and dropped only by a timer, since neither may happen while links are polled.
class SoftInitiator final : public SoftQp {
 public:
  SoftInitiator(SoftDevice& device, std::uint32_t domain, const QueuePairOptions& options,
                const Attachments& attachments);

  void reset() override;
  void reset_stream(std::uint16_t id) override;
  [[nodiscard]] std::size_t connection_count() const noexcept override { return routes_.size(); }
  void on_worker_stopped() noexcept override;

 private:
  class Route;

  /// Its hook is linked while it waits for a route.
  struct Stream : Hook<> {
    WqeList waiting;
    Route* route = nullptr;
    /// Why it is in error, if it is.
    std::optional<std::string> error;
  };

  /// A link to one target. Its hook is linked while it is idle.
  class Route final : public RequesterState, public Hook<> {
   public:
    Route(SoftInitiator& initiator, DcAddress target);
    ~Route() override { drop_requester(); }

    void call();
    using RequesterState::send_wqes;

    /// Gives up its link, and returns its requests to their stream.
    void abandon() noexcept;

    [[nodiscard]] const DcAddress& target() const noexcept { return target_; }
    [[nodiscard]] bool is_abandoned() const noexcept { return abandoned_; }

    Stream* stream = nullptr;

   private:
    void lose_requester(const Error& cause) override;
    [[nodiscard]] std::uint64_t greeting() const noexcept override { return target_.key(); }
    void on_attached() override;
    void go_on() override;
    void give_up(const WcStatus& ending) override;

    SoftInitiator* initiator_;
    DcAddress target_;
    WqeList requests_;
    bool abandoned_ = false;
  };

  // Nobody is given a pass for it.
  void attach_responder(EstablishedLink /*established_link*/) override {}
  [[nodiscard]] bool would_admit(const Responder& /*responder*/) const noexcept override {
    return false;
  }

  void advance() override;
  void halt() override;
  void drop_all(const char* why) noexcept override;

  void serve(Stream& stream);
  void lend(Route& route, Stream& stream);
  void load(Stream& stream);
  void take_back(Stream& stream);
  void fail(Stream& stream, const WcStatus& ending);
  [[nodiscard]] Route* idle_route_for(const Stream& stream) const noexcept;
  void arrange_routes();

  std::map<std::uint16_t, Stream> streams_;
  std::size_t streams_in_error_ = 0;
  List<Stream> wanting_;
  /// The one that has been idle longest comes first.
  List<Route> idle_;
  std::list<Route> routes_;
  MemberTimer<SoftInitiator, &SoftInitiator::arrange_routes> arranging_;
};

}  // namespace verbline::detail
