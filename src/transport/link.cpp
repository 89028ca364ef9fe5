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

bool send_memfd(Link& link, const RegionState& region, bool writable) {
  if (writable) {
    return link.send_file(region.file());
  }
  const Fd read_only = region.open_read_only();
  return read_only && link.send_file(read_only);
}

}  // namespace verbline::detail
