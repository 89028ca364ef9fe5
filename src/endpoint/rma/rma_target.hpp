#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>
#include <verbline/detail/requests.hpp>

#include "endpoint/grant/grant_state.hpp"
#include "endpoint/rma/grant_scope.hpp"
#include "memory/sg_sink.hpp"
#include "memory/sg_source.hpp"
#include "transport/rx_state.hpp"
#include "util/fifo.hpp"
#include "util/hash.hpp"

namespace verbline::detail {

/// The target side of reads, writes and atomics on one connection. It does not trust the peer: the
/// peer can access only the grants whose secrets it has proved to know, and the leases that were
/// made for it. Every frame is checked.
class RmaTarget final : RxSink, NonMovable {
 public:
  explicit RmaTarget(Connection& connection) noexcept;

  void on_import(std::uint64_t grant_id, const Digest& proof);
  void on_import_region(std::uint64_t grant_id, std::uint64_t region);
  void on_usage(std::uint64_t grant_id, const AccessCounters& usage) noexcept;
  void on_target(std::uint64_t grant_id);
  void on_put(const FrameHeader& header, Bytes payload);
  void on_read(const FrameHeader& header, Bytes payload);
  void on_atomic(std::uint64_t grant_id, const AtomicBody& body, bool compare);
  void on_validate(const FrameHeader& header, Bytes payload);
  void on_segment_header(Range segment) noexcept { segment_ = segment; }
  void on_notice(const FrameHeader& header, Bytes payload);

  /// The grant or lease that would get a notice for `grant_id`, or null.
  [[nodiscard]] GrantBase* notice_target(std::uint64_t grant_id);

  /// Accepts the direct notices that wait in the link, for one grant or for all grants. The keys of
  /// those grants have been closed, so the peer fails any access whose notice is not found here.
  void collect_notices(std::optional<std::uint64_t> grant_id);

  // Leases, in rma_target_leases.cpp

  std::uint64_t next_lease_id(const GrantState& grant);
  void add_lease(LeaseState& lease, Clock::time_point deadline);
  void remove_lease(std::uint64_t id) noexcept;
  [[nodiscard]] std::uint64_t open_leases() const noexcept { return open_leases_; }

  /// Sends the `lease` frames that are due. Call it before any message is sent, so that the peer
  /// knows a lease when its key arrives.
  void produce_leases() {
    if (!unannounced_.empty()) [[unlikely]] {
      announce_leases();
    }
  }

  void produce();

  /// The link no longer refers to the memory that reads have sent.
  void on_flushed() noexcept { tx_pins_.clear(); }

  /// Whether a response is waiting to be sent.
  [[nodiscard]] bool is_busy() const noexcept { return !responses_.empty(); }

  void trim() noexcept {
    responses_.trim();
    ranges_.trim();
    tx_pins_.shrink_to_fit();
  }
  void close() noexcept;

 private:
  /// A grant that the peer has imported, a lease, or a lease block. A block has no rights, and only
  /// lets the peer import the regions that its leases refer to. The hook is linked while the
  /// `lease` frames are due.
  struct ImportedGrant : Hook<> {
    /// The deadline is checked here too, since its timer is late if this process was stopped.
    [[nodiscard]] AccessStatus check(Access wanted, std::uint64_t low,
                                     std::uint64_t high) const noexcept {
      return is_overdue() ? AccessStatus::revoked : right->check(wanted, low, high);
    }
    [[nodiscard]] bool is_overdue() const noexcept {
      return deadline != Clock::time_point::max() && Clock::now() >= deadline;
    }

    std::shared_ptr<AccessRight> right;
    std::shared_ptr<GrantMemory> memory;
    /// The key for direct access to all of the memory, on a link with shared keys.
    RemoteKey key{};
    /// Otherwise each region of a grant, or each slice of a lease, has a key here.
    std::vector<RemoteKey> keys;
    /// Whether the peer needs the memfds.
    bool can_be_mapped = false;
    DirectImporter importer;

    LeaseState* lease = nullptr;
    Clock::time_point deadline = Clock::time_point::max();
    /// How many slices of the lease have been sent.
    std::size_t announced = 0;
  };

  struct Response {
    FrameType request_type = FrameType::put;
    AccessResult result{};
    /// Whether a read has started to send its bytes.
    bool has_begun = false;
    std::uint32_t weight = 1;
    /// How many entries of `ranges_` belong to this read.
    std::uint32_t ranges = 0;
    std::uint64_t grant_id = 0;
    /// For an atomic, the word's old value. For an import, the index of the region.
    std::uint64_t value = 0;
  };

  MutableBytes space() override;
  void placed(std::size_t count) override;
  void frame_ended() override;
  bool on_fault() override;

  [[nodiscard]] ImportedGrant* find(std::uint64_t grant_id);
  void accept_direct_notice(const FrameHeader& header, Bytes payload);
  void queue_response(Response response);
  bool send(Response& response);
  void count_refusal(std::uint64_t grant_id) noexcept;

  /// Sends a read from regions. It gathers many ranges into each frame, with one decision of the
  /// copy policy for each region and at most one system call, which is why it does not use
  /// `source_`.
  bool send_read(Response& response, ImportedGrant& grant);
  /// Sends one frame of a read, and returns false if the link is full. A fault fails `response`.
  bool send_parts(Response& response, std::span<const Bytes> parts, std::size_t size,
                  bool is_checked);
  /// Counts `size` bytes that have been sent, and takes them off the ranges of the read.
  void note_read(Response& response, const ImportedGrant& grant, std::uint64_t size) noexcept;

  [[nodiscard]] GrantScope scope_of(const ImportedGrant& grant, MemoryAccess wanted,
                                    GrantedRegion* region = nullptr) noexcept {
    return {.right = grant.right.get(),
            .region = region,
            .policies = &copy_policies_,
            .wanted = wanted};
  }
  /// The scope for the next slice of the write, which is not to an mkey.
  [[nodiscard]] GrantScope next_slice_scope(const Slice& slice) noexcept;
  /// Takes the first slice off `frame_rest_`.
  Slice take_slice() noexcept;
  /// The fast path for a frame that has arrived whole, and is not for an mkey.
  AccessResult write_frame(Bytes payload) noexcept;
  AccessResult execute_atomic(ImportedGrant& grant, const AtomicBody& body, bool compare,
                              std::uint64_t& old) noexcept;

  static std::uint32_t range_count(const FrameHeader& header);
  static Range range_at(Bytes payload, std::size_t index) noexcept;

  // In rma_target_imports.cpp
  ImportedGrant& insert(std::uint64_t id, std::shared_ptr<AccessRight> right,
                        std::shared_ptr<GrantMemory> memory);
  /// Opens one key for all of the memory, on a link with shared keys. The grant is pinned.
  void expose_whole(ImportedGrant& grant, MemoryKind kind);
  /// Opens a key for `buffer`, or returns zero. The grant is pinned.
  RemoteKey expose(ImportedGrant& grant, Buffer buffer);
  /// The key with which the peer can access a region directly, or zero. The grant is pinned.
  RemoteKey key_for(ImportedGrant& grant, std::size_t region);
  bool send_imported(ImportedGrant& grant, std::size_t region);

  // In rma_target_leases.cpp
  void announce_leases();
  bool expose_lease(ImportedGrant& lease);
  bool announce(ImportedGrant& lease);
  void end_leases() noexcept;

  // In rma_target_mkeys.cpp
  [[nodiscard]] AccessResult check_access(ImportedGrant& grant, bool writes, Range range) noexcept;
  /// Checks that `range` is the next part of the current segment, or of the segment just announced.
  AccessResult enter_segment(Range range);
  bool send_mkey_read(Response& response, ImportedGrant& grant);

  Connection* connection_;
  IdMap<ImportedGrant> imported_;
  std::size_t prune_at_ = 0;
  /// The id of the last lease of each grant.
  std::unordered_map<std::uint64_t, std::uint64_t> last_lease_ids_;
  List<ImportedGrant> unannounced_;
  std::uint64_t open_leases_ = 0;
  Fifo<Response> responses_;
  Fifo<Range> ranges_;
  std::size_t queued_weight_ = 0;
  std::uint64_t last_direct_notice_ = 0;
  /// Hold off revocation until the link has been flushed, since the link may still read the memory.
  std::vector<AccessRight::Pin> tx_pins_;
  GrantCopyPolicies copy_policies_;
  /// The range that is being sent, if the first response is a read through an mkey.
  SgSource<GrantScope> source_;

  // The write that is arriving
  std::shared_ptr<AccessRight> target_;
  /// Valid while `target_` is not revoked.
  ImportedGrant* target_grant_ = nullptr;
  std::uint64_t target_id_ = 0;
  /// The size of the current frame, and the part of that frame which `sink_` has not been given.
  std::uint64_t frame_size_ = 0;
  Range frame_rest_;
  AccessRight::Pin pin_;
  SgSink<GrantScope> sink_;
  AccessResult result_;
  bool is_last_frame_ = false;
  bool write_has_begun_ = false;
  bool last_write_failed_ = false;
  /// For a grant of an mkey: the segment that the next frame starts. A segment is one transfer
  /// through the mkey, which accepts all of the segment or none.
  std::optional<Range> segment_;
};

}  // namespace verbline::detail
