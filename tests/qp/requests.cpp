#include "qp/requests.hpp"

#include <algorithm>
#include <stdexcept>

#include "qp/side.hpp"

namespace verbline::test {
namespace {

std::uint32_t length_of(const WorkRequest& request) {
  std::uint32_t length = 0;
  for (const LocalBuffer& buffer : detail::Internals::of(request).local.list()) {
    length += buffer.length;
  }
  return request.opcode() == Opcode::bind_window ? 0 : length;
}

}  // namespace

bool is_send(Opcode opcode) { return std::ranges::count(sends, opcode) != 0; }
bool is_atomic(Opcode opcode) { return std::ranges::count(atomics, opcode) != 0; }
bool is_fetch(Opcode opcode) { return std::ranges::count(fetches, opcode) != 0; }
bool is_message(Opcode opcode) { return std::ranges::count(messages, opcode) != 0; }

MemoryAccess right_for(Opcode opcode) {
  if (is_atomic(opcode)) {
    return MemoryAccess::remote_atomic;
  }
  return opcode == Opcode::read ? MemoryAccess::remote_read : MemoryAccess::remote_write;
}

WorkRequest make_request(Opcode opcode, BufferList local, RemoteAddress remote,
                         RequestOptions options) {
  switch (opcode) {
    case Opcode::send:
      return WorkRequest::send(local, options);
    case Opcode::send_with_immediate:
      return WorkRequest::send_with_immediate(local, usual_immediate, options);
    case Opcode::send_with_invalidate:
      return WorkRequest::send_with_invalidate(local, remote.key, options);
    case Opcode::write:
      return WorkRequest::write(local, remote, options);
    case Opcode::write_with_immediate:
      return WorkRequest::write_with_immediate(local, remote, usual_immediate, options);
    case Opcode::read:
      return WorkRequest::read(local, remote, options);
    case Opcode::compare_swap:
      return WorkRequest::compare_swap(local.list().front(), remote, word_at(blank(8)), 1, options);
    case Opcode::fetch_add:
      return WorkRequest::fetch_add(local.list().front(), remote, 1, options);
    case Opcode::bind_window:
      return WorkRequest::bind_window(remote.key, local.list().front(), remote_rights, options);
    case Opcode::local_invalidate:
      return WorkRequest::local_invalidate(remote.key, options);
    default:
      throw std::logic_error("no request has this opcode");
  }
}

Completion arrival_of(const WorkRequest& request, std::uint64_t id, std::uint32_t queue_pair) {
  const Opcode opcode = request.opcode();
  Completion arrival{
      .id = id,
      .opcode = is_send(opcode) ? Opcode::receive : Opcode::receive_write_with_immediate,
      .length = length_of(request),
      .queue_pair = queue_pair};
  if (opcode == Opcode::send_with_invalidate) {
    arrival.invalidated_key = detail::Internals::of(request).remote.key;
  } else if (opcode != Opcode::send) {
    arrival.immediate = detail::Internals::of(request).immediate;
  }
  return arrival;
}

Completion success_of(const WorkRequest& request, std::uint32_t queue_pair) {
  return {.id = request.options().id,
          .opcode = request.opcode(),
          .length = length_of(request),
          .queue_pair = queue_pair};
}

}  // namespace verbline::test
