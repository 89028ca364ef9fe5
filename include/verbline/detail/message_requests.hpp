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

/// A send, or with the kind `stream_shutdown` the end.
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
  /// Where its first byte lies in the stream.
  std::uint64_t start_offset = 0;
  bool is_exact;
};

struct StreamSomeRequest final : StreamReceiveRequest {
  using Value = std::size_t;

  StreamSomeRequest(Ref<Connection> on, MutableBytes into) noexcept
      : StreamReceiveRequest(std::move(on), into, false) {}
  [[nodiscard]] std::size_t take() const noexcept { return filled; }
};

/// Its tag is the id, and its data the payload.
struct ActiveSendRequest final : SendRequest {
  ActiveSendRequest(Ref<Connection> on, std::uint16_t to, Bytes head, Bytes payload) noexcept
      : SendRequest(std::move(on), to, payload, false), header(head) {
    kind = Kind::am_send;
  }
  void start();

  Bytes header;
  /// A reply to a message that has no sender, and so without a connection.
  bool answers_nobody = false;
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

  /// It outlives the AM descriptor, which may yet have to be declined.
  Ref<WorkerTables> tables;
  /// Set if it waits for one peer alone.
  Ref<Connection> connection;
  Ref<AmDesc> desc;
  /// Nothing for any.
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
