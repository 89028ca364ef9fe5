#include "buffer.hpp"

#include <algorithm>
#include <system_error>

#include "console.hpp"

namespace cli {

Buffer::Buffer(std::size_t size) : size_(size) {
  try {
    mapping_ = util::Mapping::anonymous(std::max<std::size_t>(size, 1));
  } catch (const vl::Error& error) {
    throw std::system_error(error.code(),
                            fmt::format("cannot get {} of memory", format_size(size)));
  }
}

}  // namespace cli
