#include <verbline/bytes.hpp>

#include "util/errors.hpp"

namespace verbline::detail {

void throw_wrong_size(std::size_t given, std::size_t wanted) {
  throw make_error(Errc::invalid_argument, "value_of: there are {} bytes, and the type has {}",
                   given, wanted);
}

}  // namespace verbline::detail
