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

TEST(StreamingCopies, MoveExactlyTheirBytesAtEveryAlignment) {
  const Buffer data = pattern(8 * kib);
  for (std::size_t size = detail::min_long_copy; size < detail::min_long_copy + 130; ++size) {
    for (std::size_t head = 0; head < 70; ++head) {
      Buffer memory = blank(8 * kib);
      const Bytes whole = Bytes(data).subspan(size % 61, head + (2 * size));
      const std::array parts{whole.first(head), whole.subspan(head, size), Bytes(),
                             whole.last(size)};
      ASSERT_EQ(detail::copy_joined_streaming(&memory[1], parts), whole.size());
      ASSERT_TRUE(same(Bytes(memory).subspan(1, whole.size()), whole));
      ASSERT_TRUE(is_blank(Bytes(memory).first(1)));
      ASSERT_TRUE(is_blank(Bytes(memory).subspan(1 + whole.size())));
    }
  }
}

}  // namespace
}  // namespace verbline::test
