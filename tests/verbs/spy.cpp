#include "verbs/spy.hpp"

#include <algorithm>
#include <cerrno>
#include <iterator>

// The linker sends the library's calls of each function to __wrap_NAME; see tests/CMakeLists.txt.
#define WRAP(name)                                     \
  decltype(name) real_##name __asm__("__real_" #name); \
  decltype(name) spy_on_##name __asm__("__wrap_" #name)

namespace verbline::test {
namespace {

Spy* spy = nullptr;
decltype(ibv_context_ops::post_send) real_post_send = nullptr;

int spy_on_post_send(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused) {
  if (spy != nullptr) {
    ++spy->doorbells;
    for (ibv_send_wr* request = first; request != nullptr && spy->on_send;
         request = request->next) {
      spy->on_send(*request);
    }
  }
  return real_post_send(pair, first, refused);
}

}  // namespace

Spy::Spy() { spy = this; }
Spy::~Spy() { spy = nullptr; }

std::vector<Spy::Registration> Spy::exposures() const {
  std::vector<Registration> remote;
  std::ranges::copy_if(registrations, std::back_inserter(remote), [](const Registration& each) {
    return (each.access & ~unsigned{IBV_ACCESS_LOCAL_WRITE}) != 0;
  });
  return remote;
}

// NOLINTBEGIN(misc-use-internal-linkage)

WRAP(ibv_open_device);
ibv_context* spy_on_ibv_open_device(ibv_device* device) {
  ibv_context* context = real_ibv_open_device(device);
  if (context != nullptr && spy != nullptr) {
    real_post_send = context->ops.post_send;
    context->ops.post_send = spy_on_post_send;
  }
  return context;
}

WRAP(ibv_query_device);
int spy_on_ibv_query_device(ibv_context* context, ibv_device_attr* facts) {
  const int error = real_ibv_query_device(context, facts);
  if (spy != nullptr && spy->lacks_windows) {
    facts->device_cap_flags &= ~unsigned{IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2A |
                                         IBV_DEVICE_MEM_WINDOW_TYPE_2B};
  }
  return error;
}

WRAP(ibv_create_qp);
ibv_qp* spy_on_ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* shape) {
  if (spy != nullptr &&
      (spy->lacks_reliable_pairs || shape->cap.max_inline_data > spy->most_inline)) {
    // Broadcom's driver refuses an inline size without setting errno.
    errno = spy->lacks_reliable_pairs ? EOPNOTSUPP : errno;
    return nullptr;
  }
  ibv_qp* pair = real_ibv_create_qp(domain, shape);
  if (pair != nullptr && spy != nullptr) {
    spy->queue_pairs.insert(pair);
  }
  return pair;
}

WRAP(ibv_destroy_qp);
int spy_on_ibv_destroy_qp(ibv_qp* pair) {
  if (spy != nullptr) {
    spy->queue_pairs.erase(pair);
  }
  return real_ibv_destroy_qp(pair);
}

WRAP(ibv_modify_qp);
int spy_on_ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* attributes, int mask) {
  if (spy != nullptr && attributes->qp_state == IBV_QPS_RTR) {
    if (spy->on_path) {
      spy->on_path(*attributes);
    }
    spy->paths.push_back(*attributes);
  }
  return real_ibv_modify_qp(pair, attributes, mask);
}

WRAP(ibv_reg_mr_iova2);
ibv_mr* spy_on_ibv_reg_mr_iova2(ibv_pd* domain, void* memory, std::size_t size,
                                std::uint64_t address, unsigned access) {
  ibv_mr* region = real_ibv_reg_mr_iova2(domain, memory, size, address, access);
  if (region != nullptr && spy != nullptr) {
    spy->registrations.push_back({domain, memory, size, address, access, region->rkey});
  }
  return region;
}

// NOLINTEND(misc-use-internal-linkage)

}  // namespace verbline::test
