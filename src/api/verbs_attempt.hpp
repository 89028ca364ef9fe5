#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>
#include <verbline/combinators.hpp>

#include "api/handshake.hpp"

namespace verbline::detail {

/// One side's try at a link over verbs. A step that fails ends the try, and leaves the reason.
class VerbsAttempt {
 public:
  [[nodiscard]] bool is_alive() const noexcept { return prospect_ != nullptr; }

  /// Why it has failed. Empty too if it was never made.
  [[nodiscard]] const std::string& obstacle() const noexcept { return obstacle_; }

  void begin(const Party& party) {
    try {
      prospect_ = party.card->prepare();
    } catch (const Error& error) {
      give_up(error.what());
    }
  }

  /// Says in `choice` what it has come to.
  void describe(Choice& choice) const {
    choice.verbs_obstacle = obstacle_;
    if (is_alive()) {
      choice.transport = Transport::verbs;
      choice.queue_pairs = prospect_->offer();
    }
  }

  /// Ends it if the peer's has ended.
  void follow(const Choice& peers) {
    if (peers.transport != Transport::verbs && (is_alive() || !peers.verbs_obstacle.empty()) &&
        obstacle_.empty()) {
      give_up("at the peer, " + peers.verbs_obstacle);
    }
  }

  void connect(const Choice& peers) {
    follow(peers);
    try {
      if (is_alive()) {
        prospect_->connect(peers.queue_pairs);
      }
    } catch (const Error& error) {
      give_up(error.what());
    }
  }

  Task<> prove() {
    if (is_alive()) {
      const Result<void> proved = co_await as_result(prospect_->prove());
      if (!proved && proved.error().code() != Errc::unreachable) {
        proved.value();
      }
      if (!proved) {
        give_up(proved.error().what());
      }
    }
  }

  /// It is alive.
  std::unique_ptr<Link> finish(Fd socket) { return prospect_->finish(std::move(socket)); }

 private:
  void give_up(std::string why) {
    prospect_.reset();
    obstacle_ = std::move(why);
  }

  std::unique_ptr<verbs::Prospect> prospect_;
  std::string obstacle_;
};

}  // namespace verbline::detail
