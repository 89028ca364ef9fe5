#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string_view>
#include <system_error>
#include <type_traits>

/// \file
/// What comes out of a queue pair. All of it is plain values.

namespace verbline {

/// What a request does.
enum class Opcode : std::uint8_t {
  send,
  send_with_immediate,
  send_with_invalidate,
  write,
  write_with_immediate,
  read,
  compare_swap,
  fetch_add,
  bind_window,
  local_invalidate,
  configure_mkey,  ///< mlx5's `DRIVER1`
  copy,            ///< `DRIVER3`
  raw_wqe,         ///< `DRIVER2`
  // In completions only
  receive,
  receive_write_with_immediate,
};

/// How a request ended. Each is the `ibv_wc_status` named beside it. An awaited request that fails
/// throws an `Error` whose code compares equal to its status.
enum class Status : std::uint8_t {
  success,
  local_length_error,      ///< `LOC_LEN_ERR`
  local_protection_error,  ///< `LOC_PROT_ERR`
  local_access_error,      ///< `LOC_ACCESS_ERR`
  flushed,                 ///< `WR_FLUSH_ERR`
  window_bind_error,       ///< `MW_BIND_ERR`
  remote_invalid_request,  ///< `REM_INV_REQ_ERR`
  remote_access_error,     ///< `REM_ACCESS_ERR`
  remote_operation_error,  ///< `REM_OP_ERR`
  retries_exceeded,        ///< `RETRY_EXC_ERR`
  rnr_retries_exceeded,    ///< `RNR_RETRY_EXC_ERR`
  local_operation_error,   ///< `LOC_QP_OP_ERR`: a malformed WQE, or what a driver would not post
  device_error,            ///< From a card only: any other, such as `FATAL_ERR`
};

/// The names as they are spelt here.
std::string_view to_string(Opcode opcode) noexcept;
std::string_view to_string(Status status) noexcept;
std::ostream& operator<<(std::ostream& out, Opcode opcode);
std::ostream& operator<<(std::ostream& out, Status status);

std::error_code make_error_code(Status status) noexcept;

/// The end of a request. Of one that failed, only `id`, `status`, `opcode` and `queue_pair` mean
/// anything.
struct Completion {
  std::uint64_t id = 0;
  Status status = Status::success;
  Opcode opcode = Opcode::send;
  /// The bytes that the request moved; for a receive, those that were sent or written.
  std::uint32_t length = 0;
  /// The number of the queue pair that it was on.
  std::uint32_t queue_pair = 0;
  std::optional<std::uint32_t> immediate{};
  std::optional<std::uint32_t> invalidated_key{};

  bool operator==(const Completion&) const = default;
};

std::ostream& operator<<(std::ostream& out, const Completion& completion);

/// Something that has happened apart from any request. `Worker::next_event` gives them.
struct AsyncEvent {
  enum class Kind : std::uint8_t {
    access_error,           ///< `QP_ACCESS_ERR`: the peer's access was refused.
    queue_pair_fatal,       ///< `QP_FATAL`: one of its completion queues has overrun.
    last_receive_reached,   ///< `QP_LAST_WQE_REACHED`: it takes no more from its shared queue.
    completion_overrun,     ///< `CQ_ERR`
    receive_limit_reached,  ///< `SRQ_LIMIT_REACHED`
    disconnected,           ///< The peer is gone or was reset. On a card, only rdma_cm tells.
    send_queue_drained,     ///< `SQ_DRAINED`: a signature error has stopped its send queue.
  };

  Kind kind = Kind::access_error;
  /// The `number()` of the queue pair, completion queue or shared receive queue.
  std::uint32_t source = 0;

  bool operator==(const AsyncEvent&) const = default;
};

std::string_view to_string(AsyncEvent::Kind kind) noexcept;
std::ostream& operator<<(std::ostream& out, AsyncEvent::Kind kind);
std::ostream& operator<<(std::ostream& out, const AsyncEvent& event);

}  // namespace verbline

/// \cond
template <>
struct std::is_error_code_enum<verbline::Status> : std::true_type {};
/// \endcond
