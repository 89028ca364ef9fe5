#include "qp/soft/link_halves.hpp"

#include <array>
#include <memory>
#include <optional>
#include <utility>

#include "qp/soft/frames.hpp"
#include "transport/link_driver.hpp"

namespace verbline::detail {
namespace {

/// The state of one half.
struct Half {
  /// Null until the half is attached, and after it has been destroyed.
  FrameSink* sink = nullptr;
  bool is_closed = false;
  bool is_closed_by_peer = false;
  /// The peer has not been told yet that this half is closed.
  bool owes_end = false;
  /// It has got frames during the other half's poll, and its own driver has not been told.
  bool has_news = false;
  /// It has had to wait for room in the link.
  bool is_blocked = false;

  void wake() const noexcept {
    if (sink != nullptr) {
      sink->on_activity();
    }
  }
};

/// The link that two halves share. Whichever half polls, each frame goes to the half that its type
/// belongs to.
class SharedLink final : FrameSink {
 public:
  explicit SharedLink(std::unique_ptr<Link> link) noexcept : link_(std::move(link)) {}

  [[nodiscard]] Link& link() const noexcept { return *link_; }
  Half& requester() noexcept { return halves_[0]; }
  Half& responder() noexcept { return halves_[1]; }

  void attach(Half& half, Loop& loop, FrameSink& sink) {
    if (!std::exchange(is_attached_, true)) {
      link_->attach(loop, *this);
    }
    half.sink = &sink;
  }

  void close(Half& half) noexcept {
    half = {.is_closed = true, .owes_end = true};
    receiver_ = receiver_ == &half ? nullptr : receiver_;
    paused_ = paused_ == &half ? nullptr : paused_;
    if (!generation_.forked() && other(half).sink != nullptr) {
      has_leftovers_ = true;
      send_leftovers();
      other(half).wake();
    }
  }

  void note_writer(const Half& half) noexcept { last_writer_ = &half; }

  bool flush(Half& half) {
    const bool is_drained = link_->flush();
    Half& rival = other(half);
    if (is_drained && rival.is_blocked) {
      rival.wake();
      // The halves take turns, or a stream of requests could hold the responses back for ever.
      if (last_writer_ == &half) {
        half.is_blocked = true;
        return false;
      }
    }
    half.is_blocked = !is_drained;
    return is_drained;
  }

  std::size_t poll(Half& half) {
    if (std::exchange(half.has_news, false)) {
      return 1;
    }
    if (failure_) [[unlikely]] {
      throw Error(*failure_);
    }
    if (half.is_closed_by_peer) [[unlikely]] {
      throw hung_up();
    }
    // A frame that one half has left in the link waits for that half's next poll.
    if (paused_ != nullptr && paused_ != &half) {
      return 1;
    }
    // While the worker spins, one system call in each turn is enough for both halves.
    if (std::exchange(found_nothing_, false) && poller_ != &half) {
      return 0;
    }
    paused_ = nullptr;
    poller_ = &half;
    try {
      send_leftovers();
      const std::size_t work = link_->poll();
      found_nothing_ = work == 0;
      return work;
    } catch (const Error& error) {
      failure_ = error;
      other(half).wake();
      throw;
    }
  }

  bool try_park(const Half& half, bool wants_room) {
    return !half.has_news && !failure_ && !half.is_closed_by_peer &&
           link_->try_park(wants_room || has_leftovers_);
  }

 private:
  Half& other(const Half& half) noexcept {
    return &half == &requester() ? responder() : requester();
  }

  /// Sends what a closed half has left in the link, and its `end`.
  void send_leftovers() {
    if (!has_leftovers_) [[likely]] {
      return;
    }
    has_leftovers_ = !link_->flush();
    for (Half& half : halves_) {
      if (half.owes_end) {
        const std::uint8_t flags = &half == &responder() ? 1 : 0;
        half.owes_end = !link_->put(frame(soft::FrameType::end, 0, 0, flags), {});
        has_leftovers_ = !link_->flush() || half.owes_end;
      }
    }
  }

  void note_news(Half& half) noexcept {
    if (&half == poller_) {
      return;
    }
    if (!std::exchange(half.has_news, true)) {
      half.wake();
    }
    // The responder's own poll may come only after a task has seen the receive complete, and has
    // ended the program. The acknowledgement must leave before that.
    if (&half == &responder() && half.sink != nullptr) {
      half.sink->on_requests_elsewhere();
    }
  }

  bool on_frame(const FrameHeader& header, Bytes payload) override {
    const auto type = static_cast<soft::FrameType>(header.type);
    receiver_ = nullptr;
    if (type == soft::FrameType::end && header.size == 0) [[unlikely]] {
      Half& half = header.flags == 1 ? requester() : responder();
      half.is_closed_by_peer = true;
      half.wake();
      return true;
    }
    Half& half = soft::is_response(type) ? requester() : responder();
    if (half.is_closed) [[unlikely]] {
      return true;
    }
    if (half.sink == nullptr || half.is_closed_by_peer) [[unlikely]] {
      violation("it sent a frame of type {} for a direction that is not in use", header.type);
    }
    receiver_ = &half;
    note_news(half);
    const bool is_taken = half.sink->on_frame(header, payload);
    paused_ = is_taken ? nullptr : &half;
    return is_taken;
  }

  void on_payload(Bytes more) override {
    if (receiver_ != nullptr) {
      note_news(*receiver_);
      receiver_->sink->on_payload(more);
    }
  }
  MutableBytes payload_space() override {
    return receiver_ != nullptr ? receiver_->sink->payload_space() : MutableBytes();
  }
  [[nodiscard]] bool payload_space_may_fault() const noexcept override {
    return receiver_ != nullptr && receiver_->sink->payload_space_may_fault();
  }
  void on_placed(std::size_t count) override {
    if (receiver_ == nullptr) {
      return;
    }
    if (count != 0) {
      note_news(*receiver_);
    }
    receiver_->sink->on_placed(count);
  }
  bool on_payload_fault() override {
    if (receiver_ == nullptr) {
      return false;
    }
    note_news(*receiver_);
    return receiver_->sink->on_payload_fault();
  }

  /// One half's poll serves both, so the other half is woken only if it waits for room.
  bool on_activity() noexcept override {
    found_nothing_ = false;
    Half* reader = receiver_ != nullptr ? receiver_ : &responder();
    reader = reader->sink != nullptr ? reader : &other(*reader);
    bool was_parked = false;
    for (Half& half : halves_) {
      if (half.sink != nullptr && (&half == reader || half.is_blocked)) {
        was_parked |= half.sink->on_activity();
      }
    }
    return was_parked;
  }

  std::unique_ptr<Link> link_;
  std::array<Half, 2> halves_;
  /// The half that got the last frame, or null if that frame is discarded.
  Half* receiver_ = nullptr;
  const Half* poller_ = nullptr;
  const Half* paused_ = nullptr;
  const Half* last_writer_ = nullptr;
  std::optional<Error> failure_;
  bool is_attached_ = false;
  bool found_nothing_ = false;
  bool has_leftovers_ = false;
  ForkGeneration generation_;
};

class HalfLink final : public Link {
 public:
  HalfLink(std::shared_ptr<SharedLink> shared, Half& half) noexcept
      : Link(shared->link().traits()), shared_(std::move(shared)), half_(&half) {}
  ~HalfLink() override { shared_->close(*half_); }

  void attach(Loop& loop, FrameSink& sink) override { shared_->attach(*half_, loop, sink); }
  std::byte* reserve(std::size_t size) override { return whole().reserve(size); }
  void commit(FrameHeader header) override {
    shared_->note_writer(*half_);
    whole().commit(header);
  }
  bool gather(FrameHeader header, std::span<const Bytes> parts) override {
    const bool is_added = whole().gather(header, parts);
    if (is_added) {
      shared_->note_writer(*half_);
    }
    return is_added;
  }
  bool flush() override { return shared_->flush(*half_); }
  std::size_t poll() override { return shared_->poll(*half_); }
  bool prepare_to_park(bool wants_room) override { return whole().prepare_to_park(wants_room); }
  bool try_park(bool wants_room) override { return shared_->try_park(*half_, wants_room); }
  [[nodiscard]] bool has_trimmable_memory() const noexcept override {
    return whole().has_trimmable_memory();
  }
  void trim() noexcept override { whole().trim(); }

 private:
  [[nodiscard]] Link& whole() const noexcept { return shared_->link(); }

  std::shared_ptr<SharedLink> shared_;
  Half* half_;
};

}  // namespace

LinkHalves LinkHalves::split(EstablishedLink whole) {
  const auto shared = std::make_shared<SharedLink>(std::move(whole.link));
  // An epoll set takes each file descriptor only once, so each half needs a pidfd of its own.
  return {.requester = {.link = std::make_unique<HalfLink>(shared, shared->requester()),
                        .process = whole.process,
                        .peer_name = whole.peer_name},
          .responder = {.link = std::make_unique<HalfLink>(shared, shared->responder()),
                        .process = whole.process ? Process::open(whole.process->pid()) : nullptr,
                        .peer_name = whole.peer_name}};
}

}  // namespace verbline::detail
