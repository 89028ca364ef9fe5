#include <verbline/detail/ref.hpp>

namespace verbline::detail {

void Counted::destroy() noexcept { delete this; }

}  // namespace verbline::detail
