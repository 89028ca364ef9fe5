#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <vector>

#include "protocol.hpp"

namespace kv {

/// The side of an inference engine: a cache with a tensor for each layer, and a connection to the
/// store. The engine needs no coroutines. It starts transfers, and tests their handles later.
class Client {
 public:
  /// How many blocks the cache holds.
  static constexpr std::size_t slot_count = 4;

  explicit Client(const vl::Descriptor& store);

  [[nodiscard]] vl::MutableBytes page(std::size_t slot, std::size_t layer) const {
    return layers_[layer].bytes().subspan(slot * page_size, page_size);
  }

  /// Starts to move a block between the store and `slot`. The result is false if the key is absent,
  /// no block was free, or the lease expired. After a `put` that gives true, the store has the
  /// block.
  vl::OperationHandle<bool> start(Verb verb, Key key, std::size_t slot);

  /// The two steps of `start`, for clients that misbehave in between.
  vl::LeaseKey borrow(Verb verb, Key key, std::chrono::milliseconds span);
  bool write_without_notice(const vl::LeaseKey& lease, std::size_t slot);

  void close();

 private:
  vl::Task<vl::LeaseKey> ask(Request request);
  vl::Task<bool> move(Verb verb, vl::LeaseKey lease, std::size_t slot, vl::TransferOptions options);

  vl::Context context_;
  std::vector<vl::Region> layers_;
  /// Every page of the cache, and the offset of each layer in a lease.
  vl::PreparedBatch batch_;
  /// The indices of each slot's pages in the batch. Those of slot 0 also number the layers.
  std::array<std::array<std::uint32_t, layer_count>, slot_count> pages_of_{};
  /// It is declared after what its operations use.
  vl::WorkerThread thread_{context_};
  vl::Shared<vl::Endpoint> store_;
};

}  // namespace kv
