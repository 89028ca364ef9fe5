#include "ib/mlx5/libmlx5.hpp"

#include <fmt/ranges.h>

#include <string_view>
#include <vector>

namespace verbline::detail::ib {

std::string Libmlx5::describe_missing() const {
  std::vector<std::string_view> missing;
  const auto note = [&](bool is_null, std::string_view symbol) {
    if (is_null) {
      missing.push_back(symbol);
    }
  };
#define VERBLINE_NOTE_FUNCTION(member, symbol, version) note((member) == nullptr, #symbol);
  VERBLINE_LIBMLX5_OPTIONAL_FUNCTIONS(VERBLINE_NOTE_FUNCTION)
#undef VERBLINE_NOTE_FUNCTION
  return missing.empty() ? "" : library.too_old(fmt::format("{}", fmt::join(missing, ", ")));
}

const Libmlx5& libmlx5() {
  static const Libmlx5 loaded = [] {
    const RdmaCoreLibrary library(libmlx5_soname, "ibverbs-providers");
    Libmlx5 table{.library = library};
    VERBLINE_LIBMLX5_REQUIRED_FUNCTIONS(VERBLINE_REQUIRE_FUNCTION)
#define VERBLINE_BIND_FUNCTION(member, symbol, version) \
  library.bind(table.member, #symbol, version);
    VERBLINE_LIBMLX5_OPTIONAL_FUNCTIONS(VERBLINE_BIND_FUNCTION)
#undef VERBLINE_BIND_FUNCTION
    return table;
  }();
  return loaded;
}

}  // namespace verbline::detail::ib
