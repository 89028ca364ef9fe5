#pragma once

#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "support/data.hpp"
#include "support/effort.hpp"
#include "support/outcome.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"

// These tests reach the device of `verbline run` only through the C functions of rdma-core.

namespace verbline::test {

inline constexpr unsigned remote_rights =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned all_rights = remote_rights | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
inline constexpr std::uint32_t qkey = 0x1234;

/// Throws unless `result` is zero.
void must(int result, int line = __builtin_LINE());

/// Throws if `object` is null.
template <class T>
T* made(T* object, int line = __builtin_LINE()) {
  must(object != nullptr ? 0 : -1, line);
  return object;
}

/// The `errno` of a call that has returned null or -1, and otherwise zero.
inline int error_of(const void* object) { return object == nullptr ? errno : 0; }
inline int error_of(int result) { return result == -1 ? errno : 0; }

/// Spins until `holds` returns true. Throws when the test's patience is over.
void spin_until(const std::function<bool()>& holds);
void make_non_blocking(int fd);
bool is_in_system_call(pid_t thread, long number);

/// Runs `wait` in a thread, which a signal holds up just after `cause_event` has woken it. Then
/// runs `close`, and interrupts the thread. Returns the result of `wait`.
int wait_while_closing(const std::function<int()>& wait, const std::function<void()>& cause_event,
                       const std::function<void()>& close);

/// The device reads its settings once in each process. This returns true in a process that has
/// `variables`. Otherwise it runs the present test in such a process, and returns false.
bool runs_with(std::vector<std::string> variables);

struct Remote {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
};

struct Region {
  [[nodiscard]] ibv_sge sge(std::size_t length, std::size_t offset = 0) const;
  [[nodiscard]] Remote at(std::size_t offset = 0) const;

  ibv_mr* mr = nullptr;
  MutableBytes bytes;
};

/// The arguments of one `ibv_modify_qp`.
struct Change {
  ibv_qp_attr attributes{};
  int mask = IBV_QP_STATE;
};

/// A QP with one CQ and one region. Every request is signalled.
struct Side {
  [[nodiscard]] std::uint32_t number() const { return qp->qp_num; }
  [[nodiscard]] ibv_qp_state state() const;
  /// The change that leads to `state`, with exactly the attributes that it needs.
  [[nodiscard]] Change change_to(ibv_qp_state state, std::uint32_t peer = 0) const;
  int modify(Change change) const;
  /// Goes through the states from the present state up to `state`.
  void bring_to(ibv_qp_state state, std::uint32_t peer = 0) const;

  int post(ibv_send_wr request, ibv_sge local = {}) const;
  int post(ibv_wr_opcode opcode, ibv_sge local, Remote remote = {}) const;
  int receive(std::size_t length, std::uint64_t id = 0, std::size_t offset = 0) const;
  /// Waits for the next completion.
  [[nodiscard]] ibv_wc next() const;
  [[nodiscard]] bool has_no_completion() const;
  /// These post one request, and wait for it.
  [[nodiscard]] ibv_wc_status run(ibv_send_wr request, ibv_sge local = {}) const;
  [[nodiscard]] ibv_wc_status run(ibv_wr_opcode opcode, std::size_t length,
                                  Remote remote = {}) const;

  ibv_cq* cq = nullptr;
  ibv_qp* qp = nullptr;
  Region memory;
  /// The attribute `timeout`. By default the retries take 17 s.
  std::uint8_t timeout = 19;
};

/// A `timeout` for which the retries take `shortest_retries`.
inline constexpr std::uint8_t short_timeout = 10;
inline constexpr std::chrono::seconds shortest_retries(2);

void connect(const Side& first, const Side& second);

/// The address of this host: a LID alone on InfiniBand, and a GID on RoCE.
ibv_ah_attr own_address(ibv_context* context);

struct SideOptions {
  ibv_qp_type type = IBV_QPT_RC;
  std::size_t bytes = 8 * kib;
  ibv_cq* cq = nullptr;
  ibv_srq* srq = nullptr;
  std::uint64_t send_ops = 0;
};

/// A context with one PD. Closing the context destroys the objects that a test has left.
class OpenDevice {
 public:
  OpenDevice();
  OpenDevice(const OpenDevice&) = delete;
  OpenDevice& operator=(const OpenDevice&) = delete;
  ~OpenDevice();

  ibv_cq* make_cq(int depth = 64, ibv_comp_channel* channel = nullptr);
  /// Its bytes are blank.
  Region make_region(std::size_t size, unsigned rights = all_rights);
  /// Each queue of the QP holds four requests.
  ibv_qp_init_attr_ex qp_attributes(const SideOptions& options);
  Side make_side(const SideOptions& options = {});

  /// Waits for the next asynchronous event, and acknowledges it.
  ibv_async_event next_event();
  /// Whether that event has this type, and is for `object`.
  testing::AssertionResult reports(ibv_event_type type, const void* object);

  ibv_context* context;
  ibv_pd* pd;

 private:
  std::deque<Buffer> buffers_;
};

/// Two RC QPs in the state RESET.
class DropIn : public testing::Test, public OpenDevice {
 protected:
  Side a = make_side();
  Side b = make_side();
};

}  // namespace verbline::test
