#include "ib/libibverbs.hpp"

namespace verbline::detail::ib {

std::string RdmaCoreLibrary::describe(const char* soname, const char* debian_package) {
  return fmt::format("{} (Debian package {})", soname, debian_package);
}

std::string RdmaCoreLibrary::too_old(std::string_view symbols) const {
  return fmt::format("{} lacks {}; it must be from rdma-core 44 or later",
                     describe(soname_, debian_package_), symbols);
}

const Libibverbs& libibverbs() {
  static const Libibverbs loaded = [] {
    const RdmaCoreLibrary library("libibverbs.so.1", "libibverbs1");
    Libibverbs table;
    VERBLINE_LIBIBVERBS_FUNCTIONS(VERBLINE_REQUIRE_FUNCTION)
    return table;
  }();
  return loaded;
}

}  // namespace verbline::detail::ib
