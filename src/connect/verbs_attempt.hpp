#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>
#include <verbline/combinators.hpp>

#include "connect/handshake.hpp"

namespace verbline::detail {

/// One side's try at a link over verbs. A step that fails ends the try, and leaves the reason.
class VerbsAttempt {
 public:
  [[nodiscard]] bool is_alive() const noexcept { return pending_ != nullptr; }

  /// Why it has failed. Empty too if it was never made.
  [[nodiscard]] const std::string& unavailable_reason() const noexcept {
    return unavailable_reason_;
  }

  void begin(const LocalInfo& local_info) {
    try {
      pending_ = local_info.card->prepare();
    } catch (const Error& error) {
      give_up(error.what());
    }
  }

  /// Says in `choice` what it has come to.
  void describe(TransportRequest& choice) const {
    choice.verbs_failure = unavailable_reason_;
    if (is_alive()) {
      choice.transport = Transport::verbs;
      choice.queue_pairs = pending_->offer();
    }
  }

  /// Ends it if the peer's has ended.
  void follow(const TransportRequest& peers) {
    if (peers.transport != Transport::verbs && (is_alive() || !peers.verbs_failure.empty()) &&
        unavailable_reason_.empty()) {
      give_up("at the peer, " + peers.verbs_failure);
    }
  }

  void connect(const TransportRequest& peers) {
    follow(peers);
    try {
      if (is_alive()) {
        pending_->connect(peers.queue_pairs);
      }
    } catch (const Error& error) {
      give_up(error.what());
    }
  }

  Task<> probe_path() {
    if (is_alive()) {
      const Result<void> proved = co_await as_result(pending_->probe_path());
      if (!proved && proved.error().code() != Errc::unreachable) {
        proved.value();
      }
      if (!proved) {
        give_up(proved.error().what());
      }
    }
  }

  /// It is alive.
  std::unique_ptr<Link> finish(Fd socket) { return pending_->finish(std::move(socket)); }

 private:
  void give_up(std::string why) {
    pending_.reset();
    unavailable_reason_ = std::move(why);
  }

  std::unique_ptr<verbs::PendingLink> pending_;
  std::string unavailable_reason_;
};

}  // namespace verbline::detail
