#include "util/copy.hpp"

#include "support/fixture.hpp"

namespace verbline::test {
namespace {

TEST(LongCopies, MoveExactlyTheirBytesAtEveryAlignment) {
  const Buffer data = pattern(8 * kib);
  for (std::size_t size = detail::min_long_copy; size < detail::min_long_copy + 260; ++size) {
    for (std::size_t offset = 0; offset < 64; offset += 7) {
      Buffer memory = blank(4 * kib);
      const Bytes part = Bytes(data).subspan(size % 61, size);
      detail::copy_bytes(&memory[offset], part);
      ASSERT_TRUE(same(Bytes(memory).subspan(offset, size), part));
      ASSERT_TRUE(is_blank(Bytes(memory).first(offset)));
      ASSERT_TRUE(is_blank(Bytes(memory).subspan(offset + size)));
    }
  }
}

}  // namespace
}  // namespace verbline::test
