#include "util/cpu.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace verbline::detail {

bool has_fast_string_copy() noexcept {
#if defined(__x86_64__)
  static const bool is_fast = [] {
    constexpr unsigned zen_5 = 26;
    unsigned signature = 0;
    unsigned unused = 0;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    const unsigned family = ((signature >> 8U) & 0xfU) + ((signature >> 20U) & 0xffU);
    return __builtin_cpu_is("amd") ? family >= zen_5
                                   : __builtin_cpu_is("intel") && __builtin_cpu_supports("avx2");
  }();
  return is_fast;
#else
  return false;
#endif
}

}  // namespace verbline::detail
