#include "bench/side.hpp"

#include "exchange.hpp"
#include "pattern.hpp"

namespace cli {
namespace {

/// Each direction has its own pattern, so that a side's own data cannot be mistaken for its peer's.
std::uint64_t seed_of(std::uint64_t round, bool from_leader) {
  return (2 * round) + (from_leader ? 1 : 0);
}

}  // namespace

void Side::load(std::uint64_t round) { fill_pattern(source_, seed_of(round, is_leader_)); }

bool Side::verify(std::uint64_t round) const {
  return holds_pattern(target_, seed_of(round, !is_leader_));
}

vl::MutableBytes Side::memory(std::size_t size) {
  if (plan_.memory == MemoryKind::user) {
    return buffers_.emplace_back(size).bytes();
  }
  return regions_.emplace_back(worker_.context().allocate(size)).bytes();
}

vl::Task<vl::MutableBytes> Side::granted_memory(std::size_t size, vl::Access access) {
  const vl::MutableBytes bytes = memory(size);
  if (plan_.memory == MemoryKind::user) {
    regions_.push_back(worker_.context().register_memory(bytes));
  }
  grant_ = worker_.grant(regions_.back(), access);
  co_await send_text(peer_, grant_tag, grant_.descriptor().token());
  co_return bytes;
}

vl::Task<> Side::then_confirm(vl::Task<> work) {
  co_await work;
  if (is_leader_) {
    co_await worker_.tag_recv(arrived_tag, vl::MutableBytes());
  } else {
    co_await peer_.tag_send(arrived_tag, vl::Bytes());
  }
}

vl::Task<> Side::import_grant() {
  const std::string token = co_await receive_text(peer_, grant_tag);
  remote_ = peer_.import(vl::Descriptor::parse(token));
}

}  // namespace cli
