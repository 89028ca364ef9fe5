#pragma once

#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>

#include "connect/connector.hpp"
#include "connect/listen_sockets.hpp"
#include "descriptor/descriptor_data.hpp"
#include "endpoint/frames.hpp"
#include "runtime/loop_scope.hpp"
#include "support/fixture.hpp"

namespace verbline::test {

/// The id by which frames name `lease`.
inline std::uint64_t id_of(const Lease& lease) {
  const LeaseKey key = lease.key();
  return value_of<detail::LeaseKeyData>(bytes_of(key)).lease_id;
}

/// Makes a true handshake, and then sends whatever frames a test gives it. Its waits drive this
/// thread's nodes.
class MockPeer final : detail::FrameSink {
 public:
  /// Its own, as a queue pair.
  static constexpr std::uint32_t number = 2;
  static constexpr std::uint32_t psn = 3;
  static std::uint64_t worker_id() { return static_cast<std::uint64_t>(::getpid()); }

  /// Calls a worker, a grant's owner or a queue pair.
  MockPeer(const ContextOptions& options, const Descriptor& target) {
    std::optional<Result<detail::HandshakeResult>> result;
    detail::LoopScope scope(*loop_);
    scope.spawn(record(detail::connect_to(local_info(options), target), result));
    until([&] { return result.has_value(); });
    adopt(std::move(*result).value());
    if (target.kind() != Descriptor::Kind::queue_pair) {
      const detail::FrameHeader first = take(detail::FrameType::credit);
      credit_ = first.flags == flags_of(detail::CreditKind::messages) ? first.word : 0;
    }
  }

  /// Has `caller` connect to it, as to a queue pair.
  MockPeer(const ContextOptions& options, QueuePair& caller) {
    const detail::ListenSockets ports(local_info(options));
    detail::Acceptor acceptor(*loop_, local_info(options),
                              {.policy_for =
                                   [](const detail::ServerHandshake& /*client*/) {
                                     return detail::AuthPolicy{.key = detail::psk_of({})};
                                   },
                               .on_authenticated =
                                   [&](std::unique_ptr<detail::ServerHandshake> each) {
                                     return on_authenticated(std::move(each), local_info(options));
                                   }});
    ports.serve_with(acceptor);
    caller.connect(detail::make_descriptor({.kind = Descriptor::Kind::queue_pair,
                                            .worker = ports.address(),
                                            .queue_pair = number,
                                            .psn = psn}));
    until([&] { return link_ != nullptr && caller.transport(); });
  }

  /// What the worker gave at the start, for whole messages.
  [[nodiscard]] std::uint64_t credit() const { return credit_; }

  [[nodiscard]] detail::Digest proof_for(const Descriptor& grant) const {
    return detail::import_proof(detail::data_of(grant).secret, session_);
  }

  /// The worker sees nothing before the next wait, so frames that fit the link arrive together.
  void send(detail::FrameType type, std::uint64_t word = 0, Bytes payload = {},
            std::uint8_t flags = 0) {
    send(detail::frame(type, word, 0, flags), payload);
  }
  void send(detail::FrameHeader header, Bytes payload = {}) {
    header.size = static_cast<std::uint32_t>(payload.size());
    until([&] { return ended_ || link_->put(header, payload); });
  }

  /// Gives the worker this much credit of each kind.
  void give_credit(std::uint64_t amount) {
    for (std::uint8_t kind = 0; kind < detail::credit_kinds; ++kind) {
      send(detail::FrameType::credit, amount, {}, kind);
    }
  }

  /// On TCP, sends less of a payload than its header says.
  void send_start(detail::FrameHeader header, Bytes start) {
    link_->gather(header, {&start, 1});
    flush();
  }

  void flush() { link_->flush(); }

  /// Lets the nodes see what has been sent, and reads some of what they answer.
  void exchange() {
    if (link_) {
      link_->flush();
    }
    settle();
    // After `arm`, a turn is sure to look at the sockets.
    loop_->arm();
    loop_->run_once();
    if (link_ && !ended_) {
      ended_ = OUTCOME(link_->poll()).error.has_value();
    }
  }

  /// Waits for the oldest frame of a type, and gives its header.
  template <class Type>
  detail::FrameHeader take(Type type) {
    const auto find = [&] {
      return std::ranges::find(inbox_, static_cast<std::uint8_t>(type), &detail::FrameHeader::type);
    };
    until([&] { return ended_ || find() != inbox_.end(); });
    const auto found = find();
    if (found == inbox_.end()) {
      throw std::runtime_error("the worker hung up before the frame that was awaited");
    }
    const detail::FrameHeader header = *found;
    inbox_.erase(found);
    return header;
  }

  /// How many bytes of memory the worker has sent.
  [[nodiscard]] std::size_t bytes_got() const { return bytes_got_; }

  void await_hang_up() {
    until([this] { return ended_; });
  }

 private:
  static detail::LocalInfo local_info(const ContextOptions& options) {
    return {.settings = std::make_shared<const detail::Settings>(options),
            .worker_id = worker_id(),
            .namespaces = detail::NamespaceIds::here(),
            .keep_alive = patience(),
            .handshake_timeout = patience()};
  }

  void adopt(detail::HandshakeResult established) {
    session_ = established.session.digest;
    link_ = std::move(established.link.link);
    link_->attach(*loop_, *this);
  }

  Task<> on_authenticated(std::unique_ptr<detail::ServerHandshake> server,
                          detail::LocalInfo local) {
    Task<detail::HandshakeResult> handshake = server->accept(std::move(local));
    detail::HandshakeResult established = co_await std::move(handshake);
    adopt(std::move(established));
  }

  static Task<> record(Task<detail::HandshakeResult> call,
                       std::optional<Result<detail::HandshakeResult>>& slot) {
    slot.emplace(co_await as_result(std::move(call)));
  }

  void until(const std::function<bool()>& done) {
    const auto deadline = std::chrono::steady_clock::now() + patience();
    while (!done()) {
      if (std::chrono::steady_clock::now() > deadline) {
        throw std::runtime_error("the mock peer's wait timed out");
      }
      exchange();
    }
  }

  bool on_frame(const detail::FrameHeader& header, Bytes /*payload*/) override {
    inbox_.push_back(header);
    if (header.type == static_cast<std::uint8_t>(detail::FrameType::read_response)) {
      bytes_got_ += header.size;
    }
    return true;
  }
  void on_payload(Bytes /*more*/) override {}
  MutableBytes payload_space() override { return {}; }
  void on_placed(std::size_t /*count*/) override {}
  bool on_activity() noexcept override { return false; }

  detail::Ref<detail::Loop> loop_ = detail::make_ref<detail::Loop>(detail::Logger());
  std::unique_ptr<detail::Link> link_;
  detail::Digest session_{};
  std::deque<detail::FrameHeader> inbox_;
  std::uint64_t credit_ = 0;
  std::size_t bytes_got_ = 0;
  bool ended_ = false;
};

}  // namespace verbline::test
