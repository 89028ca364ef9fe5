#pragma once

#include <cerrno>
#include <memory>
#include <string_view>

#include "ib/libibverbs.hpp"
#include "util/os/fork_gate.hpp"

// Ownership of the objects of rdma-core, and the errors from creating them.

namespace verbline::detail::ib {

/// Specialised for each type of rdma-core: `destroy` calls the function that destroys an object.
template <class T>
struct Destroyer;

/// Destroys an object of rdma-core, except in a forked child: there the kernel object is still in
/// use by the parent.
struct Deleter {
  template <class T>
  void operator()(T* object) const noexcept {
    if (!generation.forked()) {
      Destroyer<T>::destroy(object);
    }
  }

  ForkGeneration generation;
};

template <class T>
using Owned = std::unique_ptr<T, Deleter>;

/// Whether this process is a forked child of the process that created `object`.
template <class T>
bool is_inherited(const Owned<T>& object) noexcept {
  return object.get_deleter().generation.forked();
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and a function.
#define VERBLINE_DESTROY_WITH(Type, function)                        \
  template <>                                                        \
  struct Destroyer<Type> {                                           \
    static void destroy(Type* object) noexcept { function(object); } \
  }
// NOLINTEND(bugprone-macro-parentheses)

VERBLINE_DESTROY_WITH(ibv_ah, libibverbs().destroy_ah);
VERBLINE_DESTROY_WITH(ibv_comp_channel, libibverbs().destroy_comp_channel);
VERBLINE_DESTROY_WITH(ibv_context, libibverbs().close_device);
VERBLINE_DESTROY_WITH(ibv_cq, libibverbs().destroy_cq);
VERBLINE_DESTROY_WITH(ibv_mr, libibverbs().dereg_mr);
VERBLINE_DESTROY_WITH(ibv_mw, ibv_dealloc_mw);
VERBLINE_DESTROY_WITH(ibv_pd, libibverbs().dealloc_pd);
VERBLINE_DESTROY_WITH(ibv_qp, libibverbs().destroy_qp);
VERBLINE_DESTROY_WITH(ibv_srq, libibverbs().destroy_srq);

/// As `system_error`, and adds advice if `RLIMIT_MEMLOCK` may be the cause.
Error verbs_error(std::string_view doing, int number = errno);

/// Takes ownership of what `function` of rdma-core has returned. If that is null, throws `errno`.
template <class T>
Owned<T> own(T* created, const char* function) {
  if (created == nullptr) {
    throw verbs_error(function);
  }
  return Owned<T>(created);
}

/// rdma-core opens its event fds in blocking mode, which an event loop cannot use.
void make_nonblocking(int fd);

}  // namespace verbline::detail::ib
