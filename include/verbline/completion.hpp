#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string_view>
#include <system_error>
#include <type_traits>

/// \file
/// Completions and asynchronous events of queue pairs. All these types are plain values.

namespace verbline {

/// The operation of a work request.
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
  configure_mkey,  ///< `IBV_WC_DRIVER1` on mlx5
  copy,            ///< `IBV_WC_DRIVER3` on mlx5
  raw_wqe,         ///< `IBV_WC_DRIVER2` on mlx5
  // These opcodes appear only in completions.
  receive,
  receive_write_with_immediate,
};

/// The status of a completion. Each value corresponds to the `ibv_wc_status` named beside it. An
/// awaited request that fails throws an `Error` whose code compares equal to the status.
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
  local_operation_error,   ///< `LOC_QP_OP_ERR`: a malformed WQE, or one that the driver refused
  device_error,            ///< Any other status from an RDMA device, such as `FATAL_ERR`
};

/// These functions return or print the name of the enumerator.
std::string_view to_string(Opcode opcode) noexcept;
std::string_view to_string(Status status) noexcept;
std::ostream& operator<<(std::ostream& out, Opcode opcode);
std::ostream& operator<<(std::ostream& out, Status status);

std::error_code make_error_code(Status status) noexcept;

/// A work completion, like `ibv_wc`. If the request failed, only `id`, `status`, `opcode` and
/// `queue_pair` are valid.
struct Completion {
  std::uint64_t id = 0;
  Status status = Status::success;
  Opcode opcode = Opcode::send;
  /// The number of bytes transferred. For a receive, the number that the peer sent or wrote.
  std::uint32_t length = 0;
  /// The number of the queue pair to which the request was posted.
  std::uint32_t queue_pair = 0;
  std::optional<std::uint32_t> immediate{};
  std::optional<std::uint32_t> invalidated_key{};

  bool operator==(const Completion&) const = default;
};

std::ostream& operator<<(std::ostream& out, const Completion& completion);

/// An event that belongs to no work request, like `ibv_async_event`. See `Worker::next_event`.
struct AsyncEvent {
  enum class Kind : std::uint8_t {
    access_error,      ///< `QP_ACCESS_ERR`: the peer's access was refused.
    queue_pair_fatal,  ///< `QP_FATAL`: a completion queue of the queue pair has overrun.
    /// `QP_LAST_WQE_REACHED`: the queue pair takes no more receives from its shared receive queue.
    last_receive_reached,
    completion_overrun,     ///< `CQ_ERR`
    receive_limit_reached,  ///< `SRQ_LIMIT_REACHED`
    /// The peer is gone or was reset. An RDMA device reports this only for rdma_cm connections.
    disconnected,
    send_queue_drained,  ///< `SQ_DRAINED`: a signature error has stopped the send queue.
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
