#include "qp/soft/keys/key_fault.hpp"

#include <fmt/ranges.h>

#include <vector>

#include "offload/transform_attrs.hpp"

namespace verbline::detail {
namespace {

std::string names_of(MemoryAccess rights) {
  std::vector<std::string_view> names;
  unsigned bit = 1;
  for (const std::string_view name :
       {"local_write", "remote_write", "remote_read", "remote_atomic", "bind_window"}) {
    if (allows(rights, static_cast<MemoryAccess>(bit))) {
      names.push_back(name);
    }
    bit <<= 1U;
  }
  return fmt::format("{}", fmt::join(names, " and "));
}

}  // namespace

std::string explain(Refusal refusal, MemoryAccess wanted) {
  switch (refusal) {
    case Refusal::unknown_key:
      return "no region, window or mkey has that key";
    case Refusal::other_domain:
      return "the key belongs to another protection domain";
    case Refusal::window_not_bound:
      return "the key is a window that is not bound for this queue pair";
    case Refusal::no_right:
      return "the key does not allow " + names_of(wanted);
    case Refusal::out_of_range:
      return "the range is outside the key's memory";
    case Refusal::mkey:
      return "the mkey does not allow the transfer";
    case Refusal::memory_fault:
      return std::string(explain(MkeyStatus::memory_fault));
    case Refusal::queue_pair_forbids:
      return "the queue pair does not allow " + names_of(wanted);
    case Refusal::receive_too_small:
      return "the receive is too small for the message";
    case Refusal::misaligned:
      return "the word of the atomic is not aligned to 8 bytes";
    case Refusal::wrong_dc_key:
      return "the DC key is wrong";
    case Refusal::unknown:
      break;
  }
  return {};
}

std::string describe_refusal(Refusal refusal, Layout::Run range, bool is_rkey, MemoryAccess wanted,
                             std::string_view detail) {
  return fmt::format("the {} {:#x} was refused for {} bytes at {:#x}: {}{}{}",
                     is_rkey ? "rkey" : "lkey", range.key, range.length, range.address,
                     explain(refusal, wanted), detail.empty() ? "" : "; ", detail);
}

}  // namespace verbline::detail
