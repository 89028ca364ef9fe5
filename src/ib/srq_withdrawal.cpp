#include "ib/srq_withdrawal.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

namespace verbline::detail::ib {
namespace {

constexpr std::uint32_t batch_size = 64;

/// A batch takes microseconds. This only bounds the wait for a failed device.
constexpr std::chrono::seconds max_batch_wait(2);

void post_writes(IbvQp& qp, std::size_t count) {
  SendList list;
  while (list.size() < count) {
    ibv_send_wr& write = list.add(send_id(0), {});
    write.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    write.send_flags = IBV_SEND_SIGNALED;
  }
  if (const int error = qp.post(list).error) {
    throw system_error("ibv_post_send", error);
  }
}

/// Waits for `count` writes and for the receives that they have consumed. Returns whether each
/// write found a receive.
bool complete_writes(ibv_cq* cq, std::size_t count,
                     const std::function<void(std::uint64_t)>& withdrawn) {
  const Clock::time_point deadline = Clock::now() + max_batch_wait;
  std::size_t completed = 0;
  std::size_t succeeded = 0;
  std::size_t received = 0;
  while (completed < count || received < succeeded) {
    ibv_wc cqe{};
    const int found = ibv_poll_cq(cq, 1, &cqe);
    if (found < 0 || (found == 0 && Clock::now() > deadline)) {
      throw Error(Errc::timed_out, "a write to the device itself did not complete");
    }
    if (found == 0) {
      std::this_thread::yield();
    } else if (is_receive(cqe)) {
      ++received;
      withdrawn(cqe.wr_id);
    } else if (cqe.status == IBV_WC_SUCCESS) {
      ++completed;
      ++succeeded;
    } else if (cqe.status == IBV_WC_RNR_RETRY_EXC_ERR || cqe.status == IBV_WC_WR_FLUSH_ERR) {
      ++completed;
    } else {
      throw make_error(Errc::unreachable, "a write to the device itself failed with status {}",
                       static_cast<int>(cqe.status));
    }
  }
  return succeeded == count;
}

}  // namespace

SrqWithdrawal::SrqWithdrawal(const Pd& pd, ibv_srq* srq)
    : cq_(own(libibverbs().create_cq(pd.ibv().get(), 4 * batch_size, nullptr, nullptr, 0),
              "ibv_create_cq")),
      qp_(pd, {.send_cq = cq_.get(),
               .recv_cq = cq_.get(),
               .srq = srq,
               .max_send_wr = batch_size,
               .remote_access = IBV_ACCESS_REMOTE_WRITE}) {}

void SrqWithdrawal::run(std::size_t count, const std::function<void(std::uint64_t)>& withdrawn) {
  try {
    qp_.initialise();
    // The first RNR NAK shows that the SRQ is empty.
    qp_.connect(qp_.parameters(0), 0, {.retry_timeout = max_batch_wait, .rnr_retries = 0});
    for (std::size_t left = count; left > 0;) {
      const std::size_t size = std::min<std::size_t>(left, batch_size);
      post_writes(qp_, size);
      left = complete_writes(cq_.get(), size, withdrawn) ? left - size : 0;
    }
  } catch (const Error&) {
    qp_.reset();
    throw;
  }
  qp_.reset();
}

}  // namespace verbline::detail::ib
