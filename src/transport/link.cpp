#include "transport/link.hpp"

#include "util/copy.hpp"

namespace verbline::detail {

bool Link::put(FrameHeader header, Bytes payload) { return Link::gather(header, {&payload, 1}); }

bool Link::gather(FrameHeader header, std::span<const Bytes> parts) {
  std::byte* space = reserve(header.size);
  if (space == nullptr) {
    return false;
  }
  copy_joined(space, parts);
  commit(header);
  return true;
}

}  // namespace verbline::detail
