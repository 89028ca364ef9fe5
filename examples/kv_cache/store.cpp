#include "store.hpp"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <utility>

namespace kv {

constexpr std::chrono::milliseconds longest_lease = std::chrono::minutes(1);

Store::Store(vl::Worker& worker, std::size_t block_count)
    : worker_(&worker), layers_(layer_count), free_blocks_(block_count) {
  std::ranges::generate(layers_,
                        [&] { return worker.context().allocate(block_count * page_size); });
  std::iota(free_blocks_.begin(), free_blocks_.end(), 0);
  grant_ = worker.grant(layers_, vl::Access::read | vl::Access::write, {.name = "blocks"});
}

vl::Task<> Store::serve() {
  vl::Scope clients(*worker_);
  for (;;) {
    clients.spawn(serve(co_await worker_->accept()));
  }
}

vl::Task<> Store::serve(vl::Endpoint client) try {
  for (;;) {
    vl::ActiveMessage call = co_await client.am_recv(request_id);
    co_await answer(client, std::move(call));
  }
} catch (const vl::Error& error) {
  // A misbehaving client ends only its own connection.
  if (error.code() != vl::Errc::closed && error.code() != vl::Errc::cancelled) {
    std::clog << "Store: " << error.what() << '\n';
  }
}

vl::Task<> Store::answer(const vl::Endpoint& client, vl::ActiveMessage call) {
  const auto request = vl::value_of<Request>(call.header());
  const bool puts = request.verb == Verb::put;
  const Block block = puts ? take_block() : find(request.key);
  if (!block) {
    const vl::LeaseKey none;
    co_return co_await call.respond(vl::bytes_of(none));
  }
  std::vector<vl::ByteRange> pages(layer_count);
  for (std::size_t layer = 0; layer < layer_count; ++layer) {
    pages[layer] = {(layer * layers_[0].size()) + (*block * page_size), page_size};
  }
  const auto span = std::min(std::chrono::milliseconds(request.lease_ms), longest_lease);
  // However this task ends, the lease is revoked before the block can be used again, even if the
  // client is slow, stopped or dead.
  vl::Lease lease = grant_.lease(client, pages, puts ? vl::Access::write : vl::Access::read,
                                 {.deadline = std::chrono::steady_clock::now() + span});
  const vl::LeaseKey key = lease.key();
  co_await vl::within(longest_lease, call.respond(vl::bytes_of(key)));
  const vl::Result<vl::Notice> moved = co_await vl::as_result(lease.next_notice());
  if (puts && moved && moved->length == block_size) {
    erase(request.key);
    by_key_[request.key] = by_last_use_.insert(by_last_use_.end(), {request.key, block});
  }
}

Store::Block Store::take_block() {
  while (free_blocks_.empty() && !by_last_use_.empty()) {
    erase(by_last_use_.front().key);
  }
  if (free_blocks_.empty()) {
    return nullptr;
  }
  const auto index = std::make_shared<const std::size_t>(free_blocks_.back());
  free_blocks_.pop_back();
  return {index.get(), [this, index](const std::size_t*) { free_blocks_.push_back(*index); }};
}

Store::Block Store::find(Key key) {
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) {
    return nullptr;
  }
  by_last_use_.splice(by_last_use_.end(), by_last_use_, found->second);
  return found->second->block;
}

void Store::erase(Key key) {
  if (const auto node = by_key_.extract(key)) {
    by_last_use_.erase(node.mapped());
  }
}

}  // namespace kv
