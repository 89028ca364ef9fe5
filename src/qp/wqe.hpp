#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <verbline/detail/list.hpp>
#include <verbline/detail/queue_requests.hpp>
#include <verbline/work_request.hpp>

namespace verbline::detail {

inline constexpr std::uint32_t max_sge = 32;
inline constexpr std::uint32_t max_inline_bytes = 1024;
inline constexpr std::uint64_t max_message = std::uint64_t{1} << 31U;

/// The opcode of a WQE that only completes. The value is free because a raw WQE gets its real
/// opcode when it is decoded.
inline constexpr Opcode no_operation = Opcode::raw_wqe;

/// The `wc_opcode` of a write that was posted as an atomic write. The C++ API has no such request.
inline constexpr Opcode atomic_write{static_cast<int>(Opcode::receive_write_with_immediate) + 1};

constexpr bool is_send(Opcode opcode) noexcept { return opcode <= Opcode::send_with_invalidate; }
constexpr bool carries_data(Opcode opcode) noexcept { return opcode < Opcode::read; }
constexpr bool is_local(Opcode opcode) noexcept { return opcode >= Opcode::bind_window; }
constexpr bool is_atomic(Opcode opcode) noexcept {
  return opcode == Opcode::compare_swap || opcode == Opcode::fetch_add;
}
constexpr bool takes_receive(Opcode opcode) noexcept {
  return is_send(opcode) || opcode == Opcode::write_with_immediate;
}

/// The right that a request needs of the peer's QP and memory.
constexpr MemoryAccess right_for(Opcode opcode) noexcept {
  if (is_send(opcode)) {
    return MemoryAccess::none;
  }
  if (is_atomic(opcode)) {
    return MemoryAccess::remote_atomic;
  }
  return opcode == Opcode::read ? MemoryAccess::remote_read : MemoryAccess::remote_write;
}

inline MutableBytes bytes_at(std::uint64_t address, std::size_t length) noexcept {
  return {reinterpret_cast<std::byte*>(address), length};
}

struct WqeDetails;

/// A work request in a send queue or a receive queue. In the same allocation it is followed by its
/// scatter-gather list, without empty entries, and then by its inline data.
struct Wqe : Hook<> {
  struct Deleter {
    void operator()(Wqe* wqe) const noexcept;
  };
  struct DetailsDeleter {
    void operator()(WqeDetails* owned) const noexcept;
  };
  using Owner = std::unique_ptr<Wqe, Deleter>;

  static Owner create(const RequestFields& request);
  /// Creates a receive WQE.
  static Owner create(const BufferList& into, std::uint64_t id);

  [[nodiscard]] std::span<const LocalBuffer> buffers() const noexcept {
    return {reinterpret_cast<const LocalBuffer*>(this + 1), buffer_count};
  }

  /// Whether the response carries data, as that of an atomic or of a read that is not empty does.
  [[nodiscard]] bool fetches() const noexcept { return !carries_data(opcode) && length != 0; }

  /// Whether `length` is valid for the opcode, if a message may have up to `max_length` bytes.
  [[nodiscard]] bool has_valid_length(std::uint64_t max_length) const noexcept {
    return is_atomic(opcode) ? length == sizeof(std::uint64_t) : length <= max_length;
  }

  [[nodiscard]] bool is_posted_as(std::uint64_t id) const noexcept {
    return !is_awaited && options.id == id;
  }

  /// Turns the WQE into a no-op, which still completes.
  void cancel() noexcept {
    opcode = no_operation;
    details.reset();
  }

  /// The operation to execute, and the opcode that the completion reports.
  Opcode opcode = Opcode::receive;
  Opcode wc_opcode = Opcode::receive;
  MemoryAccess access = MemoryAccess::none;
  /// An awaited WQE occupies no slot of its queue. Its completion goes to `awaiter`, which is null
  /// if the task has cancelled the request.
  bool is_awaited = false;
  /// In software: the WQE has been sent as a direct request.
  bool is_direct = false;
  /// In software: the WQE could be a direct request, so a `DirectChooser` times it.
  bool is_timed = false;
  std::uint16_t stream = 0;
  std::uint16_t buffer_count = 0;
  std::uint32_t block_size = 0;
  std::uint32_t immediate = 0;
  std::uint64_t length = 0;
  RequestOptions options;
  RemoteAddress remote{0, 0};
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;
  AwaitedRequest* awaiter = nullptr;
  /// Null for most WQEs; see `WqeDetails`.
  std::unique_ptr<WqeDetails, DetailsDeleter> details;
};

/// Removes the first WQE of `list`, and takes ownership of it. Null if the list is empty.
inline Wqe::Owner take_first(List<Wqe>& list) noexcept { return Wqe::Owner(list.pop_front()); }

/// Links `wqe` and `awaited` to each other. The caller must put the result into a queue, which then
/// owns the WQE.
Wqe& attach_awaiter(Wqe::Owner wqe, AwaitedRequest& awaited) noexcept;

/// Narrows `length` for a scatter-gather entry. Throws `invalid_argument` if it does not fit.
std::uint32_t as_length(std::size_t length);

std::uint64_t length_of(std::span<const LocalBuffer> buffers) noexcept;

/// Throws `invalid_argument` if the list is longer than `limit`.
void check_buffer_count(const BufferList& buffers, std::uint32_t limit);

}  // namespace verbline::detail
