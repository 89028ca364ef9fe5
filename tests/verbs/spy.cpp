#include "verbs/spy.hpp"

#include <dlfcn.h>

#include <gtest/gtest.h>
#include <algorithm>
#include <cerrno>
#include <iterator>
#include <utility>

// This program defines and exports some functions of libibverbs, so the library calls these. Each
// then calls the real function.
#define REAL(name, version) reinterpret_cast<decltype(&::name)>(::dlvsym(RTLD_NEXT, #name, version))

namespace verbline::test {
namespace {

Spy* spy = nullptr;
decltype(ibv_context_ops::post_send) real_post_send = nullptr;

decltype(ibv_context_ops::poll_cq) real_poll_cq = nullptr;

int spy_on_poll_cq(ibv_cq* cq, int wanted, ibv_wc* completions) {
  const int count = real_poll_cq(cq, wanted, completions);
  if (spy == nullptr) {
    return count;
  }
  ++spy->polls;
  if (count > 0 && spy->on_completion) {
    std::for_each_n(completions, count, spy->on_completion);
  }
  if (count == 1 && completions->opcode == IBV_WC_RECV &&
      std::exchange(spy->hides_a_receive, false)) {
    return 0;
  }
  return count > 0 && std::exchange(spy->fails_a_poll, false) ? -1 : count;
}

int spy_on_post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused) {
  if (spy != nullptr) {
    ++spy->doorbells;
    for (ibv_send_wr* request = first; request != nullptr && spy->on_send;
         request = request->next) {
      spy->on_send(*request);
    }
  }
  return real_post_send(qp, first, refused);
}

}  // namespace

Spy::Spy() { spy = this; }
Spy::~Spy() { spy = nullptr; }

std::vector<Spy::Registration> Spy::exposures() const {
  std::vector<Registration> remote;
  std::ranges::copy_if(registrations, std::back_inserter(remote), [](const Registration& each) {
    return (each.access &
            (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  });
  return remote;
}

void Spy::silence_target() const {
  ibv_qp_attr error{};
  error.qp_state = IBV_QPS_ERR;
  for (ibv_qp* each : queue_pairs) {
    if (each->pd == exposures().at(0).domain) {
      ASSERT_EQ(ibv_modify_qp(each, &error, IBV_QP_STATE), 0);
    }
  }
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* context = REAL(ibv_open_device, "IBVERBS_1.1")(device);
  if (context != nullptr && spy != nullptr) {
    ++spy->devices_opened;
    real_post_send = context->ops.post_send;
    context->ops.post_send = spy_on_post_send;
    real_poll_cq = std::exchange(context->ops.poll_cq, spy_on_poll_cq);
  }
  return context;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* attrs) {
  const int error = REAL(ibv_query_device, "IBVERBS_1.1")(context, attrs);
  if (spy != nullptr && spy->lacks_windows) {
    attrs->device_cap_flags &= ~unsigned{IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2A |
                                         IBV_DEVICE_MEM_WINDOW_TYPE_2B};
  }
  return error;
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* init_attrs) {
  if (spy != nullptr &&
      (spy->lacks_reliable_pairs || init_attrs->cap.max_inline_data > spy->most_inline)) {
    // Broadcom's driver refuses an inline size without setting errno.
    errno = spy->lacks_reliable_pairs ? EOPNOTSUPP : errno;
    return nullptr;
  }
  ibv_qp* qp = REAL(ibv_create_qp, "IBVERBS_1.1")(pd, init_attrs);
  if (qp != nullptr && spy != nullptr) {
    spy->queue_pairs.insert(qp);
  }
  return qp;
}

int ibv_destroy_qp(ibv_qp* qp) {
  if (spy != nullptr) {
    if (spy->on_destroy) {
      spy->on_destroy(*qp);
    }
    spy->queue_pairs.erase(qp);
  }
  return REAL(ibv_destroy_qp, "IBVERBS_1.1")(qp);
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  if (spy != nullptr && attributes->qp_state == IBV_QPS_RTR) {
    if (spy->on_path) {
      spy->on_path(*attributes);
    }
    spy->paths.push_back(*attributes);
  }
  return REAL(ibv_modify_qp, "IBVERBS_1.1")(qp, attributes, mask);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* memory, std::size_t size, std::uint64_t address,
                         unsigned access) {
  ibv_mr* mr = REAL(ibv_reg_mr_iova2, "IBVERBS_1.8")(pd, memory, size, address, access);
  if (mr != nullptr && spy != nullptr) {
    spy->registrations.push_back({pd, memory, size, address, access, mr->rkey});
  }
  return mr;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace verbline::test
