#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <ranges>
#include <span>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <variant>
#include <verbline/bytes.hpp>

// What goes into a queue pair, and what comes out. All of it is plain values.

namespace verbline {

class DcAddress;
struct MkeyConfig;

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

/// The rights of a region, a window, an mkey or a queue pair. Combine them with `|`.
enum class MemoryAccess : std::uint8_t {
  none = 0,  ///< Local reading, which is always allowed.
  local_write = 1,
  remote_write = 2,
  remote_read = 4,
  remote_atomic = 8,
  bind_window = 16,  ///< Of a region: windows may be bound to it.
  zero_based = 32,   ///< Of a window: its first byte has the address zero.
};

constexpr MemoryAccess operator|(MemoryAccess left, MemoryAccess right) noexcept {
  return static_cast<MemoryAccess>(static_cast<unsigned>(left) | static_cast<unsigned>(right));
}
constexpr bool allows(MemoryAccess rights, MemoryAccess wanted) noexcept {
  return (rights | wanted) == rights;
}

/// One entry of a scatter-gather list. `MemoryRegion::local` and `Mkey::local` make them.
struct LocalBuffer {
  constexpr LocalBuffer(std::uint64_t start, std::uint32_t size, std::uint32_t local_key) noexcept
      : address(start), length(size), key(local_key) {}

  /// Memory without a key, which only an inline request can use.
  static LocalBuffer unregistered(Bytes bytes);

  std::uint64_t address;
  std::uint32_t length;
  std::uint32_t key;
};

/// One entry of an interleaved layout. In each round it supplies the bytes of `first`, and then
/// moves on by their length and `skip`. The two together are at most 65535.
struct InterleavedEntry {
  LocalBuffer first;
  std::uint32_t skip = 0;
};

/// A place in the peer's memory. `MemoryRegion::remote` makes them; send them as you like.
struct RemoteAddress {
  /// Names nothing. It is for receiving one into.
  explicit constexpr RemoteAddress() = default;
  constexpr RemoteAddress(std::uint64_t start, std::uint32_t remote_key) noexcept
      : address(start), key(remote_key) {}

  constexpr RemoteAddress operator+(std::uint64_t offset) const noexcept {
    return {address + offset, key};
  }

  bool operator==(const RemoteAddress&) const = default;

  std::uint64_t address = 0;
  std::uint32_t key = 0;
  /// In place of padding, so that sending its bytes gives nothing else away.
  std::uint32_t reserved = 0;
};
static_assert(std::has_unique_object_representations_v<RemoteAddress>);

/// No buffer, one, or a list. A list must live until its request has been posted or has started.
class BufferList {
 public:
  constexpr BufferList() = default;
  constexpr BufferList(LocalBuffer buffer) noexcept : one_(buffer) {}
  template <class List>
    requires std::is_convertible_v<const List&, std::span<const LocalBuffer>>
  constexpr BufferList(const List& buffers) noexcept : many_(buffers) {}

  /// A temporary list could be gone by then.
  template <std::ranges::range List>
    requires(!std::ranges::borrowed_range<List>)
  BufferList(List&& buffers) = delete;

  [[nodiscard]] constexpr std::span<const LocalBuffer> list() const noexcept {
    return one_.length != 0 ? std::span(&one_, 1) : many_;
  }

 private:
  LocalBuffer one_{0, 0, 0};
  std::span<const LocalBuffer> many_;
};

struct RequestOptions {
  /// Comes back in the completion.
  std::uint64_t id = 0;
  /// Whether a posted request gives a completion when it succeeds. One that fails always does.
  bool signalled = false;
  /// For sends and writes: the bytes need no key, and are copied when it is posted or, if it is
  /// awaited, when it starts. On any other request it is an `invalid_argument`.
  bool inline_data = false;
  /// For what consumes a receive: wakes a peer that waits for solicited completions only.
  bool solicited = false;
  /// It starts only when the requests before it have completed.
  bool fence = false;
};

/// A request for the send queue. Each function takes all that its opcode needs, so nothing can be
/// left out. Immediates and atomic operands are numbers in host order. A message of more than 2
/// GiB, or an atomic whose buffer is not of 8 bytes, fails with `local_length_error`.
class WorkRequest {
 public:
  static constexpr WorkRequest send(BufferList data, RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::send, .local = data, .options = options}};
  }
  static constexpr WorkRequest send_with_immediate(BufferList data, std::uint32_t immediate,
                                                   RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::send_with_immediate,
             .local = data,
             .immediate = immediate,
             .options = options}};
  }

  /// Also invalidates one of the receiver's windows or mkeys.
  static constexpr WorkRequest send_with_invalidate(BufferList data, std::uint32_t key,
                                                    RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::send_with_invalidate,
             .local = data,
             .remote = {0, key},
             .options = options}};
  }

  static constexpr WorkRequest write(BufferList data, RemoteAddress to,
                                     RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::write, .local = data, .remote = to, .options = options}};
  }

  /// Also consumes a receive, whose buffers it leaves alone.
  static constexpr WorkRequest write_with_immediate(BufferList data, RemoteAddress to,
                                                    std::uint32_t immediate,
                                                    RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::write_with_immediate,
             .local = data,
             .remote = to,
             .immediate = immediate,
             .options = options}};
  }

  static constexpr WorkRequest read(BufferList into, RemoteAddress from,
                                    RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::read, .local = into, .remote = from, .options = options}};
  }

  /// These two work on an aligned 64-bit word, and put its old value in the 8 bytes of `old`.
  static constexpr WorkRequest compare_swap(LocalBuffer old, RemoteAddress word,
                                            std::uint64_t expected, std::uint64_t desired,
                                            RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::compare_swap,
             .local = old,
             .remote = word,
             .operand = desired,
             .expected = expected,
             .options = options}};
  }
  static constexpr WorkRequest fetch_add(LocalBuffer old, RemoteAddress word, std::uint64_t addend,
                                         RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::fetch_add,
             .local = old,
             .remote = word,
             .operand = addend,
             .options = options}};
  }

  /// Binds a type 2 window to `range` of a region, for the peer of this queue pair alone. `key` is
  /// from `MemoryWindow::key`: it names the window, and is what the peer then uses.
  static constexpr WorkRequest bind_window(std::uint32_t key, LocalBuffer range,
                                           MemoryAccess access,
                                           RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::bind_window,
             .local = range,
             .remote = {0, key},
             .access = access,
             .options = options}};
  }

  /// Unbinds a window that this queue pair has bound under `key`, or invalidates an mkey.
  static constexpr WorkRequest local_invalidate(std::uint32_t key,
                                                RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::local_invalidate, .remote = {0, key}, .options = options}};
  }

  // The following need `QueuePairOptions::offloads`, as does invalidating an mkey. What they refer
  // to must live until they have been posted or have started. Posting checks it, and throws
  // `invalid_argument` with the name of a field that is wrong.

  /// Changes the mkey whose `Mkey::key` is `key`. The next request may use it without waiting.
  static constexpr WorkRequest configure_mkey(std::uint32_t key, const MkeyConfig& config,
                                              RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::configure_mkey,
             .remote = {0, key},
             .options = options,
             .attachment = &config}};
  }
  static WorkRequest configure_mkey(std::uint32_t key, const MkeyConfig&& config,
                                    RequestOptions options = {}) = delete;

  /// These two configure the rights and the layout in one call.
  static constexpr WorkRequest map_list(std::uint32_t key, MemoryAccess access, BufferList list,
                                        RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::configure_mkey,
             .local = list,
             .remote = {0, key},
             .access = access,
             .options = options}};
  }
  static constexpr WorkRequest map_interleaved(std::uint32_t key, MemoryAccess access,
                                               std::span<const InterleavedEntry> entries,
                                               std::uint32_t repeat_count,
                                               RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::configure_mkey,
             .remote = {0, key},
             .operand = repeat_count,
             .access = access,
             .options = options,
             .attachment = entries}};
  }

  /// Copies between two local buffers of one length, from 1 byte to 2 GiB, which lie apart. Fence a
  /// later request that needs the result.
  static constexpr WorkRequest copy(LocalBuffer from, LocalBuffer to,
                                    RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::copy,
             .local = from,
             .remote = {to.address, to.key},
             .operand = to.length,
             .options = options}};
  }

  /// A work queue entry in the byte layout of mlx5, whose own flags apply. One that is malformed
  /// fails with `local_operation_error`.
  static constexpr WorkRequest raw_wqe(Bytes wqe, std::uint64_t id = 0) noexcept {
    return {{.opcode = Opcode::raw_wqe, .options = {.id = id}, .attachment = wqe}};
  }

  /// This request as a `DcInitiator` needs it: with its target and its stream.
  [[nodiscard]] constexpr WorkRequest to(const DcAddress& target,
                                         std::uint16_t stream = 0) const noexcept {
    WorkRequest addressed = on_stream(stream);
    addressed.fields_.target = &target;
    return addressed;
  }
  WorkRequest to(const DcAddress&& target, std::uint16_t stream = 0) const = delete;

  /// The same for one that stays on this side, such as a `copy`.
  [[nodiscard]] constexpr WorkRequest on_stream(std::uint16_t stream) const noexcept {
    WorkRequest streamed = *this;
    streamed.fields_.stream = stream;
    return streamed;
  }

  [[nodiscard]] constexpr Opcode opcode() const noexcept { return fields_.opcode; }
  [[nodiscard]] constexpr const RequestOptions& options() const noexcept { return fields_.options; }

  /// The library's own view.
  struct Fields {
    /// Member by member, since g++ would read the whole in wide loads that wait for its stores.
    [[nodiscard]] constexpr Fields copy() const noexcept {
      return {opcode, local,  remote,  immediate, operand,   expected,
              access, stream, options, target,    attachment};
    }

    Opcode opcode = Opcode::send;
    BufferList local{};
    RemoteAddress remote{0, 0};
    std::uint32_t immediate = 0;
    std::uint64_t operand = 0;
    std::uint64_t expected = 0;
    MemoryAccess access = MemoryAccess::none;
    std::uint16_t stream = 0;
    RequestOptions options{};
    const DcAddress* target = nullptr;
    std::variant<std::monostate, const MkeyConfig*, std::span<const InterleavedEntry>, Bytes>
        attachment{};
  };
  [[nodiscard]] constexpr const Fields& fields() const noexcept { return fields_; }

 private:
  constexpr WorkRequest(const Fields& fields) noexcept : fields_(fields.copy()) {}

  Fields fields_;
};
static_assert(std::is_trivially_copyable_v<WorkRequest>);

/// A request for a receive queue.
struct ReceiveWorkRequest {
  explicit constexpr ReceiveWorkRequest(BufferList into, std::uint64_t request_id = 0) noexcept
      : buffers(into), id(request_id) {}

  BufferList buffers;
  std::uint64_t id;
};

/// Of a request that failed, only `id`, `status`, `opcode` and `queue_pair` mean anything.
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

template <>
struct std::is_error_code_enum<verbline::Status> : std::true_type {};
