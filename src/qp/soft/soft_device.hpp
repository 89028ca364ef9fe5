#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <unordered_map>
#include <verbline/descriptor.hpp>

#include "qp/device.hpp"
#include "qp/soft/key_table.hpp"

namespace verbline::detail {

class RequesterState;

/// What lets a caller through to a queue pair.
struct QueuePass {
  Secret secret{};
  /// The PSN, once the raw parameters have been given out.
  std::optional<std::uint32_t> raw_psn;
};

/// A worker's RDMA device in software. Its queue pairs are `SoftQp`s.
class SoftDevice final : public Device {
 public:
  using Device::Device;

  KeyTable& keys() noexcept { return keys_; }

  Ref<Domain> make_domain() override;
  Ref<Cq> make_completions(std::size_t capacity) override;
  void stop() noexcept override;
  void remove(std::uint32_t number) noexcept override;

  std::uint32_t free_queue_number();

  /// Calls the DC target of a descriptor for `RequesterState`, under the worker lock. It is set
  /// while the worker runs.
  std::function<void(RequesterState&, std::stop_token, const Descriptor&)> call;

  void set_pass(std::uint32_t number, const QueuePass& pass);

  /// This one needs no worker lock.
  [[nodiscard]] std::optional<QueuePass> pass_for(std::uint64_t number) const;

 private:
  KeyTable keys_;
  std::uint32_t last_queue_ = random_value<std::uint32_t>();

  mutable std::mutex passes_mutex_;
  std::unordered_map<std::uint64_t, QueuePass> passes_;
};

}  // namespace verbline::detail
