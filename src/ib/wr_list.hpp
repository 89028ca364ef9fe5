#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <verbline/work_request.hpp>

#include "ib/rdma_device.hpp"
#include "util/iovec.hpp"

// Lists of work requests, and the meaning of their `wr_id`.

namespace verbline::detail::ib {

/// The low bit of a `wr_id` is set for a receive, because a failed CQE has no valid opcode. The
/// other bits are a sequence number for a send, and the address of an object for a receive.
inline constexpr std::uint64_t receive_bit = 1;

constexpr bool is_receive(const ibv_wc& completion) noexcept {
  return (completion.wr_id & receive_bit) != 0;
}

constexpr std::uint64_t send_id(std::uint64_t number) noexcept { return number << 1U; }
constexpr std::uint64_t send_number(const ibv_wc& completion) noexcept {
  return completion.wr_id >> 1U;
}

inline std::uint64_t receive_id(const void* object) noexcept {
  return address_of(object) | receive_bit;
}
template <class Object>
Object& receive_object(std::uint64_t id) noexcept {
  return *reinterpret_cast<Object*>(id & ~receive_bit);
}

/// A linked list of work requests with their SGEs, to be posted with one doorbell. `Request` is
/// `ibv_send_wr` or `ibv_recv_wr`.
template <class Request>
class WrList : NonMovable {
 public:
  // NOLINTNEXTLINE(*-member-init,*-equals-default): an entry is initialised only when it is added.
  WrList() noexcept {}

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool has_room(std::size_t sge_count = 1) const noexcept {
    return size_ < requests_.size() && sge_count <= sges_.size() - sge_count_;
  }
  [[nodiscard]] std::span<Request> requests() noexcept { return {requests_.data(), size_}; }

  Request& add(std::uint64_t id, std::span<const LocalBuffer> buffers) noexcept {
    Request& request = requests_[size_] = Request{};
    request.wr_id = id;
    request.sg_list = sges_.data() + sge_count_;
    request.num_sge = static_cast<int>(buffers.size());
    for (const LocalBuffer& buffer : buffers) {
      sges_[sge_count_++] = {.addr = buffer.address, .length = buffer.length, .lkey = buffer.key};
    }
    if (size_++ != 0) {
      requests_[size_ - 2].next = &request;
    }
    return request;
  }

 private:
  std::array<Request, 64> requests_;
  std::array<ibv_sge, 128> sges_;
  std::size_t size_ = 0;
  std::size_t sge_count_ = 0;
};

using SendList = WrList<ibv_send_wr>;
using ReceiveList = WrList<ibv_recv_wr>;

/// How many requests of a list the driver accepted, and its `errno` if it did not accept all.
struct PostResult {
  std::size_t count = 0;
  int error = 0;
};

/// Adds send requests that have been posted to the counters.
inline void count_requests(Counters& counters, std::span<const ibv_send_wr> requests) noexcept {
  if (!requests.empty()) {
    const auto inlined = std::ranges::count_if(requests, [](const ibv_send_wr& request) {
      return (request.send_flags & IBV_SEND_INLINE) != 0;
    });
    Counters::add(counters.requests, requests.size());
    Counters::add(counters.inline_requests, static_cast<std::uint64_t>(inlined));
  }
}

}  // namespace verbline::detail::ib
