#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "ib/ibv_context.hpp"
#include "qp/domain.hpp"

namespace verbline::detail::ib {

/// The low bit of a request's id tells its queue, since a failure has no valid opcode.
inline constexpr std::uint64_t receive_bit = 1;

constexpr std::uint64_t send_id(std::uint64_t number) noexcept { return number << 1U; }
constexpr std::uint64_t send_number(const ibv_wc& completion) noexcept {
  return completion.wr_id >> 1U;
}
constexpr bool is_receive(const ibv_wc& completion) noexcept {
  return (completion.wr_id & receive_bit) != 0;
}

inline std::uint64_t receive_id(const void* entry) noexcept {
  return address_of(entry) | receive_bit;
}
template <class Entry>
Entry& entry_of(std::uint64_t id) noexcept {
  return *reinterpret_cast<Entry*>(id & ~receive_bit);
}

/// Requests that are posted with one doorbell. `Request` is `ibv_send_wr` or `ibv_recv_wr`.
template <class Request>
class RequestList : NonMovable {
 public:
  // NOLINTNEXTLINE(*-member-init,*-equals-default): they are filled as far as they are used.
  RequestList() noexcept {}

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool has_room(std::size_t buffers = 1) const noexcept {
    return size_ < requests_.size() && buffers <= buffers_.size() - buffer_count_;
  }
  [[nodiscard]] std::span<Request> requests() noexcept { return {requests_.data(), size_}; }

  Request& add(std::uint64_t id, std::span<const LocalBuffer> buffers) noexcept {
    Request& request = requests_[size_] = Request{};
    request.wr_id = id;
    request.sg_list = buffers_.data() + buffer_count_;
    request.num_sge = static_cast<int>(buffers.size());
    for (const LocalBuffer& buffer : buffers) {
      buffers_[buffer_count_++] = {
          .addr = buffer.address, .length = buffer.length, .lkey = buffer.key};
    }
    if (size_++ != 0) {
      requests_[size_ - 2].next = &request;
    }
    return request;
  }

 private:
  std::array<Request, 64> requests_;
  std::array<ibv_sge, 128> buffers_;
  std::size_t size_ = 0;
  std::size_t buffer_count_ = 0;
};

using SendList = RequestList<ibv_send_wr>;
using ReceiveList = RequestList<ibv_recv_wr>;

/// How much of a list a driver took, and its `errno` if that is not all.
struct Posted {
  std::size_t count = 0;
  int error = 0;
};

Posted post(const IbvContext& ibv, ibv_srq* queue, ReceiveList& list) noexcept;

/// Adds requests that have been posted to the counts.
void count_requests(Counters& counters, std::span<const ibv_send_wr> requests) noexcept;

/// Throws `invalid_argument` if `peer` lacks what this kind of port needs.
ibv_ah_attr path_to(const Port& port, const QueuePairParameters& peer);

/// How long a queue pair keeps trying.
struct RetryAttrs {
  std::chrono::nanoseconds retry_timeout{};
  /// Soft-RoCE uses up its retries while it waits for a receive too, unless they never run out.
  bool endless_on_soft_roce = false;
  std::uint8_t rnr_retries = 7;
  /// What it asks of a peer whose message finds no receive here.
  std::chrono::microseconds rnr_delay{};
};

/// A reliable connected queue pair of a card, or one half of DC. In a forked child it does nothing.
class IbvQp {
 public:
  /// What takes `mlx5dv` to make.
  struct Extension {
    std::optional<DcRole> dc{};
    bool pipelining = false;
  };

  struct QpInitAttrs {
    ibv_pd* domain = nullptr;
    ibv_cq* send_completions = nullptr;
    ibv_cq* receive_completions = nullptr;
    ibv_srq* shared_receives = nullptr;
    std::uint32_t sends = 1;
    std::uint32_t receives = 1;
    std::uint32_t buffers = 1;
    std::uint32_t max_inline = 0;
    /// Of `ibv_access_flags`.
    unsigned remote_access = 0;
    std::optional<Extension> mlx5{};
  };

  /// It starts in the state INIT. A DC target has a number only after `start_dc`.
  IbvQp(const IbvContext& ibv, const QpInitAttrs& init_attrs);

  [[nodiscard]] const IbvContext& ibv() const noexcept { return *ibv_; }
  [[nodiscard]] ibv_qp* get() const noexcept { return pair_.get(); }
  [[nodiscard]] std::uint32_t number() const noexcept { return pair_->qp_num; }
  [[nodiscard]] bool is_inherited() const noexcept {
    return pair_.get_deleter().generation.forked();
  }
  [[nodiscard]] QueuePairParameters parameters(std::uint32_t psn) const noexcept;

  /// These take it from INIT to RTS. The second is for attributes that rdma_cm has filled in.
  void connect(const QueuePairParameters& peer, std::uint32_t psn, const RetryAttrs& retry_attrs);
  struct Step {
    ibv_qp_attr attributes{};
    int mask = 0;
  };
  void connect(Step to_receive, Step to_send, const RetryAttrs& retry_attrs);

  /// Takes a DC initiator from INIT to RTS, and a target to RTR.
  void start_dc(const RetryAttrs& retry_attrs);

  /// Takes it from SQD to RTS.
  void resume();

  /// Takes it to INIT, from RESET or INIT.
  void initialise(std::uint16_t partition_index = 0);

  /// To ERR, in which the card flushes the requests in its own time.
  void set_error() noexcept { move_to(IBV_QPS_ERR); }

  /// To RESET. Once this returns the card touches no memory for it, and gives no more completions.
  void stop() noexcept { move_to(IBV_QPS_RESET); }

  [[nodiscard]] bool is_in_error() const noexcept;

  Posted post(SendList& list) noexcept;
  Posted post(ReceiveList& list) noexcept;

  /// Posts a signalled write of no bytes, which needs no key.
  bool post_empty_write(std::uint64_t id) noexcept;

 private:
  void move_to(ibv_qp_state state) noexcept;
  void modify(Step step, const char* doing);
  void begin_to_send(Step to_send, const RetryAttrs& retry_attrs);

  const IbvContext* ibv_;
  unsigned remote_access_;
  bool is_initiator_;
  Owned<ibv_qp, ibv_destroy_qp> pair_;
};

}  // namespace verbline::detail::ib
