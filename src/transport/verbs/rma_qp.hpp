#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "transport/verbs/message_qp.hpp"

namespace verbline::detail::verbs {

/// One of a link's two pairs for transfers, as its two ends name it. When it has failed, both make
/// new queue pairs, since not every card can use one again.
struct QpAddress {
  /// The other end has made its new one. Each side works out the same new PSNs.
  void renew(std::uint32_t peers_number) noexcept {
    constexpr std::uint32_t stride = 0x9e'3779;
    peer.number = peers_number;
    peer.psn = (peer.psn + stride) & mask_of_24_bits;
    psn = (psn + stride) & mask_of_24_bits;
  }

  QueuePairParameters peer;
  std::uint32_t psn = 0;
};

/// Carries out a link's `Transfer`s, on a queue pair that has nothing else to lose.
///
/// A refused access puts that queue pair into error, and it is rebuilt. Nothing behind the refusal
/// has run: a write is not posted while a read is out, so it cannot have overtaken one. A card that
/// falls silent leaves the fate of writes unknown, and if there are any the link ends.
class RmaQp final : CompletionHandler, NonMovable {
 public:
  /// The shape of its queue pair.
  static IbvQp::QpInitAttrs init_attrs(VerbsIface& iface);

  /// `pair` is connected.
  RmaQp(VerbsIface& iface, MessageQp& message_qp, IbvQp pair, const QpAddress& address);
  ~RmaQp() override;

  void attach();

  /// As `BulkPath::submit`, `cancel` and `close`.
  void submit(Transfer& job) noexcept { queued_.push_back(job); }
  void withdraw(Transfer& job) noexcept;
  void close() noexcept;

  /// Posts what there is room for.
  void flush();

  /// Has the peer's card answer an empty write, which it does however busy its program is.
  void probe();

  /// Tells the jobs that have ended, and returns how many.
  std::size_t poll();

  [[nodiscard]] bool is_idle() const noexcept {
    return state_ != State::failed && ended_.empty() && (!can_issue() || lacks_buffers_);
  }

 private:
  enum class State : std::uint8_t { ready, failed, rebuilding, closed };

  /// A request that the card holds.
  struct Slot {
    /// Null once it is withdrawn.
    Transfer* job = nullptr;
    std::uint64_t key = 0;
    Bytes local;
    bool reads = false;
    /// Whether the card reaches into the job's own buffer.
    bool borrows = false;
    BounceBuffer* bounce = nullptr;
    Mr registration;
  };

  static constexpr std::uint32_t depth = 64;

  [[nodiscard]] bool can_issue() const noexcept;
  bool issue(Transfer& job, SendList& list);
  std::optional<std::uint32_t> local_key(Transfer& job, Slot& slot);
  void retire_oldest(bool moved) noexcept;
  void end(Transfer& job, TransferResult how) noexcept;
  void await_return(std::uint64_t number) noexcept;
  void give_up_waiting(const Error& cause) noexcept;
  [[nodiscard]] bool has_writes_out() noexcept;
  void drop_pair() noexcept;
  void rebuild(std::optional<std::uint64_t> refused_key) noexcept;

  void on_completion(const ibv_wc& completion) override;
  void on_async_event(ibv_event_type /*event*/) override {}

  VerbsIface* iface_;
  MessageQp* message_qp_;
  /// Destroying it is what makes sure that the card has let go of every buffer.
  std::optional<IbvQp> pair_;
  QpAddress address_;
  State state_ = State::ready;
  ForkGeneration generation_;
  bool attached_ = false;
  bool lacks_buffers_ = false;

  /// Jobs of which some has yet to be posted, and jobs that have yet to be told of their end.
  List<Transfer, Transfer> queued_;
  List<Transfer, Transfer> ended_;
  Fifo<Slot> flight_;
  /// The number of the first of `flight_`.
  std::uint64_t oldest_ = 0;
  std::size_t bytes_in_flight_ = 0;
  std::size_t reads_in_flight_ = 0;
};

}  // namespace verbline::detail::verbs
