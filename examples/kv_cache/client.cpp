#include "client.hpp"

#include <utility>

namespace kv {
namespace {

/// The longest time for which a client borrows a block.
constexpr std::chrono::milliseconds patience = std::chrono::seconds(30);

}  // namespace

Client::Client(const vl::Descriptor& store)
    : store_(thread_.run([&](vl::Worker& worker) { return worker.connect(store); })) {
  std::vector<std::uint64_t> offsets;
  for (std::size_t layer = 0; layer < layer_count; ++layer) {
    layers_.push_back(context_.allocate(slot_count * page_size));
    offsets.push_back(layer * page_size);
  }
  std::vector<vl::MutableBytes> pages;
  for (std::size_t slot = 0; slot < slot_count; ++slot) {
    for (std::size_t layer = 0; layer < layer_count; ++layer) {
      pages_of_[slot][layer] = static_cast<std::uint32_t>(pages.size());
      pages.push_back(page(slot, layer));
    }
  }
  batch_ = vl::PreparedBatch(pages, offsets);
}

vl::OperationHandle<bool> Client::start(Verb verb, Key key, std::size_t slot) {
  // NOLINTNEXTLINE(*-avoid-capturing-lambda-coroutines): `submit` keeps the lambda.
  return thread_.submit([this, verb, key, slot]() -> vl::Task<bool> {
    const vl::LeaseKey lease = co_await ask({key, verb, patience.count()});
    if (!lease) {
      co_return false;
    }
    co_return co_await move(verb, lease, slot, {.notify = key});
  });
}

vl::Task<vl::LeaseKey> Client::ask(Request request) {
  const vl::ActiveMessage response = co_await store_->call(request_id, vl::bytes_of(request));
  co_return vl::value_of<vl::LeaseKey>(response.header());
}

vl::Task<bool> Client::move(Verb verb, vl::LeaseKey lease, std::size_t slot,
                            vl::TransferOptions options) {
  const vl::RemoteMemory block = store_->leased_memory(lease);
  const vl::BatchSelection pages = batch_.select(pages_of_[slot], pages_of_[0]);
  vl::Transfer transfer = verb == Verb::put ? store_->write(block, pages, options)
                                            : store_->read(block, pages, options);
  const vl::Result<void> result = co_await vl::as_result(vl::within(patience, std::move(transfer)));
  if (result.code() != vl::Errc::access_denied) {
    result.value();
  }
  co_return result.has_value();
}

vl::LeaseKey Client::borrow(Verb verb, Key key, std::chrono::milliseconds span) {
  return thread_.run([&] { return ask({key, verb, static_cast<std::uint32_t>(span.count())}); });
}

bool Client::write_without_notice(const vl::LeaseKey& lease, std::size_t slot) {
  return thread_.run([&] { return move(Verb::put, lease, slot, {}); });
}

void Client::close() {
  thread_.run([&] { return vl::within(patience, store_->close()); });
}

}  // namespace kv
