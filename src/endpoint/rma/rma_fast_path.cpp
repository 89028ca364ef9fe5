#include "endpoint/connection.hpp"
#include "endpoint/rma/access_pieces.hpp"
#include "endpoint/rma/rma_initiator.hpp"
#include "memory/atomic.hpp"
#include "transport/mapped_key_sequences.hpp"

// Starts RMA requests. A small request on mapped memory is carried out here, at once. Any other
// request goes to the connection's `RmaInitiator`.

namespace verbline::detail {
namespace {

/// The mapping that holds the request's one piece, or null if the fast path cannot be used.
[[gnu::always_inline]] inline const PeerMapping* mapping_for(const Connection& connection,
                                                             const AccessRequest& access,
                                                             Access right) noexcept {
  const Import* import = access.import.get();
  const Piece piece = access.one;
  if (import == nullptr || &import->connection() != &connection || !import->has_fast_path() ||
      !connection.is_open() ||
      import->bounds().check(right, piece.offset, piece.offset + piece.data.size()) !=
          AccessStatus::allowed) [[unlikely]] {
    return nullptr;
  }
  return &import->mapping();
}

inline void count_mapped(Connection& connection, Import& import, bool writes,
                         std::size_t size) noexcept {
  (writes ? import.usage.bytes_written : import.usage.bytes_read) += size;
  EndpointCounters& counts = connection.stats().counts();
  counts.mapped_bytes += size;
  ++(writes ? counts.writes : counts.reads);
}

template <bool writes>
[[gnu::always_inline]] inline bool copy_word(Connection& connection,
                                             AccessRequest& access) noexcept {
  const PeerMapping* mapping =
      mapping_for(connection, access, writes ? Access::write : Access::read);
  if (mapping == nullptr) {
    return false;
  }
  const auto [to, from] = mapped_ends(writes, access.one, mapping->data);
  if (!mapping->key.copy_word<std::uint64_t>(to, from)) [[unlikely]] {
    return false;
  }
  count_mapped(connection, *access.import, writes, sizeof(std::uint64_t));
  return true;
}

inline bool copy_small(Connection& connection, AccessRequest& access) noexcept {
  const std::size_t size = access.one.data.size();
  const bool writes = access.kind == Request::Kind::write;
  const PeerMapping* mapping =
      mapping_for(connection, access, writes ? Access::write : Access::read);
  if (mapping == nullptr || access.options.notify ||
      size - 1 >= RmaInitiator::bytes_per_operation || !connection.loop().spend_copy_budget(size)) {
    return false;
  }
  const auto [to, from] = mapped_ends(writes, access.one, mapping->data);
  if (!mapping->key.copy(to, from, size)) {
    return false;
  }
  count_mapped(connection, *access.import, writes, size);
  return true;
}

inline bool apply_mapped(Connection& connection, AtomicRequest& atomic) noexcept {
  const PeerMapping* mapping = mapping_for(connection, atomic, Access::atomic);
  if (mapping == nullptr || !is_word_aligned(address_of(mapping->data) | atomic.one.offset) ||
      !mapping->key.apply(mapping->data + atomic.one.offset, atomic.operand, atomic.expected,
                          atomic.old)) [[unlikely]] {
    return false;
  }
  ++connection.stats().counts().atomics;
  ++atomic.import->usage.atomics;
  return true;
}

/// Calls `fast_path` with the request's connection, if the worker lock's fast path is available.
template <class FastPath>
[[gnu::always_inline]] inline bool try_at_once(AccessRequest& access, const FastPath& fast_path) {
  Connection* connection = access.connection.get();
  if (connection == nullptr || connection->worker_lock() == nullptr ||
      !connection->worker_lock()->try_fast_path([&] { return fast_path(*connection); }))
      [[unlikely]] {
    return false;
  }
  access.finish_at_once();
  return true;
}

[[gnu::noinline]] void start_slow_path(AccessRequest& access, const char* operation) {
  if (!access.connection) {
    access.fail(empty_handle(operation, "endpoint"));
  } else {
    const WorkerGuard locked(access.connection->worker_lock());
    access.connection->rma_initiator().start(access);
  }
}

// This is separate from `start`, so that an 8-byte access makes no call.
[[gnu::noinline]] void start_any_size(AccessRequest& access) {
  if (!try_at_once(access, [&](Connection& on) { return copy_small(on, access); })) {
    start_slow_path(access, access.kind == Request::Kind::write ? "write" : "read");
  }
}

}  // namespace

void AccessRequest::start() {
  const bool is_word = one.data.size() == sizeof(std::uint64_t) && !options.notify;
  if (!is_word || !try_at_once(*this, [this](Connection& on) {
        return kind == Kind::write ? copy_word<true>(on, *this) : copy_word<false>(on, *this);
      })) {
    start_any_size(*this);
  }
}

void AtomicRequest::start() {
  one.data = bytes_of(old);
  if (!try_at_once(*this, [this](Connection& on) { return apply_mapped(on, *this); })) {
    start_slow_path(*this, expected ? "compare_swap" : "fetch_add");
  }
}

}  // namespace verbline::detail
