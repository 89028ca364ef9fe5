#include "client.hpp"

#include <cstdint>

namespace kv {
namespace {

/// The longest time for which a client borrows a page, and waits for each reply from the store.
constexpr std::chrono::seconds patience(30);

}  // namespace

vl::Task<bool> Client::put(Key key, vl::Bytes page) {
  const std::optional<vl::RemoteMemory> memory = co_await borrow(Verb::put, key, patience);
  if (!memory) {
    co_return false;
  }
  // Even a successful write may have been too late, so only the store's `Verdict` counts.
  co_await is_allowed(store_.write(*memory, 0, page, {.notify = key}));
  co_return co_await verdict();
}

vl::Task<bool> Client::get(Key key, vl::MutableBytes page) {
  const std::optional<vl::RemoteMemory> memory = co_await borrow(Verb::get, key, patience);
  if (!memory) {
    co_return false;
  }
  co_return co_await is_allowed(store_.read(*memory, 0, page, {.notify = key}));
}

vl::Task<std::optional<vl::RemoteMemory>> Client::borrow(Verb verb, Key key,
                                                         std::chrono::milliseconds span) {
  const Request request{
      .key = key, .verb = verb, .loan_ms = static_cast<std::uint32_t>(span.count())};
  co_await vl::within(patience, store_.am_send(request_id, vl::bytes_of(request)));
  const vl::ActiveMessage loan = co_await vl::within(patience, store_.am_recv(loan_id));
  if (loan.header().empty()) {
    co_return std::nullopt;
  }
  co_return store_.import(vl::Descriptor::parse(vl::text_of(loan.header())));
}

vl::Task<bool> Client::verdict() {
  const vl::ActiveMessage message = co_await vl::within(patience, store_.am_recv(verdict_id));
  co_return vl::value_of<Verdict>(message.header()) == Verdict::kept;
}

vl::Task<bool> is_allowed(vl::Transfer transfer) {
  const vl::Result<void> result = co_await vl::as_result(vl::within(patience, std::move(transfer)));
  if (result.code() != vl::Errc::access_denied) {
    result.value();
  }
  co_return result.has_value();
}

}  // namespace kv
