#include "qp/wqe.hpp"

#include <new>

#include "qp/wqe_details.hpp"
#include "util/copy.hpp"
#include "util/errors.hpp"
#include "util/recycler.hpp"

namespace verbline::detail {
namespace {

/// The commonest case, without loops.
[[gnu::always_inline]] inline Wqe::Owner with_buffer(const LocalBuffer& buffer) {
  constexpr std::size_t size = sizeof(Wqe) + sizeof(LocalBuffer);
  Wqe::Owner wqe(new (take_block(size)) Wqe);
  wqe->block_size = size;
  wqe->length = buffer.length;
  wqe->buffer_count = 1;
  new (wqe.get() + 1) LocalBuffer(buffer.address, buffer.length, buffer.key);
  return wqe;
}

[[gnu::noinline]] Wqe::Owner with_any_buffers(std::span<const LocalBuffer> buffers, bool copy) {
  const std::uint64_t length = length_of(buffers);
  const std::size_t size =
      sizeof(Wqe) + (copy ? sizeof(LocalBuffer) + length : buffers.size_bytes());
  Wqe::Owner wqe(new (take_block(size)) Wqe);
  wqe->block_size = static_cast<std::uint32_t>(size);
  wqe->length = length;
  auto* list = reinterpret_cast<LocalBuffer*>(wqe.get() + 1);
  if (copy && length != 0) {
    auto* bytes = reinterpret_cast<std::byte*>(list + 1);
    new (list)
        LocalBuffer(reinterpret_cast<std::uintptr_t>(bytes), static_cast<std::uint32_t>(length), 0);
    wqe->buffer_count = 1;
    for (const LocalBuffer& buffer : buffers) {
      copy_bytes(bytes, bytes_at(buffer.address, buffer.length));
      bytes += buffer.length;
    }
    return wqe;
  }
  for (const LocalBuffer& buffer : buffers) {
    if (buffer.length != 0) {
      new (list + wqe->buffer_count++) LocalBuffer(buffer);
    }
  }
  return wqe;
}

[[gnu::always_inline]] inline Wqe::Owner with_buffers(std::span<const LocalBuffer> buffers,
                                                      bool copy) {
  return buffers.size() == 1 && buffers[0].length != 0 && !copy ? with_buffer(buffers[0])
                                                                : with_any_buffers(buffers, copy);
}

}  // namespace

void Wqe::Deleter::operator()(Wqe* wqe) const noexcept {
  const std::size_t size = wqe->block_size;
  wqe->~Wqe();
  give_block(wqe, size);
}

void Wqe::DetailsDeleter::operator()(WqeDetails* owned) const noexcept { delete owned; }

WqeDetails& details_of(Wqe& wqe) {
  if (wqe.details == nullptr) {
    wqe.details.reset(new WqeDetails);
  }
  return *wqe.details;
}

Wqe::Owner Wqe::create(const RequestFields& request) {
  Owner wqe = with_buffers(request.local.list(), request.options.inline_data);
  wqe->opcode = wqe->wc_opcode = request.opcode;
  wqe->access = request.access;
  wqe->immediate = request.immediate;
  // Copy member by member: a wide load would stall on the recent narrow stores to `request`.
  const RequestOptions& options = request.options;
  wqe->options = {options.id, options.signalled, options.inline_data, options.solicited,
                  options.fence};
  wqe->remote = {request.remote.address, request.remote.key};
  wqe->operand = request.operand;
  wqe->expected = request.expected;
  return wqe;
}

Wqe::Owner Wqe::create(const BufferList& into, std::uint64_t id) {
  Owner wqe = with_buffers(into.list(), false);
  wqe->options.id = id;
  return wqe;
}

Wqe& attach_awaiter(Wqe::Owner wqe, AwaitedRequest& awaited) noexcept {
  wqe->is_awaited = true;
  wqe->awaiter = &awaited;
  awaited.wqe = wqe.release();
  return *awaited.wqe;
}

std::uint32_t as_length(std::size_t length) {
  if (length > UINT32_MAX) {
    throw make_error(Errc::invalid_argument, "a buffer of {} bytes is too long for one entry",
                     length);
  }
  return static_cast<std::uint32_t>(length);
}

std::uint64_t length_of(std::span<const LocalBuffer> buffers) noexcept {
  std::uint64_t length = 0;
  for (const LocalBuffer& buffer : buffers) {
    length += buffer.length;
  }
  return length;
}

void check_buffer_count(const BufferList& buffers, std::uint32_t limit) {
  if (buffers.list().size() > limit) [[unlikely]] {
    throw make_error(Errc::invalid_argument, "a request has {} buffers, and max_buffers is {}",
                     buffers.list().size(), limit);
  }
}

}  // namespace verbline::detail
