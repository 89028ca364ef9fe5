#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/device.hpp"
#include "engine/work.hpp"

namespace verbline::detail {

class Responder;

/// A receive queue: a queue pair's own, or what stands behind a `SharedReceiveQueue`.
class Receives final : public Counted {
 public:
  Receives(const Domain& domain, std::size_t capacity, std::uint32_t max_buffers) noexcept
      : device_(domain.device()),
        domain_(domain.number()),
        number_(device_->new_number()),
        max_buffers_(max_buffers),
        capacity_(capacity) {}

  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] std::uint32_t domain() const noexcept { return domain_; }
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] bool empty() const noexcept { return works_.empty(); }

  /// All or none.
  void post(std::span<const ReceiveWorkRequest> requests);
  void post(AwaitedReceive& awaited);

  /// The oldest, or null.
  Work::Owner take();

  /// Returns one whose message never came in full.
  void put_back(Work::Owner receive) noexcept;

  /// Has `responder` resumed when there is a receive.
  void await_receive(Responder& responder) noexcept;

  void set_limit(std::size_t count);

  /// For a shared one.
  void disown() noexcept override;

 private:
  void feed_starved() noexcept;

  Ref<Device> device_;
  std::uint32_t domain_;
  std::uint32_t number_;
  std::uint32_t max_buffers_;
  std::size_t capacity_;
  /// Without the awaited ones.
  std::size_t size_ = 0;
  std::size_t limit_ = 0;
  List<Work> works_;
  List<Responder, Receives> starved_;
};

}  // namespace verbline::detail
