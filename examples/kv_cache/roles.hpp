#pragma once

#include <cstddef>
#include <string_view>

#include "client.hpp"

namespace kv {

inline constexpr std::size_t block_count = 16;

/// What a client process does, and throws if the store gets anything wrong:
///
///     busy      Stores and reads blocks, several at once, under more keys than there is room for.
///     killed    Is killed while it writes rubbish into a block.
///     late      Writes after its lease has run out.
///     stopped   Is stopped while it writes rubbish, and tries to go on when it is continued.
///     fill      Stores as many blocks as there are.
///     check     Finds all of those intact.
void play(std::string_view role, Client& client);

}  // namespace kv
