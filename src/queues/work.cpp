#include "queues/work.hpp"

#include <new>

#include "base/copy.hpp"
#include "base/errors.hpp"
#include "base/recycler.hpp"
#include "queues/work_details.hpp"

namespace verbline::detail {
namespace {

Work::Owner with_buffers(std::span<const LocalBuffer> buffers, bool copy) {
  const std::uint64_t length = length_of(buffers);
  const std::size_t size =
      sizeof(Work) + (copy ? sizeof(LocalBuffer) + length : buffers.size_bytes());
  Work::Owner work(new (take_block(size)) Work);
  work->block_size = static_cast<std::uint32_t>(size);
  work->length = length;
  auto* list = reinterpret_cast<LocalBuffer*>(work.get() + 1);
  if (copy && length != 0) {
    auto* bytes = reinterpret_cast<std::byte*>(list + 1);
    new (list)
        LocalBuffer(reinterpret_cast<std::uintptr_t>(bytes), static_cast<std::uint32_t>(length), 0);
    work->buffer_count = 1;
    for (const LocalBuffer& buffer : buffers) {
      copy_bytes(bytes, bytes_at(buffer.address, buffer.length));
      bytes += buffer.length;
    }
    return work;
  }
  for (const LocalBuffer& buffer : buffers) {
    if (buffer.length != 0) {
      new (list + work->buffer_count++) LocalBuffer(buffer);
    }
  }
  return work;
}

}  // namespace

void Work::Deleter::operator()(Work* work) const noexcept {
  const std::size_t size = work->block_size;
  work->~Work();
  give_block(work, size);
}

void Work::DetailsDeleter::operator()(WorkDetails* owned) const noexcept { delete owned; }

WorkDetails& details_of(Work& work) {
  if (work.details == nullptr) {
    work.details.reset(new WorkDetails);
  }
  return *work.details;
}

Work::Owner Work::create(const RequestFields& request) {
  Owner work = with_buffers(request.local.list(), request.options.inline_data);
  work->opcode = work->shown = request.opcode;
  work->access = request.access;
  work->immediate = request.immediate;
  work->options = request.options;
  work->remote = request.remote;
  work->operand = request.operand;
  work->expected = request.expected;
  return work;
}

Work::Owner Work::create(const BufferList& into, std::uint64_t id) {
  Owner work = with_buffers(into.list(), false);
  work->options.id = id;
  return work;
}

Work& tie_to_awaiter(Work::Owner work, AwaitedRequest& awaited) noexcept {
  work->is_awaited = true;
  work->awaiter = &awaited;
  awaited.work = work.release();
  return *awaited.work;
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
