#pragma once

#include <cstddef>
#include <string_view>

#include "client.hpp"

namespace kv {

inline constexpr std::size_t page_count = 16;

/// What a client process does, and throws if the store gets anything wrong:
///
///     busy      Stores and reads pages, under more keys than there is room for.
///     killed    Is killed while it writes rubbish into a page.
///     slow      Writes after its loan has run out.
///     stopped   Is stopped while it writes rubbish, and tries to go on when it is continued.
///     fill      Stores as many pages as there are.
///     check     Finds all of those intact.
vl::Task<> play(std::string_view role, Client& client);

}  // namespace kv
