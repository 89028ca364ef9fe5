#include <pthread.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <future>
#include <optional>
#include <thread>

#include "dropin/fixture.hpp"

#if defined(VERBLINE_TEST_ASAN)
#include <sanitizer/asan_interface.h>
#endif

// Asynchronous events and completion channels.

namespace verbline::test {
namespace {

using namespace std::chrono_literals;

/// The CQ of `b` has a completion channel.
class DropInEvents : public DropIn {
 protected:
  DropInEvents() {
    b = make_side({.cq = make_cq(64, channel)});
    connect(a, b);
  }

  /// Returns when `b` has the completion.
  void send(unsigned flags = 0) {
    must(b.receive(8));
    must(a.run({.opcode = IBV_WR_SEND, .send_flags = flags}));
  }

  /// Returns the `errno`, or zero.
  int get_cq_event() {
    ibv_cq* cq = nullptr;
    void* user_data = nullptr;
    const int error = error_of(ibv_get_cq_event(channel, &cq, &user_data));
    EXPECT_TRUE(error != 0 || (cq == b.cq && user_data == static_cast<OpenDevice*>(this)));
    return error;
  }

  ibv_comp_channel* channel = made(ibv_create_comp_channel(context));
};

TEST_F(DropInEvents, RefusedKeyIsAnAccessErrorOfTheResponder) {
  make_non_blocking(context->async_fd);
  ibv_async_event event{};
  EXPECT_EQ(error_of(ibv_get_async_event(context, &event)), EAGAIN);
  EXPECT_EQ(a.run(IBV_WR_RDMA_WRITE, 8, b.memory.at((8 * kib) - 7)), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(reports(IBV_EVENT_QP_ACCESS_ERR, b.qp));
  EXPECT_TRUE(a.state() == IBV_QPS_ERR && b.state() == IBV_QPS_ERR);
  EXPECT_FALSE(is_readable(context->async_fd));
}

TEST_F(DropInEvents, MisalignedAtomicIsAnInvalidRequest) {
  EXPECT_EQ(a.run(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, b.memory.at(4)), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(reports(IBV_EVENT_QP_REQ_ERR, b.qp));
}

TEST_F(DropInEvents, SrqReportsItsLimitOnceAndItsQpTheLastWqe) {
  ibv_srq_init_attr wanted{.attr = {.max_wr = 4, .max_sge = 1}};
  ibv_srq* srq = made(ibv_create_srq(pd, &wanted));
  a = make_side();
  b = make_side({.srq = srq});
  connect(a, b);
  must(b.receive(8));
  must(b.receive(8));
  must(b.receive(8));
  ibv_srq_attr attributes{.srq_limit = 2};
  must(ibv_modify_srq(srq, &attributes, IBV_SRQ_LIMIT));
  must(a.run(IBV_WR_SEND, 8));
  EXPECT_FALSE(is_readable(context->async_fd));
  must(a.run(IBV_WR_SEND, 8));
  EXPECT_TRUE(reports(IBV_EVENT_SRQ_LIMIT_REACHED, srq));
  must(ibv_query_srq(srq, &attributes));
  EXPECT_EQ(attributes.srq_limit, 0U);
  must(b.modify({{.qp_state = IBV_QPS_ERR}}));
  EXPECT_TRUE(reports(IBV_EVENT_QP_LAST_WQE_REACHED, b.qp));
  EXPECT_TRUE(b.next().status == IBV_WC_SUCCESS && b.next().status == IBV_WC_SUCCESS);
  EXPECT_TRUE(b.has_no_completion()) << "the receives of an SRQ are not flushed";
}

TEST_F(DropInEvents, CqOverrunIsFatalToItsQp) {
  a = make_side({.cq = make_cq(1)});
  b = make_side();
  connect(a, b);
  for (int count = 0; count <= a.cq->cqe; ++count) {
    must(a.post({.opcode = IBV_WR_RDMA_WRITE}));
  }
  EXPECT_TRUE(reports(IBV_EVENT_CQ_ERR, a.cq));
  EXPECT_TRUE(reports(IBV_EVENT_QP_FATAL, a.qp));
  EXPECT_EQ(a.state(), IBV_QPS_ERR);
}

TEST_F(DropInEvents, DestroyWaitsUntilEventsAreAcknowledged) {
  must(ibv_req_notify_cq(b.cq, 0));
  must(b.receive(8));
  EXPECT_EQ(a.run(IBV_WR_RDMA_READ, 8), IBV_WC_REM_ACCESS_ERR);
  ibv_async_event event{};
  must(ibv_get_async_event(context, &event));
  must(get_cq_event());
  auto destroyed = std::async(std::launch::async, ibv_destroy_qp, b.qp);
  EXPECT_EQ(destroyed.wait_for(20ms), std::future_status::timeout);
  ibv_ack_async_event(&event);
  EXPECT_EQ(destroyed.get(), 0);
  destroyed = std::async(std::launch::async, ibv_destroy_cq, b.cq);
  EXPECT_EQ(destroyed.wait_for(20ms), std::future_status::timeout);
  ibv_ack_cq_events(b.cq, 1);
  EXPECT_EQ(destroyed.get(), 0);
}

TEST_F(DropInEvents, DestroyDropsEventsThatWereNotTaken) {
  must(ibv_req_notify_cq(b.cq, 0));
  must(b.receive(8));
  EXPECT_EQ(a.run(IBV_WR_RDMA_READ, 8), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(is_readable(context->async_fd) && is_readable(channel->fd));
  must(ibv_destroy_qp(b.qp));
  must(ibv_destroy_cq(b.cq));
  EXPECT_FALSE(is_readable(context->async_fd) || is_readable(channel->fd));
}

TEST_F(DropInEvents, ChannelGetsOneEventForEachArmingAndOnlyForANewCompletion) {
  make_non_blocking(channel->fd);
  send();
  must(ibv_req_notify_cq(b.cq, 0));
  EXPECT_EQ(get_cq_event(), EAGAIN);
  send();
  send();
  EXPECT_EQ(get_cq_event(), 0);
  EXPECT_EQ(get_cq_event(), EAGAIN);
}

TEST_F(DropInEvents, SolicitedOnlyWakesForASolicitedMessageOrAFailure) {
  must(ibv_req_notify_cq(b.cq, 1));
  send();
  EXPECT_FALSE(is_readable(channel->fd));
  send(IBV_SEND_SOLICITED);
  EXPECT_EQ(get_cq_event(), 0);
  must(ibv_req_notify_cq(b.cq, 1));
  must(b.receive(4));
  EXPECT_EQ(a.run(IBV_WR_SEND, 8), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(get_cq_event(), 0);
}

TEST_F(DropInEvents, NoWakeUpIsLostBetweenPollingAndSleeping) {
  for (int round = 0; round < 300; ++round) {
    must(b.receive(8));
    must(ibv_req_notify_cq(b.cq, 0));
    // Some of these counts make the program take the device's work back from its thread.
    for (int polls = 0; polls < round % 20; ++polls) {
      ASSERT_TRUE(b.has_no_completion());
    }
    must(a.post({.opcode = IBV_WR_SEND}));
    ASSERT_TRUE(round % 3 == 0 || is_readable(channel->fd, patience())) << round;
    must(get_cq_event());
    ibv_ack_cq_events(b.cq, 1);
    must(b.next().status);
    must(a.next().status);
  }
}

TEST_F(DropInEvents, ArmingReportsACompletionThatCameAfterTheLastEvent) {
  make_non_blocking(channel->fd);
  must(ibv_req_notify_cq(b.cq, 0));
  send();
  must(get_cq_event());
  must(b.next().status);
  send();
  must(ibv_req_notify_cq(b.cq, 1));
  EXPECT_EQ(get_cq_event(), EAGAIN) << "the completion is not solicited";
  must(ibv_req_notify_cq(b.cq, 0));
  must(get_cq_event());
  send(IBV_SEND_SOLICITED);
  must(ibv_req_notify_cq(b.cq, 1));
  must(get_cq_event());
  must(ibv_req_notify_cq(b.cq, 0));
  EXPECT_EQ(get_cq_event(), EAGAIN) << "both completions have been reported";
  ibv_ack_cq_events(b.cq, 3);
}

TEST_F(DropInEvents, ArmingDoesNotReportACompletionThatWasPolled) {
  must(ibv_req_notify_cq(b.cq, 0));
  send();
  must(get_cq_event());
  ibv_ack_cq_events(b.cq, 1);
  send();
  must(b.next().status);
  must(b.next().status);
  must(ibv_req_notify_cq(b.cq, 0));
  EXPECT_FALSE(is_readable(channel->fd));
}

TEST_F(DropInEvents, CancelledWaiterLeavesTheChannelUsable) {
  pthread_t waiter{};
  const auto wait = [](void* its_channel) -> void* {
#if defined(VERBLINE_TEST_ASAN)
    // AddressSanitizer leaves the frames that a cancellation unwinds poisoned.
    const struct Unpoison {
      ~Unpoison() {
        auto* frame = static_cast<char*>(__builtin_frame_address(0));
        ASAN_UNPOISON_MEMORY_REGION(frame - (64 * kib), 64 * kib);
      }
    } unpoison;
#endif
    static ibv_cq* cq = nullptr;
    static void* user_data = nullptr;
    ibv_get_cq_event(static_cast<ibv_comp_channel*>(its_channel), &cq, &user_data);
    return nullptr;
  };
  must(pthread_create(&waiter, nullptr, wait, channel));
  send();
  must(pthread_cancel(waiter));
  void* result = nullptr;
  must(pthread_join(waiter, &result));
  EXPECT_EQ(result, PTHREAD_CANCELED);
  must(ibv_req_notify_cq(b.cq, 0));
  send();
  EXPECT_EQ(get_cq_event(), 0);
}

TEST_F(DropInEvents, WaiterKeepsWaitingIfItsChannelIsDestroyed) {
  must(ibv_req_notify_cq(b.cq, 0));
  must(b.receive(8));
  const int error = wait_while_closing(
      [&] {
        const int result = get_cq_event();
        if (result == 0) {
          ibv_ack_cq_events(b.cq, 1);
        }
        return result;
      },
      [&] { must(b.modify({{.qp_state = IBV_QPS_ERR}})); },
      [&] {
        must(ibv_destroy_qp(b.qp));
        must(ibv_destroy_cq(b.cq));
        must(ibv_destroy_comp_channel(channel));
      });
  EXPECT_TRUE(error == EINTR || error == 0) << error;
}

TEST_F(DropInEvents, WaiterKeepsWaitingIfItsContextIsClosed) {
  std::optional<OpenDevice> device(std::in_place);
  ibv_srq_init_attr wanted{.attr = {.max_wr = 4, .max_sge = 1}};
  const Side side = device->make_side({.srq = made(ibv_create_srq(device->pd, &wanted))});
  side.bring_to(IBV_QPS_INIT);
  const int error = wait_while_closing(
      [its_context = device->context] {
        ibv_async_event event{};
        const int result = error_of(ibv_get_async_event(its_context, &event));
        if (result == 0) {
          ibv_ack_async_event(&event);
        }
        return result;
      },
      [&] { must(side.modify({{.qp_state = IBV_QPS_ERR}})); },
      [&] {
        must(ibv_destroy_qp(side.qp));
        device.reset();
      });
  EXPECT_TRUE(error == EINTR || error == 0) << error;
}

TEST_F(DropInEvents, SignalInterruptsTheWait) {
  struct sigaction action{};
  struct sigaction before{};
  action.sa_handler = [](int /*signal*/) {};
  must(sigaction(SIGUSR1, &action, &before));
  std::atomic<int> error = 0;
  std::thread waiter([&] { error = get_cq_event(); });
  spin_until([&] {
    pthread_kill(waiter.native_handle(), SIGUSR1);
    std::this_thread::yield();
    return error != 0;
  });
  waiter.join();
  EXPECT_EQ(error, EINTR);
  must(sigaction(SIGUSR1, &before, nullptr));
}

}  // namespace
}  // namespace verbline::test
