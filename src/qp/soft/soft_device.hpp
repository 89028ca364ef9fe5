#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <unordered_map>
#include <unordered_set>
#include <verbline/descriptor.hpp>

#include "qp/device.hpp"
#include "qp/soft/keys/key_table.hpp"

namespace verbline::detail {

class RequesterState;

/// What a peer must know in order to connect to a QP.
struct QpCredentials {
  Secret secret{};
  /// Set once the program has asked for the QP's raw parameters. The QPN and this PSN then suffice.
  std::optional<std::uint32_t> raw_psn;
};

/// The pre-shared key of a client that knows a QP only by its raw parameters.
Digest raw_key(std::uint32_t number, std::uint32_t psn);

/// Names the QP of a `raw_key` in the clear. Its number and PSN can then be found only by trying.
std::uint64_t raw_id(const Digest& key);

struct SoftDeviceOptions {
  /// The range of its QPNs. Verbs reserves 0 and 1 for management, and the last for multicast.
  std::uint32_t first_qp_number = 2;
  std::uint32_t qp_numbers = mask_of_24_bits - 2;
  /// Gives verbs programs what they expect of a card and the C++ API does not promise: the last
  /// word of a write is stored last, an invalid request causes an event, and a request to a peer
  /// that is gone fails only after its retries.
  bool acts_as_card = false;
};

/// `IBV_EVENT_COMM_EST` and `IBV_EVENT_QP_REQ_ERR`, which the C++ API does not have.
inline constexpr AsyncEvent::Kind established_event{
    static_cast<int>(AsyncEvent::Kind::send_queue_drained) + 1};
inline constexpr AsyncEvent::Kind invalid_request_event{static_cast<int>(established_event) + 1};

/// A worker's RDMA device in software. Its QPs are `SoftQp`s.
class SoftDevice final : public Device {
 public:
  explicit SoftDevice(Loop& loop, const SoftDeviceOptions& options = {})
      : Device(loop), options_(options) {}

  [[nodiscard]] const SoftDeviceOptions& options() const noexcept { return options_; }
  KeyTable& keys() noexcept { return keys_; }

  Ref<Domain> make_domain() override;
  Ref<Cq> make_cq(std::size_t capacity) override;
  void stop() noexcept override;
  void remove(std::uint32_t number) noexcept override;

  std::uint32_t allocate_qp_number();
  /// QPNs that `allocate_qp_number` skips, although no QP has them.
  std::unordered_set<std::uint32_t>& reserved_qp_numbers() noexcept { return reserved_; }

  /// Starts to connect a `RequesterState` to the DC target of a descriptor. Call it with the worker
  /// lock held. The connection manager keeps it set while the worker runs.
  std::function<void(RequesterState&, std::stop_token, const Descriptor&)> connect_to_target;

  void set_credentials(std::uint32_t number, const QpCredentials& credentials);

  // These two are safe to call without the worker lock.
  [[nodiscard]] std::optional<QpCredentials> credentials_for(std::uint64_t number) const;
  [[nodiscard]] std::optional<std::uint32_t> number_for_raw_id(std::uint64_t id) const;

 private:
  /// It needs `credentials_mutex_`.
  void erase_credentials(std::uint32_t number) noexcept;

  SoftDeviceOptions options_;
  KeyTable keys_;
  std::unordered_set<std::uint32_t> reserved_;
  std::uint32_t last_qp_index_ = random_value<std::uint32_t>();

  mutable std::mutex credentials_mutex_;
  std::unordered_map<std::uint64_t, QpCredentials> credentials_;
  std::unordered_map<std::uint64_t, std::uint32_t> raw_numbers_;
};

}  // namespace verbline::detail
