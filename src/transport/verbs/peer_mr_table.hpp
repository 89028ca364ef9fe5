#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "ib/ibv_context.hpp"
#include "transport/verbs/provider.hpp"

namespace verbline::detail::verbs {

/// One peer's protection domain, and the memory that is open to that peer. Safe to use from any
/// thread.
///
/// A card hands the same 32-bit key out again, and a peer may still hold it from before. So each
/// exposure also gets addresses that no other has had, and an old key with an old address finds
/// nothing. A peer that guesses finds only what it has been given anyway.
class PeerMrTable final : public KeyIssuer {
 public:
  explicit PeerMrTable(std::shared_ptr<const IbvContext> ibv)
      : ibv_(std::move(ibv)), domain_(ibv_->make_domain()) {}

  [[nodiscard]] const Pd& domain() const noexcept { return domain_; }

  /// The low half of its key is the card's. Throws if the memory cannot be registered.
  RemoteKey open(Bytes memory, Access rights);

  void close_key(std::uint64_t key) noexcept override;
  void close_all() noexcept;
  [[nodiscard]] bool is_defunct() const noexcept override { return closed_; }

 private:
  std::shared_ptr<const IbvContext> ibv_;
  Pd domain_;
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, Mr> open_;
  std::uint64_t free_address_ = 0;
  std::uint32_t serial_ = 0;
  std::atomic<bool> closed_ = false;
};

}  // namespace verbline::detail::verbs
