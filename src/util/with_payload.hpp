#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>

#include "util/recycler.hpp"

// An object with a payload directly behind it, both in one recycled block.

namespace verbline::detail {

template <class Header>
Header& new_with_payload(std::size_t payload_size) {
  return *new (take_block(sizeof(Header) + payload_size)) Header;
}

template <class Header>
void delete_with_payload(Header& header, std::size_t payload_size) noexcept {
  header.~Header();
  give_block(&header, sizeof(Header) + payload_size);
}

template <class Header>
auto* payload_behind(Header& header) noexcept {
  using Byte = std::conditional_t<std::is_const_v<Header>, const std::byte, std::byte>;
  return reinterpret_cast<Byte*>(&header) + sizeof(Header);
}

/// For a header whose member `size` is the size of its payload.
struct PayloadDeleter {
  template <class Header>
  void operator()(Header* header) const noexcept {
    delete_with_payload(*header, header->size);
  }
};

template <class Header>
using PayloadOwner = std::unique_ptr<Header, PayloadDeleter>;

}  // namespace verbline::detail
