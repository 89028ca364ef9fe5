#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "qp/qp.hpp"
#include "qp/soft/responder.hpp"
#include "qp/soft/soft_device.hpp"
#include "qp/soft/soft_recv_queue.hpp"
#include "qp/wqe_details.hpp"

namespace verbline::detail {

/// What all queues in software share: their keys, their local requests and their callers.
///
/// Going into error drops no link, since that happens while links are being polled.
class SoftQp : public Qp {
 public:
  /// Lets callers in that know the secret or, with `raw`, the number and the PSN.
  const Secret& allow_connections(bool raw);

  virtual void attach_responder(EstablishedLink established_link) = 0;
  virtual void on_responder_lost(Responder& responder) { close_responder(responder); }

  void on_worker_stopped() noexcept override;

  [[nodiscard]] const DomainKeys& domain_keys() const noexcept final { return keys_; }
  [[nodiscard]] RegionCursor region_cursor(const Wqe& wqe) const noexcept { return {keys_, wqe}; }

  // For its responders

  /// Whether the requests of `responder` are to be carried out now.
  virtual bool accept_requests(Responder& responder) noexcept { return is_acceptable(responder); }
  [[nodiscard]] virtual bool is_acceptable(const Responder& responder) const noexcept = 0;

  /// A responder has refused a request, which may have taken `receive`. `why` may be empty.
  virtual void on_request_refused(Status status, Wqe::Owner receive, Status receive_status,
                                  std::string_view why);

  [[nodiscard]] SoftRecvQueue& recv_queue() const noexcept {
    return static_cast<SoftRecvQueue&>(receives());
  }
  [[nodiscard]] PinnedSpan pin(RemoteAddress start, std::uint64_t length,
                               MemoryAccess wanted) const noexcept {
    return keys_.table().remote(keys_.domain(), windows_, start, length, wanted);
  }
  bool invalidate_for_peer(std::uint32_t key) noexcept;

 protected:
  SoftQp(SoftDevice& device, std::uint32_t domain, const QueuePairOptions& options,
         const QpResources& resources);

  [[nodiscard]] SoftDevice& soft_device() const noexcept {
    return static_cast<SoftDevice&>(device());
  }

  WcStatus run_local(const Wqe& wqe);

  /// Flushes the receive that `responder` is filling, if any.
  void flush_receive_of(Responder& responder);
  void close_responder(Responder& responder) noexcept;
  void on_destroyed() noexcept override;

  std::vector<Ref<Responder>> responders_;

 private:
  void close_responders() noexcept;

  SoftKeys keys_;
  BoundWindows windows_;
  QpCredentials credentials_{.secret = random_value<Secret>(), .raw_psn = std::nullopt};
};

}  // namespace verbline::detail
