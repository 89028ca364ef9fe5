#include "grant_server.hpp"

#include <algorithm>
#include <charconv>
#include <string>
#include <utility>

#include "console.hpp"
#include "exchange.hpp"
#include "file_protocol.hpp"

namespace cli {
namespace {

/// The time limit for each exchange with a client after the grant has ended.
constexpr Seconds client_timeout{2};

vl::Task<> send_quietly(vl::Endpoint& client, std::string_view status) {
  [[maybe_unused]] const auto sent = co_await vl::as_result(vl::within(
      client_timeout, client.tag_send(file_protocol::outcome_tag, vl::bytes_of(status))));
}

}  // namespace

// The grant is strict and the worker has no progress thread, so the file is accessed only while
// this thread makes progress. An RDMA device would pin the whole file, and a peer's kernel copy
// would map pages into this process at any time.
GrantServer::GrantServer(const vl::Context& context, const ExposeOptions& options,
                         const ExposedFile& file)
    : file_(&file),
      role_(options.input ? "reader" : "writer"),
      wanted_(options.readers),
      timeout_(options.timeout),
      region_(options.input ? context.register_read_only(file.mapped().bytes())
                            : context.register_memory(file.mapped().bytes())),
      worker_(context, {.agent = false, .port = options.port}),
      grant_(worker_.grant(region_, options.input ? vl::Access::read : vl::Access::write,
                           {.strict = true, .allow_messages = true})),
      turns_(wanted_) {}

void GrantServer::serve(const OnTransfer& on_transfer) {
  on_transfer_ = on_transfer;
  try {
    run_until_ended();
  } catch (...) {
    failure_ = std::current_exception();
  }
  worker_.run(grant_.revoke());
  if (failure_) {
    std::rethrow_exception(failure_);
  }
  if (finished_ == 0) {
    fail("timed out: no {} finished within {:g} s", role_, timeout_.count());
  }
  if (finished_ < wanted_ && wanted_ != unlimited_readers) {
    fail("timed out: only {} of {} readers finished within {:g} s", finished_, wanted_,
         timeout_.count());
  }
}

void GrantServer::run_until_ended() {
  vl::Scope scope(worker_);
  scope.spawn(end_on_failure(receive_notices()));
  scope.spawn(end_on_failure(accept_clients(scope)));
  scope.spawn(end_at_timeout());
  while (!has_ended()) {
    const bool is_idle = worker_.progress() == 0;
    // One turn of the loop moves a bounded number of bytes for each client.
    file_->mapped().release_pages();
    if (!clients_.empty() && !has_ended()) {
      file_->check(0);
    }
    if (is_idle) {
      worker_.wait();
    }
  }
}

bool GrantServer::has_ended() const noexcept {
  return finished_ == wanted_ || timed_out_ || failure_;
}

vl::Task<> GrantServer::end_on_failure(vl::Task<> task) {
  try {
    co_await task;
  } catch (...) {
    if (!has_ended()) {
      failure_ = std::current_exception();
    }
  }
}

vl::Task<> GrantServer::end_at_timeout() {
  co_await vl::sleep_for(timeout_);
  timed_out_ = true;
}

vl::Task<> GrantServer::accept_clients(vl::Scope& scope) {
  for (;;) {
    vl::Endpoint endpoint = co_await worker_.accept();
    const vl::PeerId id = endpoint.id();
    clients_[id].endpoint = std::move(endpoint);
    scope.spawn(end_on_failure(serve_client(id)));
  }
}

vl::Task<> GrantServer::receive_notices() {
  for (;;) {
    const vl::Notice notice = co_await grant_.next_notice();
    take_notice(notice);
  }
}

vl::Task<> GrantServer::serve_client(vl::PeerId id) {
  Client& client = clients_.at(id);
  co_await vl::when_all(answer_checks(client), give_turn(client));
  // The client's last notice may have arrived in the same turn as the end of its connection.
  while (const std::optional<vl::Notice> notice = grant_.try_next_notice()) {
    take_notice(*notice);
  }
  if (!client.is_finished && !has_ended()) {
    report(fmt::format("a {} left before it had finished, {}; still waiting", role_,
                       client.endpoint.name()));
  }
  clients_.erase(id);
}

/// Gives the client its turn once it has asked and a turn is free.
vl::Task<> GrantServer::give_turn(Client& client) {
  vl::Endpoint& peer = client.endpoint;
  const auto asked =
      co_await vl::as_result(peer.tag_recv(file_protocol::turn_tag, vl::MutableBytes()));
  if (!asked) {
    co_return;
  }
  auto turn = co_await vl::as_result(vl::while_connected(peer, turns_.acquire()));
  if (turn) {
    client.turn = *std::move(turn);
    [[maybe_unused]] const auto sent = co_await vl::as_result(
        peer.tag_send(file_protocol::turn_tag, vl::bytes_of(file_protocol::answers_checks)));
  }
}

/// Ends when the client has disconnected. It throws if the file fails a check.
vl::Task<> GrantServer::answer_checks(Client& client) {
  vl::Endpoint& peer = client.endpoint;
  for (;;) {
    const auto text = co_await vl::as_result(receive_text(peer, file_protocol::check_tag));
    std::uint64_t length = 0;
    if (!text ||
        std::from_chars(text->data(), text->data() + text->size(), length).ec != std::errc()) {
      break;
    }
    file_->check(std::min<std::uint64_t>(length, region_.size()));
    co_await send_quietly(peer, file_protocol::intact);
  }
  if (peer.is_open()) {
    peer.abort();  // The check was malformed.
  }
  [[maybe_unused]] const auto closed = co_await vl::as_result(peer.until_closed());
}

/// A notice can arrive before its sender has been accepted.
GrantServer::Client& GrantServer::client_of(vl::PeerId id) {
  const auto [entry, is_new] = clients_.try_emplace(id);
  if (is_new) {
    entry->second.endpoint = worker_.endpoint(id);
  }
  return entry->second;
}

void GrantServer::take_notice(const vl::Notice& notice) {
  Client& client = client_of(notice.sender);
  if (client.is_finished || has_ended()) {
    return;
  }
  // A client that does not ask for a turn moves its file in a single transfer.
  const std::uint64_t length = client.turn.count() != 0 ? notice.value : notice.length;
  if (length > region_.size()) {
    report(fmt::format("a {} claims {} bytes, more than the grant; still waiting", role_, length));
    client.endpoint.abort();
    return;
  }
  file_->check(0);
  on_transfer_(length);
  client.is_finished = true;
  ++finished_;
  if (wanted_ != unlimited_readers) {
    used_turns_.push_back(std::move(client.turn));
  }
}

void GrantServer::send_status(std::string_view status) {
  for (auto& [id, client] : clients_) {
    if (client.is_finished) {
      worker_.run(send_quietly(client.endpoint, status));
    }
  }
}

void GrantServer::send_failure(std::string_view reason) {
  std::vector<vl::Task<>> sends;
  std::vector<vl::Task<>> closes;
  for (auto& [id, client] : clients_) {
    sends.push_back(send_quietly(client.endpoint, reason));
    closes.push_back(close_quietly(client.endpoint, client_timeout));
  }
  worker_.run(vl::when_all(std::move(sends)));
  worker_.run(vl::when_all(std::move(closes)));
}

void GrantServer::close_clients() {
  std::vector<vl::Task<>> closes;
  for (auto& [id, client] : clients_) {
    if (client.is_finished) {
      closes.push_back(close_quietly(client.endpoint, client_timeout));
    }
  }
  worker_.run(vl::when_all(std::move(closes)));
}

}  // namespace cli
