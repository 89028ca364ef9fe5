#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>
#include <verbline/detail/requests.hpp>

#include "endpoint/rma/grant_scope.hpp"
#include "endpoint/rma/grant_state.hpp"
#include "memory/sg_sink.hpp"
#include "memory/sg_source.hpp"
#include "transport/rx_state.hpp"
#include "util/fifo.hpp"
#include "util/hash.hpp"

namespace verbline::detail {

/// The target side of reads, writes and atomics on one connection. It does not trust the peer: the
/// peer can access only the grants whose secrets it has proved to know, and every frame is checked.
class RmaTarget final : RxSink, NonMovable {
 public:
  explicit RmaTarget(Connection& connection) noexcept;

  void on_import(std::uint64_t grant_id, const Digest& proof);
  void on_target(std::uint64_t grant_id);
  void on_put(const FrameHeader& header, Bytes payload);
  void on_read(const FrameHeader& header, Bytes payload);
  void on_atomic(std::uint64_t grant_id, const AtomicBody& body, bool compare);
  void on_validate(const FrameHeader& header, Bytes payload);
  void on_segment_header(Range segment) noexcept { segment_ = segment; }
  void on_notice(std::uint64_t grant_id, const NoticeBody& body, std::uint8_t flags);

  /// Accepts the direct notices that wait in the link, for one grant or for all grants. The keys of
  /// those grants have been closed, so the peer fails any access whose notice is not found here.
  void collect_notices(std::optional<std::uint64_t> grant_id);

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
  /// A grant that the peer has imported.
  struct ImportedGrant {
    std::shared_ptr<AccessRight> right;
    bool strict = false;
    RemoteKey memory{};
    /// Whether the peer needs the memfd.
    bool can_be_mapped = false;
    MappingInfo mapping_info{};
    DirectImporter importer;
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
    /// For an atomic: the word's old value.
    std::uint64_t old = 0;
  };

  MutableBytes space() override;
  void placed(std::size_t count) override;
  void frame_ended() override;
  bool on_fault() override;

  [[nodiscard]] ImportedGrant* find(std::uint64_t grant_id);
  void accept_direct_notice(std::uint64_t grant_id, const NoticeBody& body);
  void queue_response(Response response);
  bool send(Response& response);

  /// Gives the peer a key for direct access, if a bulk path supports the memory. The grant is
  /// pinned.
  void expose(ImportedGrant& grant);
  bool send_imported(ImportedGrant& grant);
  /// Sends a read from a region. It gathers many ranges into each frame, with one decision of the
  /// copy policy and at most one system call, which is why it does not use `source_`.
  bool send_read(Response& response, ImportedGrant& grant);

  [[nodiscard]] GrantScope scope_of(ImportedGrant& grant, MemoryAccess wanted) noexcept {
    return {.right = grant.right.get(),
            .mapping_info = &grant.mapping_info,
            .policies = &copy_policies_,
            .wanted = wanted};
  }
  /// The scope for the next frame of the write, which is not to an mkey.
  [[nodiscard]] GrantScope next_frame_scope() noexcept;
  /// The fast path for a frame that has arrived whole, and is not for an mkey.
  AccessResult write_frame(Range range, Bytes payload) noexcept;
  AccessResult execute_atomic(ImportedGrant& grant, const AtomicBody& body, bool compare,
                              std::uint64_t& old) noexcept;

  static std::uint32_t range_count(const FrameHeader& header);
  static Range range_at(Bytes payload, std::size_t index) noexcept;

  // In rma_target_mkeys.cpp
  [[nodiscard]] AccessResult check_access(ImportedGrant& grant, bool writes, Range range) noexcept;
  /// Checks that `range` is the next part of the current segment, or of the segment just announced.
  AccessResult enter_segment(Range range);
  bool send_mkey_read(Response& response, ImportedGrant& grant);

  Connection* connection_;
  IdMap<ImportedGrant> imported_;
  std::size_t prune_at_ = 0;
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
