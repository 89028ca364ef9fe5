#include "transport/shm/segment.hpp"

#include <sys/mman.h>

#include "util/errors.hpp"

namespace verbline::detail::shm {

Segment::Segment(const Fd& file, std::size_t side)
    : mapping_(Mapping::shared(file, 0, sizeof(Layout), true, InChild::dropped)), side_(side) {
  if (::mprotect(&layout().keys[1 - side_], sizeof(KeyTable), PROT_READ) != 0) {
    throw system_error("mprotect");
  }
  if (!kernel_overcommits()) {
    reserve_pages(file, sizeof(Layout));
  }
}

Segment Segment::create(Fd& file) {
  file = create_sealed_memfd("verbline-link", sizeof(Layout));
  return {file, 0};
}

Segment Segment::open(const Fd& file) {
  if (!is_sealed_memfd(file, sizeof(Layout))) {
    throw make_error(Errc::protocol_error, "the peer's segment is not a sealed memfd of {} bytes",
                     sizeof(Layout));
  }
  return {file, 1};
}

}  // namespace verbline::detail::shm
