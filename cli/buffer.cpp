#include "buffer.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "common.hpp"
#include "console.hpp"

namespace cli {
namespace {

/// The kernel maps nothing empty, and an empty buffer should still have an address.
std::size_t mapped_size(std::size_t size) { return std::max<std::size_t>(size, 1); }

}  // namespace

Buffer::Buffer(std::size_t size) {
  void* memory = ::mmap(nullptr, mapped_size(size), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    fail_errno("cannot get {} of memory", format_size(size));
  }
  bytes_ = {static_cast<std::byte*>(memory), size};
}

Buffer::~Buffer() {
  if (data() != nullptr) {
    ::munmap(data(), mapped_size(size()));
  }
}

}  // namespace cli
