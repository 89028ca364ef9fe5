#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>
#include <verbline/detail/requests.hpp>

#include "base/fifo.hpp"
#include "base/hash.hpp"
#include "memory/permit.hpp"
#include "protocol/frames.hpp"
#include "transport/inflow.hpp"

namespace verbline::detail {

/// The owner's half of reads, writes and atomics on one connection. It takes nothing on trust: a
/// peer reaches only the grants whose secrets it has proved, and every frame is checked.
class AccessServer final : Landing, Pinned {
 public:
  explicit AccessServer(Connection& connection) noexcept : connection_(&connection) {}

  void on_import(std::uint64_t grant_id, const Digest& proof);
  void on_target(std::uint64_t grant_id);
  void on_put(const FrameHeader& header, Bytes payload);
  void on_read(const FrameHeader& header, Bytes payload);
  void on_atomic(std::uint64_t grant_id, const AtomicBody& body, bool compare);
  void on_notice(std::uint64_t grant_id, const NoticeBody& body);

  void produce();

  /// The link has let go of the memory that was read.
  void on_flushed() noexcept { lent_.clear(); }

  /// Whether the peer is owed an answer.
  [[nodiscard]] bool is_busy() const noexcept { return !answers_.empty(); }

  void close() noexcept;

 private:
  /// A grant that the peer has imported.
  struct Opened {
    std::shared_ptr<Permit> permit;
    bool strict = false;
    Exposure memory{};
  };

  struct Answer {
    FrameType asked = FrameType::put;
    Verdict verdict = Verdict::allowed;
    std::uint32_t weight = 1;
    /// How many of `ranges_` are this read's.
    std::uint32_t ranges = 0;
    std::uint64_t grant_id = 0;
    /// What an atomic found.
    std::uint64_t old = 0;
  };

  MutableBytes space() override;
  void placed(std::size_t count) override;
  void frame_ended() override;

  [[nodiscard]] Opened* find(std::uint64_t grant_id);
  void owe(Answer answer);
  bool send(Answer& answer);

  /// Lets the peer reach the memory by itself, if the link has a way. The permit is pinned.
  Exposure expose(Permit& permit);
  bool send_imported(Opened& grant);
  bool send_bytes(Answer& answer, const Permit& permit);

  Connection* connection_;
  IdMap<Opened> opened_;
  std::size_t prune_at_ = 0;
  Fifo<Answer> answers_;
  Fifo<Range> ranges_;
  std::size_t weight_owed_ = 0;
  std::vector<Permit::Pin> lent_;

  // The write that is coming in
  std::shared_ptr<Permit> target_;
  Permit::Pin pin_;
  Range rest_;
  Verdict verdict_ = Verdict::allowed;
  bool last_ = false;
};

}  // namespace verbline::detail
