// `echo` and `ping`.

#include <algorithm>
#include <vector>
#include <verbline/verbline.hpp>

#include "buffer.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "exchange.hpp"
#include "pattern.hpp"

namespace cli {
namespace {

bool speaks_ucx(const vl::Endpoint& peer) { return peer.transport() == vl::Transport::ucx; }

/// UCX does not say who sent a tagged message, so any message is assumed to be from `peer`. Only
/// one UCX peer is served at a time.
vl::TagReceive receive_from(vl::Worker& worker, vl::Endpoint& peer, vl::Tag tag, vl::TagMask mask,
                            vl::MutableBytes buffer) {
  return speaks_ucx(peer) ? worker.tag_recv(tag, mask, buffer) : peer.tag_recv(tag, mask, buffer);
}

/// Serves one client. It keeps receiving while its replies wait to be received, so that a client
/// may send several long messages before it receives any reply.
class Echoer {
 public:
  Echoer(vl::Worker& worker, vl::Endpoint& client)
      : worker_(worker), client_(client), replies_(worker) {}

  /// Fails when the connection ends.
  vl::Task<> run() {
    for (;;) {
      if (held_ > max_held) {
        co_await replies_.join();
      }
      const auto message = co_await vl::as_result(
          receive_from(worker_, client_, 0, vl::TagMask::any, receive_buffer_.bytes()));
      if (message.code() == vl::Errc::truncated) {
        report(fmt::format("dropped a message of {} bytes from {}: the limit is {}",
                           message.error().length(), client_.name(), format_size(max_echo_size)));
      } else if (message.code() != vl::Errc::aborted) {
        answer(*message);
      }
    }
  }

 private:
  static constexpr std::size_t max_held = 4 * max_echo_size;
  static constexpr std::size_t max_copied = mebibyte;
  /// The approximate memory that a pending reply uses in addition to its data.
  static constexpr std::size_t overhead = 512;

  /// A spawned task runs at once, so the replies start, and are matched, in order.
  void answer(const vl::TagInfo& message) {
    if (message.length <= max_copied) {
      const vl::Bytes data = receive_buffer_.bytes().first(message.length);
      replies_.spawn(reply(message, std::vector<std::byte>(data.begin(), data.end())));
    } else {
      replies_.spawn(reply(message, std::exchange(receive_buffer_, Buffer(max_echo_size))));
    }
  }

  template <class Storage>
  vl::Task<> reply(vl::TagInfo message, Storage storage) {
    held_ += message.length + overhead;
    co_await client_.tag_send(message.tag, vl::Bytes(storage.data(), message.length));
    held_ -= message.length + overhead;
  }

  vl::Worker& worker_;
  vl::Endpoint& client_;
  Buffer receive_buffer_{max_echo_size};
  std::size_t held_ = 0;
  vl::Scope replies_;
};

/// Catches every error, so that a failure of one client does not affect the others.
vl::Task<> serve_client(vl::Worker& worker, vl::Endpoint client) {
  try {
    Echoer echoer(worker, client);
    const auto ended = co_await vl::as_result(echoer.run());
    if (ended.code() != vl::Errc::closed) {
      ended.value();
    }
    // The client has begun to close, and destroying the endpoint now would abort that close.
    co_await client.until_closed();
  } catch (const std::exception& error) {
    report(fmt::format("lost a client: {}", error.what()));
  }
}

/// The close of a UCX client cannot be distinguished from its death, so neither is reported.
vl::Task<> serve_ucx_client(vl::Worker& worker, vl::Endpoint client) {
  Echoer echoer(worker, client);
  co_await vl::when_any(vl::as_result(echoer.run()), vl::as_result(client.until_closed()));
  // Drop this client's unread messages, so that the next client does not get them. The next client
  // cannot send before it is accepted.
  while (const std::optional<vl::TagInfo> left = worker.try_tag_probe(0, vl::TagMask::any)) {
    static_cast<void>(co_await vl::as_result(worker.tag_recv(left->tag, vl::MutableBytes())));
  }
}

vl::Task<> serve_clients(vl::Worker& worker, vl::Listener& listener) {
  vl::Scope clients(worker);
  for (;;) {
    vl::Endpoint client = co_await listener.accept();
    if (speaks_ucx(client)) {
      co_await serve_ucx_client(worker, std::move(client));
    } else {
      clients.spawn(serve_client(worker, std::move(client)));
    }
  }
}

vl::Task<> send_pings(vl::Worker& worker, vl::Endpoint& server, const PingOptions& options) {
  const Buffer sent(options.size);
  const Buffer received(options.size);
  Seconds min_time = Seconds::max();
  Seconds max_time{};
  Seconds total{};
  for (vl::Tag tag = 0; tag < options.count; ++tag) {
    fill_pattern(sent.bytes(), tag);
    const Clock::time_point start = Clock::now();
    const auto both = co_await vl::within(
        options.connecting.timeout,
        vl::when_all(receive_from(worker, server, tag, vl::TagMask::exact, received.bytes()),
                     server.tag_send(tag, sent.bytes())));
    const Seconds elapsed = Clock::now() - start;
    if (std::get<0>(both).length != options.size || !holds_pattern(received.bytes(), tag)) {
      fail("reply {} from {} differs from what was sent", tag + 1, options.address);
    }
    min_time = std::min(min_time, elapsed);
    max_time = std::max(max_time, elapsed);
    total += elapsed;
  }
  co_await close_quietly(server, options.connecting.timeout);
  print(fmt::format("{} of {} from {} over {}: round trip min {:.1f}, mean {:.1f}, max {:.1f} us",
                    options.count == 1 ? "1 reply" : fmt::format("{} replies", options.count),
                    format_size(options.size), options.address, describe_transport(server),
                    min_time.count() * 1e6,
                    total.count() * 1e6 / static_cast<double>(options.count),
                    max_time.count() * 1e6));
}

}  // namespace

void echo(const std::string& address, vl::Transports transports) {
  vl::Worker worker(vl::Context({.transports = transports}));
  vl::Listener listener = worker.listen(address);
  print("listening on " + to_string(listener.address()));
  worker.run(serve_clients(worker, listener));
}

void ping(const PingOptions& options) {
  if (options.size > max_echo_size) {
    fail_usage("--size: echo returns messages of up to {}", format_size(max_echo_size));
  }
  vl::Worker worker(vl::Context({.transports = options.connecting.transports}));
  vl::Endpoint server =
      worker.run(vl::within(options.connecting.timeout, worker.connect(options.address)));
  worker.run(send_pings(worker, server, options));
}

}  // namespace cli
