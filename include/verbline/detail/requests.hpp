#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <verbline/access.hpp>
#include <verbline/batch.hpp>
#include <verbline/bytes.hpp>
#include <verbline/detail/operation.hpp>
#include <verbline/tag.hpp>

// The state of the library's own operations. It is in a header only so that it can live in the
// awaiting coroutine's frame. Only the endpoint layer reads and writes it.

namespace verbline::detail {

class Connection;
class Transfer;
class GrantBase;
class WorkerTables;
class Import;
struct InboundMessage;

/// One span, or a list of them.
template <class Span>
struct Buffers {
  Buffers(Span buffer) noexcept : one(buffer) {}
  Buffers(std::span<const Span> buffers) noexcept : many(buffers) {}

  [[nodiscard]] std::span<const Span> list() const noexcept {
    return many.empty() ? std::span<const Span>(&one, 1) : many;
  }
  [[nodiscard]] std::uint64_t size() const noexcept {
    std::uint64_t total = one.size();
    for (const Span& buffer : many) {
      total += buffer.size();
    }
    return total;
  }

  Span one;
  std::span<const Span> many;
};

/// A position in a list of buffers or pieces.
struct Cursor {
  std::size_t index = 0;
  std::size_t offset = 0;
};

struct InQueue;
struct InOrder;

/// An operation on one endpoint. `InQueue` links it into the queue of its present step, and
/// `InOrder` into the connection's `RequestQueue`.
struct Request : Operation, Hook<InQueue>, Hook<InOrder> {
  using Value = void;
  enum class Kind : std::uint8_t {
    send,
    am_send,
    stream_send,
    stream_shutdown,
    stream_recv,
    write,
    read,
    atomic,
    confirm_cancelled,
    flush,
    close,
    until_closed,
  };

  Request(Ref<Connection> on, Kind what) noexcept : connection(std::move(on)), kind(what) {}
  Request(Request&&) noexcept = default;
  /// A flow of short sends is limited by its stores, and calls here would add several.
  [[gnu::always_inline]] ~Request() override = default;
  void take() const noexcept {}
  void stop(Errc why) final;

  Ref<Connection> connection;
  /// The id by which the peer's responses refer to the request. Zero if none is due.
  std::uint64_t id = 0;
  Kind kind;
  /// Set for the `am_send` of a call. Such a request goes on after its send, until the response.
  bool is_call = false;
};

struct SendRequest : Request {
  SendRequest(Ref<Connection> on, Tag label, Buffers<Bytes> buffers, bool until_matched) noexcept
      : Request(std::move(on), Kind::send), tag(label), data(buffers), synchronous(until_matched) {}
  void start();

  Tag tag;
  Buffers<Bytes> data;
  bool synchronous;
};

struct AccessProgress {
  /// The smallest range that holds every piece, and the sum of their sizes.
  std::uint64_t low = UINT64_MAX;
  std::uint64_t high = 0;
  std::uint64_t length = 0;
  Cursor issued;
  Cursor landed;
  /// How far the pieces have been sent in `validate` frames, for a grant of an mkey.
  Cursor validated;
  /// Set while an asynchronous bulk path has the request. The request owns it.
  Transfer* transfer = nullptr;
  std::uint32_t answers_due = 0;
  bool is_validated = false;
  bool fully_issued = false;
  bool has_moved = false;
  bool notice_due = false;
};

/// A read or a write. Its pieces are in `many` or, if that holds nothing, in `one`.
struct AccessRequest : Request {
  AccessRequest(Ref<Connection> on, Kind what, Ref<Import> remote, TransferOptions how) noexcept
      : Request(std::move(on), what), import(std::move(remote)), options(how) {
    if (!how.notice_data.empty()) {
      options.notify = how.notify.value_or(0);
    }
  }
  void start();

  Ref<Import> import;
  TransferOptions options;
  Piece one;
  std::variant<std::monostate, std::span<const Piece>, std::span<const MutablePiece>, BatchIndices>
      many;
  /// Left empty by a small request that ends at once, which saves initialising it.
  std::optional<AccessProgress> progress;
};

/// A fetch-and-add, or with `expected` a compare-and-swap. The result goes into `old`.
struct AtomicRequest final : AccessRequest {
  using Value = std::uint64_t;

  AtomicRequest(Ref<Connection> on, Ref<Import> remote, std::uint64_t offset, std::uint64_t value,
                std::optional<std::uint64_t> if_equal) noexcept
      : AccessRequest(std::move(on), Kind::atomic, std::move(remote), {}),
        operand(value),
        expected(if_equal) {
    one.offset = offset;
  }
  void start();
  [[nodiscard]] std::uint64_t take() const noexcept { return old; }

  std::uint64_t operand;
  std::optional<std::uint64_t> expected;
  std::uint64_t old = 0;
};

/// `confirm_cancelled`. Its `id` is the number of responses that must have arrived.
struct ConfirmRequest final : Request {
  explicit ConfirmRequest(Ref<Connection> on) noexcept
      : Request(std::move(on), Kind::confirm_cancelled) {}
  void start();

  /// From `BulkPath::fence`.
  std::uint64_t fence = 0;
};

/// `flush`, `close` and `until_closed`.
struct EndpointRequest final : Request {
  using Request::Request;
  void start();
};

/// What a receive or a probe is looking for.
struct TagFilter {
  Tag tag = 0;
  TagMask mask = TagMask::exact;
  PeerId sender = PeerId::none;
};

struct TagRequest : Operation, Hook<InQueue>, Hook<InOrder> {
  using Value = TagInfo;

  TagRequest(Ref<WorkerTables> worker, Ref<Connection> from, Tag tag, TagMask mask) noexcept
      : tables(std::move(worker)), connection(std::move(from)), filter{.tag = tag, .mask = mask} {}
  [[nodiscard]] TagInfo take() const noexcept { return info; }

  /// `tables` is set for a request on the worker, and `connection` for one on an endpoint.
  Ref<WorkerTables> tables;
  Ref<Connection> connection;
  TagFilter filter;
  TagInfo info;
  /// The request's position in the order of posting.
  std::uint64_t sequence = 0;
};

struct ReceiveRequest : TagRequest {
  static constexpr bool consumes = true;

  ReceiveRequest(Ref<WorkerTables> worker, Ref<Connection> from, Tag tag, TagMask mask,
                 Buffers<MutableBytes> buffers) noexcept
      : TagRequest(std::move(worker), std::move(from), tag, mask), data(buffers) {}
  void start();
  void stop(Errc why) override;
  void restore() override;

  /// Whether this is the `fetch` of an active message, which takes no part in tag matching.
  [[nodiscard]] virtual bool is_fetch() const noexcept { return false; }
  [[nodiscard]] const char* name() const noexcept { return is_fetch() ? "fetch" : "tag_recv"; }

  Buffers<MutableBytes> data;
  /// The received message's position in the order of arrival. Zero until there is a message.
  std::uint64_t arrival = 0;
  /// The matched message, while its bytes are still arriving.
  InboundMessage* inbound = nullptr;
};

struct ProbeRequest final : TagRequest {
  using TagRequest::TagRequest;
  void start();
  void stop(Errc why) override;
};

struct NoticeRequest final : Operation, Hook<> {
  using Value = Notice;
  static constexpr bool consumes = true;

  explicit NoticeRequest(Ref<GrantBase> of) noexcept : grant(std::move(of)) {}
  void start();
  void stop(Errc why) override;
  void restore() override;
  [[nodiscard]] Notice take() noexcept { return std::move(notice); }

  Ref<GrantBase> grant;
  Notice notice;
  /// The notice's position among the notices of its grant. Zero until there is a notice.
  std::uint64_t arrival = 0;
};

struct RevokeRequest final : Operation {
  using Value = void;

  explicit RevokeRequest(Ref<GrantBase> of) noexcept : grant(std::move(of)) {}
  void start();
  /// Never called, since the operation finishes as it starts.
  void stop(Errc /*why*/) override {}
  void take() const noexcept {}

  Ref<GrantBase> grant;
};

}  // namespace verbline::detail
