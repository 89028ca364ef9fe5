#pragma once

#include <cstdint>
#include <span>
#include <type_traits>
#include <variant>
#include <verbline/bytes.hpp>
#include <verbline/completion.hpp>
#include <verbline/detail/internals.hpp>
#include <verbline/keyed_buffers.hpp>

/// \file
/// Work requests for queue pairs. A request can be copied freely, but it only refers to its buffers
/// and lists, and does not own them.

namespace verbline {

class DcAddress;
struct MkeyConfig;

/// Options that every `WorkRequest` takes.
struct RequestOptions {
  /// Returned in `Completion::id`, like `wr_id`.
  std::uint64_t id = 0;
  /// Whether a posted request generates a completion when it succeeds. A failure always does.
  bool signalled = false;
  /// For sends and writes: the bytes need no key, and are copied when the request is posted or, if
  /// it is awaited, when it starts. On any other request this flag causes `invalid_argument`.
  bool inline_data = false;
  /// For a request that consumes a receive: wakes a peer that waits with `NotifyOn::solicited`.
  bool solicited = false;
  /// If true, the request starts only when the requests before it have completed.
  bool fence = false;
};

namespace detail {
struct RequestFields {
  /// Copies member by member. For a copy of the whole struct g++ emits wide loads, which stall on
  /// the narrow stores that have just written the members.
  [[nodiscard]] constexpr RequestFields copy() const noexcept {
    RequestFields fields{
        opcode,
        local,
        {remote.address, remote.key},
        immediate,
        operand,
        expected,
        access,
        stream,
        {options.id, options.signalled, options.inline_data, options.solicited, options.fence},
        target};
    if (attachment.index() != 0) {
      fields.attachment = attachment;
    }
    return fields;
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
}  // namespace detail

/// A request for the send queue. Each factory function takes everything that its opcode needs.
/// Immediates and atomic operands are numbers in host byte order. A message of more than 2 GiB, or
/// an atomic whose buffer is not 8 bytes long, fails with `local_length_error`.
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

  /// A send that also invalidates one of the receiver's windows or mkeys.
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

  /// A write that also consumes a receive at the peer, without touching that receive's buffers.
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

  /// The two atomics work on an aligned 64-bit word, and put its old value in the 8 bytes of `old`.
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

  /// Binds a type 2 window to `range` of a region, for use only by the peer of this queue pair.
  /// `key` comes from `MemoryWindow::key`. It identifies the window, and is the rkey that the peer
  /// then uses.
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

  /// \name Offloads
  /// These requests need `QueuePairOptions::offloads`, and so does invalidating an mkey. The
  /// configuration, list or WQE that a request refers to must stay valid until the request has been
  /// posted or has started. Posting validates it, and throws `invalid_argument` with the name of
  /// any wrong field.
  /// \{

  /// Configures the mkey whose `Mkey::key` is `key`. The next request may use the mkey without
  /// waiting for this request to complete.
  static constexpr WorkRequest configure_mkey(std::uint32_t key, const MkeyConfig& config,
                                              RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::configure_mkey,
             .remote = {0, key},
             .options = options,
             .attachment = &config}};
  }
  static WorkRequest configure_mkey(std::uint32_t key, const MkeyConfig&& config,
                                    RequestOptions options = {}) = delete;

  /// `map_list` and `map_interleaved` configure an mkey's rights and layout in one call.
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

  /// Copies between two local buffers that do not overlap and have the same length, from 1 byte to
  /// 2 GiB. Fence a later request that needs the result.
  static constexpr WorkRequest copy(LocalBuffer from, LocalBuffer to,
                                    RequestOptions options = {}) noexcept {
    return {{.opcode = Opcode::copy,
             .local = from,
             .remote = {to.address, to.key},
             .operand = to.length,
             .options = options}};
  }

  /// Posts a WQE in the byte layout of mlx5. The flags inside the WQE apply. A malformed WQE fails
  /// with `local_operation_error`.
  static constexpr WorkRequest raw_wqe(Bytes wqe, std::uint64_t id = 0) noexcept {
    return {{.opcode = Opcode::raw_wqe, .options = {.id = id}, .attachment = wqe}};
  }

  /// \}

  /// Returns a copy of this request with a target and a stream, for a `DcInitiator`. `target` must
  /// stay valid until the request has been posted or has started.
  [[nodiscard]] constexpr WorkRequest to(const DcAddress& target,
                                         std::uint16_t stream = 0) const noexcept {
    WorkRequest addressed = on_stream(stream);
    addressed.fields_.target = &target;
    return addressed;
  }
  WorkRequest to(const DcAddress&& target, std::uint16_t stream = 0) const = delete;

  /// Like `to`, for a local request that has no target, such as a `copy`.
  [[nodiscard]] constexpr WorkRequest on_stream(std::uint16_t stream) const noexcept {
    WorkRequest streamed = *this;
    streamed.fields_.stream = stream;
    return streamed;
  }

  [[nodiscard]] constexpr Opcode opcode() const noexcept { return fields_.opcode; }
  [[nodiscard]] constexpr const RequestOptions& options() const noexcept { return fields_.options; }

 private:
  friend detail::Internals;
  using Fields = detail::RequestFields;

  constexpr WorkRequest(const Fields& fields) noexcept : fields_(fields.copy()) {}
  [[nodiscard]] constexpr const Fields& internals() const noexcept { return fields_; }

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

}  // namespace verbline
