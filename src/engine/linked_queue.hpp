#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <vector>

#include "engine/linked_receives.hpp"
#include "engine/requester.hpp"
#include "engine/responder.hpp"
#include "engine/soft_device.hpp"
#include "queues/queue.hpp"

namespace verbline::detail {

/// A queue pair whose requests go over links, as frames.
///
/// Going into error drops no link, since that happens while links are being polled.
class LinkedQueue final : public Queue {
 public:
  LinkedQueue(SoftDevice& device, std::uint32_t domain, const QueuePairOptions& options,
              const Attachments& attachments);

  /// Lets callers in that know the secret or, with `raw`, the number and the PSN.
  const Secret& open(bool raw);

  /// Takes it to `ready_to_send`. Until the token is stopped, it expects one `attach_requester` or
  /// `lose_requester`.
  std::stop_token connect(std::uint32_t peer_number, std::uint32_t peer_psn);
  void attach_requester(Wire wire);
  void lose_requester(const Error& cause);
  void attach_responder(Wire wire);
  void lose_responder(Responder& responder);

  void reset() override;
  void on_worker_stopped() noexcept override;

  [[nodiscard]] KeyTable& keys() const noexcept { return device_->keys(); }

  // For its requester

  [[nodiscard]] Walk walk(const Work& work) const noexcept { return {keys(), domain_, work}; }

  /// Carries out the local requests that have come to the front, and has the next ones sent.
  void advance() override;
  void confirm_oldest();

  /// The oldest request fails with `status` unless `stop_waiting` comes in time. Waits for one
  /// request and one reason add up.
  void wait_for_peer(Status status);
  void stop_waiting() noexcept;

  // For its responders

  /// Whether the requests of `responder` are to be carried out. Between two resets, only one's are.
  bool admit(Responder& responder) noexcept;
  [[nodiscard]] bool would_admit(const Responder& responder) const noexcept {
    return state_ == QueuePairState::ready_to_send &&
           (has_admitted_ ? admitted_ == &responder : responder.caller() == peer_);
  }
  [[nodiscard]] LinkedReceives& inbox() const noexcept {
    return static_cast<LinkedReceives&>(receives());
  }
  [[nodiscard]] Reach reach(RemoteAddress start, std::uint64_t length,
                            MemoryAccess wanted) const noexcept {
    return keys().remote(domain_, windows_, start, length, wanted);
  }
  bool invalidate(std::uint32_t key) noexcept { return keys().invalidate(windows_, key); }

 private:
  void halt() override;
  void on_destroyed() noexcept override;
  void drop_all(const char* why) noexcept override;
  void on_patience_spent();

  void drop_responder(Responder& responder) noexcept;
  void drop_requester() noexcept;
  void drop_responders() noexcept;
  void note_disconnected();

  SoftDevice* device_;
  std::uint32_t domain_;
  BoundWindows windows_;

  QueuePass pass_{.secret = random_value<Secret>(), .raw_psn = std::nullopt};
  std::uint64_t peer_ = 0;
  std::stop_source dialling_{std::nostopstate};
  Ref<Requester> requester_;
  std::vector<Ref<Responder>> responders_;
  Responder* admitted_ = nullptr;
  bool has_admitted_ = false;
  bool disconnected_ = false;

  Status waiting_with_ = Status::success;
  Clock::duration patience_left_{};
  std::optional<Clock::time_point> waiting_since_;
  MemberTimer<LinkedQueue, &LinkedQueue::on_patience_spent> patience_;
};

}  // namespace verbline::detail
