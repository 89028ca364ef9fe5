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

/// A request that does nothing but complete. No other has this opcode, once it has been decoded.
inline constexpr Opcode no_operation = Opcode::raw_wqe;

constexpr bool is_send(Opcode opcode) noexcept { return opcode <= Opcode::send_with_invalidate; }
constexpr bool carries_data(Opcode opcode) noexcept { return opcode < Opcode::read; }
constexpr bool is_local(Opcode opcode) noexcept { return opcode >= Opcode::bind_window; }
constexpr bool is_atomic(Opcode opcode) noexcept {
  return opcode == Opcode::compare_swap || opcode == Opcode::fetch_add;
}
constexpr bool takes_receive(Opcode opcode) noexcept {
  return is_send(opcode) || opcode == Opcode::write_with_immediate;
}

inline MutableBytes bytes_at(std::uint64_t address, std::size_t length) noexcept {
  return {reinterpret_cast<std::byte*>(address), length};
}

struct WqeDetails;

/// A request in a queue. Its buffers, without the empty ones, follow it in memory, and then the
/// bytes of an inline request.
struct Wqe : Hook<> {
  struct Deleter {
    void operator()(Wqe* wqe) const noexcept;
  };
  struct DetailsDeleter {
    void operator()(WqeDetails* owned) const noexcept;
  };
  using Owner = std::unique_ptr<Wqe, Deleter>;

  static Owner create(const RequestFields& request);
  /// A receive.
  static Owner create(const BufferList& into, std::uint64_t id);

  [[nodiscard]] std::span<const LocalBuffer> buffers() const noexcept {
    return {reinterpret_cast<const LocalBuffer*>(this + 1), buffer_count};
  }

  /// Whether the peer answers it with bytes.
  [[nodiscard]] bool fetches() const noexcept { return !carries_data(opcode) && length != 0; }

  /// Whether its length is right for its opcode, where a message has at most `max_length` bytes.
  [[nodiscard]] bool has_valid_length(std::uint64_t max_length) const noexcept {
    return is_atomic(opcode) ? length == sizeof(std::uint64_t) : length <= max_length;
  }

  [[nodiscard]] bool is_posted_as(std::uint64_t id) const noexcept {
    return !is_awaited && options.id == id;
  }

  /// Has it do nothing but complete.
  void cancel() noexcept {
    opcode = no_operation;
    details.reset();
  }

  /// What it does, and what its completion says.
  Opcode opcode = Opcode::receive;
  Opcode wc_opcode = Opcode::receive;
  MemoryAccess access = MemoryAccess::none;
  /// It takes no place in its queue, and its completion goes to `awaiter` unless that has left.
  bool is_awaited = false;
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
  /// Null for most.
  std::unique_ptr<WqeDetails, DetailsDeleter> details;
};

/// Takes the first of a list over. Null if there is none.
inline Wqe::Owner take_first(List<Wqe>& list) noexcept { return Wqe::Owner(list.pop_front()); }

/// Makes `wqe` the entry of an awaited request, and gives it up to the queue that it will go in.
Wqe& attach_awaiter(Wqe::Owner wqe, AwaitedRequest& awaited) noexcept;

/// Throws `invalid_argument` if it does not fit.
std::uint32_t as_length(std::size_t length);

std::uint64_t length_of(std::span<const LocalBuffer> buffers) noexcept;

/// Throws `invalid_argument` if the list is longer than `limit`.
void check_buffer_count(const BufferList& buffers, std::uint32_t limit);

}  // namespace verbline::detail
