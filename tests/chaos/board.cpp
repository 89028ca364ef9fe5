#include "chaos/board.hpp"

#include <sys/mman.h>

#include <functional>
#include <new>
#include <string>
#include <verbline/error.hpp>

#include "support/system.hpp"

namespace verbline::test {

void Poster::post(const Descriptor& descriptor) {
  token_.at(descriptor.token().copy(token_.data(), token_.size())) = '\0';
}

std::optional<Descriptor> Poster::read() const {
  const auto copy = token_;
  try {
    return Descriptor::parse(copy.data());
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::uint64_t host_of(const Descriptor& address) {
  return std::hash<std::string>()(address.token());
}

std::shared_ptr<Board> Board::create() {
  void* memory =
      ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  checked(memory == MAP_FAILED ? -1 : 0, "mmap");
  return {new (memory) Board, [](Board* board) { ::munmap(board, sizeof(Board)); }};
}

}  // namespace verbline::test
