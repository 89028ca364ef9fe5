#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <verbline/detail/requests.hpp>

// The state of the operations on streams and active messages.

namespace verbline {
class ActiveMessage;
}  // namespace verbline

namespace verbline::detail {

class AmDesc;

/// A `stream_send`, or a `stream_shutdown`.
struct StreamSendRequest final : Request {
  StreamSendRequest(Ref<Connection> on, Kind what, Bytes bytes) noexcept
      : Request(std::move(on), what), rest(bytes) {}
  void start();

  Bytes rest;
  bool has_begun = false;
};

struct StreamReceiveRequest : Request {
  static constexpr bool consumes = true;

  StreamReceiveRequest(Ref<Connection> on, MutableBytes into, bool until_full = true) noexcept
      : Request(std::move(on), Kind::stream_recv), buffer(into), is_exact(until_full) {}
  void start();
  void restore() override;

  MutableBytes buffer;
  std::size_t filled = 0;
  /// The offset in the stream of the buffer's first byte.
  std::uint64_t start_offset = 0;
  bool is_exact;
};

struct StreamSomeRequest final : StreamReceiveRequest {
  using Value = std::size_t;

  StreamSomeRequest(Ref<Connection> on, MutableBytes into) noexcept
      : StreamReceiveRequest(std::move(on), into, false) {}
  [[nodiscard]] std::size_t take() const noexcept { return filled; }
};

/// What an active message is for. The values are sent on the wire.
enum class AmRole : std::uint8_t { plain, call, response };

/// An `am_send`. `tag` holds the id, and `data` the payload.
struct ActiveSendRequest : SendRequest {
  ActiveSendRequest(Ref<Connection> on, std::uint16_t to, Bytes head, Bytes payload) noexcept
      : SendRequest(std::move(on), to, payload, false), header(head) {
    kind = Kind::am_send;
  }
  void start();

  AmRole role = AmRole::plain;
  Bytes header;
  /// For a call or a response: the call's number on its connection, from 1.
  std::uint64_t call_id = 0;
  /// Set for a reply to a message whose sender is unknown. It then has no connection.
  const char* unsupported_because = nullptr;
};

struct CallRequest final : ActiveSendRequest {
  using Value = ActiveMessage;

  CallRequest(Ref<Connection> on, std::uint16_t to, Bytes head, Bytes payload) noexcept
      : ActiveSendRequest(std::move(on), to, head, payload) {
    is_call = true;
  }
  void start();
  ActiveMessage take() noexcept;

  /// Declared before `response`, because destroying that may have to decline its payload.
  Ref<WorkerTables> tables;
  Ref<AmDesc> response;
};

struct ActiveReceiveRequest final : Operation, Hook<> {
  using Value = ActiveMessage;
  static constexpr bool consumes = true;

  ActiveReceiveRequest(Ref<WorkerTables> worker, std::optional<std::uint16_t> of) noexcept
      : tables(std::move(worker)), id(of) {}
  ActiveReceiveRequest(Ref<Connection> from, std::uint16_t of) noexcept
      : connection(std::move(from)), id(of) {}
  void start();
  void stop(Errc why) override;
  void restore() override;
  inline ActiveMessage take() noexcept;

  /// Passes `tables` on to the AM descriptor, which the program is about to have.
  void pass_tables_to_desc() noexcept;

  /// Declared before `desc`, because destroying the descriptor may have to decline its payload.
  Ref<WorkerTables> tables;
  /// Set if the receive waits for one peer alone.
  Ref<Connection> connection;
  Ref<AmDesc> desc;
  /// Empty if the receive takes any id.
  std::optional<std::uint16_t> id;
};

/// The receive of an active message's payload.
struct FetchRequest final : ReceiveRequest {
  using Value = void;

  FetchRequest(Ref<WorkerTables> worker, Ref<AmDesc> of, MutableBytes buffer) noexcept
      : ReceiveRequest(std::move(worker), {}, 0, TagMask::exact, buffer), desc(std::move(of)) {}
  void start();
  void stop(Errc why) override;
  void restore() override;
  void take() const noexcept {}
  [[nodiscard]] bool is_fetch() const noexcept override { return true; }

  Ref<AmDesc> desc;
  bool has_claimed_payload = false;
};

}  // namespace verbline::detail
