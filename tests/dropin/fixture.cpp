#include "dropin/fixture.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <stdexcept>
#include <system_error>

#include "support/rerun.hpp"

namespace verbline::test {
namespace {

ibv_context* open_first_device() {
  ibv_device** list = made(ibv_get_device_list(nullptr));
  ibv_context* context = ibv_open_device(list[0]);
  ibv_free_device_list(list);
  return made(context);
}

}  // namespace

void must(int result, int line) {
  if (result != 0) {
    throw std::system_error(result > 0 ? result : errno, std::generic_category(),
                            "the call in line " + std::to_string(line));
  }
}

void spin_until(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + patience();
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("the wait has timed out");
    }
  }
}

void make_non_blocking(int fd) { must(::fcntl(fd, F_SETFL, O_NONBLOCK)); }

bool is_in_system_call(pid_t thread, long number) {
  return read_file("/proc/self/task/" + std::to_string(thread) + "/syscall")
      .starts_with(std::to_string(number) + " ");
}

int wait_while_closing(const std::function<int()>& wait, const std::function<void()>& cause_event,
                       const std::function<void()>& close) {
  static std::atomic<int> signals;
  signals = 0;
  struct sigaction action{};
  struct sigaction before{};
  action.sa_handler = [](int /*signal*/) {
    const int interrupted = errno;
    ::poll(nullptr, 0, signals++ == 0 ? 50 : 0);
    errno = interrupted;
  };
  must(::sigaction(SIGUSR1, &action, &before));

  // On one core and with this policy, the waiter runs only when it has both the event and the
  // signal.
  cpu_set_t all_cores;
  cpu_set_t one_core{};
  must(::sched_getaffinity(0, sizeof all_cores, &all_cores));
  CPU_SET(static_cast<unsigned>(::sched_getcpu()), &one_core);
  must(::sched_setaffinity(0, sizeof one_core, &one_core));
  std::atomic<pid_t> waiter = 0;
  std::future<int> result = std::async(std::launch::async, [&] {
    const sched_param priority{};
    must(::sched_setscheduler(0, SCHED_BATCH, &priority));
    waiter = ::gettid();
    return wait();
  });
  const auto has_ended = [&] {
    return result.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
  };
  spin_until([&] { return has_ended() || (waiter != 0 && is_in_system_call(waiter, SYS_read)); });
  cause_event();
  ::tgkill(::getpid(), waiter, SIGUSR1);
  spin_until([&] { return has_ended() || signals != 0; });
  close();
  spin_until([&] {
    ::tgkill(::getpid(), waiter, SIGUSR1);
    return has_ended();
  });
  const int error = result.get();
  must(::sched_setaffinity(0, sizeof all_cores, &all_cores));
  must(::sigaction(SIGUSR1, &before, nullptr));
  return error;
}

bool runs_with(std::vector<std::string> variables) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread changes the environment.
  if (std::getenv("VERBLINE_TEST_NEW_PROCESS") != nullptr) {
    return true;
  }
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  variables.insert(variables.begin(), {"env", "VERBLINE_TEST_NEW_PROCESS=1"});
  rerun_under(std::move(variables), std::string(test.test_suite_name()) + "." + test.name());
  return false;
}

ibv_sge Region::sge(std::size_t length, std::size_t offset) const {
  return {at(offset).address, static_cast<std::uint32_t>(length), mr->lkey};
}

Remote Region::at(std::size_t offset) const {
  return {reinterpret_cast<std::uintptr_t>(bytes.data()) + offset, mr->rkey};
}

ibv_ah_attr own_address(ibv_context* context) {
  ibv_port_attr port{};
  must(ibv_query_port(context, 1, &port));
  ibv_ah_attr address{.dlid = port.lid, .port_num = 1};
  if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
    address.is_global = 1;
    address.grh.hop_limit = 9;
    must(ibv_query_gid(context, 1, 0, &address.grh.dgid));
  }
  return address;
}

ibv_qp_state Side::state() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  must(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &initial));
  return attributes.qp_state;
}

Change Side::change_to(ibv_qp_state state, std::uint32_t peer) const {
  Change change{{.qp_state = state,
                 .path_mtu = IBV_MTU_1024,
                 .qkey = qkey,
                 .rq_psn = peer ^ 0x5555U,
                 .sq_psn = number() ^ 0x5555U,
                 .dest_qp_num = peer,
                 .qp_access_flags = remote_rights,
                 .ah_attr = own_address(qp->context),
                 .max_rd_atomic = 4,
                 .max_dest_rd_atomic = 4,
                 .min_rnr_timer = 1,
                 .port_num = 1,
                 .timeout = timeout,
                 .retry_cnt = 7,
                 .rnr_retry = 7}};
  const bool is_ud = qp->qp_type == IBV_QPT_UD;
  const bool is_rc = !is_ud && qp->qp_type != IBV_QPT_UC;
  if (state == IBV_QPS_INIT) {
    change.mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  } else if (state == IBV_QPS_RTR && !is_ud) {
    change.mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                   (is_rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
  } else if (state == IBV_QPS_RTS && qp->state == IBV_QPS_RTR) {
    constexpr int timers = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    change.mask |= IBV_QP_SQ_PSN | (is_rc ? timers | IBV_QP_MAX_QP_RD_ATOMIC : 0);
  }
  return change;
}

int Side::modify(Change change) const { return ibv_modify_qp(qp, &change.attributes, change.mask); }

void Side::bring_to(ibv_qp_state state, std::uint32_t peer) const {
  for (const ibv_qp_state step : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (step > qp->state && step <= state) {
      must(modify(change_to(step, peer)));
    }
  }
}

int Side::post(ibv_send_wr request, ibv_sge local) const {
  request.sg_list = &local;
  request.num_sge = local.length != 0 ? 1 : 0;
  request.send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp, &request, &bad);
}

int Side::post(ibv_wr_opcode opcode, ibv_sge local, Remote remote) const {
  ibv_send_wr request{.opcode = opcode};
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {.remote_addr = remote.address, .compare_add = 1, .rkey = remote.key};
  } else {
    request.wr.rdma = {remote.address, remote.key};
  }
  return post(request, local);
}

int Side::receive(std::size_t length, std::uint64_t id, std::size_t offset) const {
  ibv_sge local = memory.sge(length, offset);
  ibv_recv_wr request{.wr_id = id, .sg_list = &local, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  return qp->srq != nullptr ? ibv_post_srq_recv(qp->srq, &request, &bad)
                            : ibv_post_recv(qp, &request, &bad);
}

ibv_wc Side::next() const {
  ibv_wc completion{};
  spin_until([&] { return checked(ibv_poll_cq(cq, 1, &completion), "ibv_poll_cq") == 1; });
  return completion;
}

bool Side::has_no_completion() const {
  ibv_wc completion{};
  return ibv_poll_cq(cq, 1, &completion) == 0;
}

ibv_wc_status Side::run(ibv_send_wr request, ibv_sge local) const {
  must(post(request, local));
  return next().status;
}

ibv_wc_status Side::run(ibv_wr_opcode opcode, std::size_t length, Remote remote) const {
  must(post(opcode, memory.sge(length), remote));
  return next().status;
}

void connect(const Side& first, const Side& second) {
  first.bring_to(IBV_QPS_RTS, second.number());
  second.bring_to(IBV_QPS_RTS, first.number());
}

OpenDevice::OpenDevice() : context(open_first_device()), pd(made(ibv_alloc_pd(context))) {}

OpenDevice::~OpenDevice() { EXPECT_EQ(ibv_close_device(context), 0); }

ibv_cq* OpenDevice::make_cq(int depth, ibv_comp_channel* channel) {
  return made(ibv_create_cq(context, depth, this, channel, 0));
}

Region OpenDevice::make_region(std::size_t size, unsigned rights) {
  Buffer& bytes = buffers_.emplace_back(blank(size));
  return {made(ibv_reg_mr(pd, bytes.data(), size, rights)), bytes};
}

ibv_qp_init_attr_ex OpenDevice::qp_attributes(const SideOptions& options) {
  ibv_cq* cq = options.cq != nullptr ? options.cq : make_cq();
  constexpr std::uint32_t plain = IBV_QP_INIT_ATTR_PD;
  return {.send_cq = cq,
          .recv_cq = cq,
          .srq = options.srq,
          .cap = {.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1},
          .qp_type = options.type,
          .comp_mask = options.send_ops != 0 ? plain | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : plain,
          .pd = pd,
          .send_ops_flags = options.send_ops};
}

Side OpenDevice::make_side(const SideOptions& options) {
  ibv_qp_init_attr_ex attributes = qp_attributes(options);
  return {attributes.send_cq, made(ibv_create_qp_ex(context, &attributes)),
          make_region(options.bytes)};
}

ibv_async_event OpenDevice::next_event() {
  if (!is_readable(context->async_fd, patience())) {
    throw std::runtime_error("no asynchronous event has come");
  }
  ibv_async_event event{};
  must(ibv_get_async_event(context, &event));
  ibv_ack_async_event(&event);
  return event;
}

testing::AssertionResult OpenDevice::reports(ibv_event_type type, const void* object) {
  const ibv_async_event event = next_event();
  return testing::AssertionResult(event.event_type == type && event.element.qp == object)
         << "the event is '" << ibv_event_type_str(event.event_type) << "' for "
         << event.element.qp;
}

}  // namespace verbline::test
