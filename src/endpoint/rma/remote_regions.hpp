#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>
#include <verbline/detail/requests.hpp>

#include "endpoint/frames.hpp"
#include "endpoint/grant/slice_map.hpp"
#include "memory/bounds.hpp"
#include "transport/bulk_path.hpp"
#include "transport/tx_queue.hpp"

namespace verbline::detail {

/// What an initiator learns from the owner about the regions of a grant, and the bulk path that
/// reaches them all. The hook is linked while requests for regions are due. It needs the worker
/// lock.
class RemoteRegions : public Hook<>, NonMovable {
 public:
  enum class State : std::uint8_t { pending, open, refused };

  /// For a lease block, `proof` is empty and `import` is null.
  RemoteRegions(Connection& connection, std::uint64_t grant_id, std::optional<Digest> proof,
                Import* import);
  ~RemoteRegions();

  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] Import* import() const noexcept { return import_; }

  /// How many regions the owner has said that there are. Zero before its first response.
  [[nodiscard]] std::uint64_t announced() const noexcept { return keys_.empty() ? 0 : count_; }

  /// Sends the next request, and returns false if the link is full.
  bool request_next(TxQueue& tx_queue);
  [[nodiscard]] bool has_requests() const noexcept {
    return state_ == State::pending && requested_ < count_;
  }

  /// Applies the owner's next response. After the last, it chooses the fastest path that works.
  void add(const Imported& response, const Fd& file, bool of_mkey);

  /// The grant is revoked, or the connection has ended. This unmaps the peer's memory.
  void refuse() noexcept;

  // These are valid while the state is `open`.

  [[nodiscard]] const Bounds& bounds() const noexcept { return bounds_; }
  [[nodiscard]] bool is_of_mkey() const noexcept { return is_of_mkey_; }
  /// One for each region. The addresses are relative to `mapped_base`, if that is set.
  [[nodiscard]] std::span<const RemoteKey> keys() const noexcept { return keys_; }
  [[nodiscard]] const SliceMap& map() const noexcept { return map_; }
  /// Null if the bytes go in frames.
  [[nodiscard]] BulkPath* path() const noexcept { return path_; }
  /// The lowest address at which a region is mapped, or null if the regions are not mapped.
  [[nodiscard]] std::byte* mapped_base() const noexcept { return mapped_base_; }

  /// The id in the initiator's table.
  std::uint64_t id = 0;

 private:
  void check(const Imported& response) const;
  void open();

  Connection* connection_;
  Import* import_;
  std::uint64_t grant_id_;
  std::optional<Digest> proof_;
  State state_ = State::pending;
  bool is_of_mkey_ = false;
  /// Whether the regions so far have different paths.
  bool is_mixed_ = false;
  std::uint64_t count_ = 1;
  std::uint64_t requested_ = 0;
  Bounds bounds_;
  std::vector<RemoteKey, RecyclingAllocator<RemoteKey>> keys_;
  std::vector<PeerMapping, RecyclingAllocator<PeerMapping>> mappings_;
  SliceMap map_;
  BulkPath* path_ = nullptr;
  std::byte* mapped_base_ = nullptr;
};

/// The rights that a peer has sent. Throws `protocol_error` if they are none that exist.
Access rights_from_peer(std::uint64_t rights);

}  // namespace verbline::detail
