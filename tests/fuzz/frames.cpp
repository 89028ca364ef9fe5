#include <array>

#include "fuzz/input.hpp"
#include "support/mock_peer.hpp"

// Any frames from a peer that holds one grant and one lease, while the worker has operations of
// every kind open with it, and cancels some.

namespace verbline::test {
namespace {

using detail::FrameType;

constexpr std::size_t guard = 64;
constexpr std::size_t granted = 40 * kib;
constexpr Access all_rights = Access::read | Access::write | Access::atomic;

constexpr std::size_t frame_types = static_cast<std::size_t>(FrameType::lease_end);
constexpr std::size_t operation_kinds = 17;

/// The worker's first lease is the mock's, and the mock's own lease has the same id.
constexpr std::uint64_t lease_block = detail::first_lease_block + detail::leases_per_block;
constexpr std::uint64_t lease_id = lease_block + 1;
/// The worker's second lease is for another connection.
constexpr std::uint64_t others_lease_id = lease_id + detail::leases_per_block;

/// A grant of two regions, of which the mock has a lease that lies in both.
struct Leased {
  static constexpr std::size_t region_size = 8 * kib;
  static constexpr std::array ranges{ByteRange{.offset = region_size, .size = kib},
                                     ByteRange{.offset = region_size - kib, .size = kib}};

  Leased(Worker& owner, const Endpoint& mock, const Endpoint& other)
      : regions{owner.context().register_memory(first), owner.context().register_memory(second)},
        grant(owner.grant(regions, all_rights)),
        of_mock(grant.lease(mock, ranges, all_rights)),
        of_other(grant.lease(other, {.offset = 0, .size = kib}, all_rights)) {
    require(id_of(of_mock) == lease_id && id_of(of_other) == others_lease_id, "the leases' ids");
  }

  void revoke() {
    of_mock.revoke();
    fill_blank(first);
    fill_blank(second);
    is_revoked = true;
  }

  [[nodiscard]] bool is_blank_outside_the_lease() const {
    const std::size_t leased = is_revoked ? 0 : kib;
    return is_blank(Bytes(first).first(region_size - leased)) &&
           is_blank(Bytes(second).subspan(leased));
  }

  Buffer first = blank(region_size);
  Buffer second = blank(region_size);
  std::array<Region, 2> regions;
  Grant grant;
  Lease of_mock;
  Lease of_other;
  bool is_revoked = false;
};

/// How many words the body of such a frame has.
std::size_t usual_words(FrameType type) {
  switch (type) {
    case FrameType::region:
    case FrameType::import_region:
      return 1;
    case FrameType::put_assist:
    case FrameType::read:
    case FrameType::validate:
    case FrameType::segment_header:
      return 2;
    case FrameType::atomic:
    case FrameType::notice:
    case FrameType::credit_request:
      return 3;
    case FrameType::rts:
    case FrameType::import:
    case FrameType::am_rts:
    case FrameType::usage:
      return 4;
    case FrameType::lease:
      return (sizeof(detail::LeaseHead) + sizeof(detail::LeasedSlice)) / sizeof(std::uint64_t);
    case FrameType::imported:
      return sizeof(detail::Imported) / sizeof(std::uint64_t);
    default:
      return 0;
  }
}

RemoteMemory mocks_lease(Endpoint& peer) {
  const detail::LeaseKeyData key{.worker_id = MockPeer::worker_id(),
                                 .lease_id = lease_id,
                                 .size = granted,
                                 .rights = static_cast<std::uint64_t>(all_rights)};
  return peer.leased_memory(value_of<LeaseKey>(bytes_of(key)));
}

Task<> operate(Worker& worker, Endpoint& peer, RemoteMemory memory, std::size_t kind,
               std::size_t size) {
  // Of its own, so that the sanitizer sees any byte that is late or out of place.
  Buffer buffer(size);
  try {
    switch (kind) {
      case 0:
        co_await worker.tag_recv(0, TagMask::any, buffer);
        break;
      case 1:
        co_await peer.tag_send(1, buffer);
        break;
      case 2:
        co_await peer.tag_send_sync(1, buffer);
        break;
      case 3:
        co_await peer.am_send(1, Bytes(), buffer);
        break;
      case 4: {
        ActiveMessage message = co_await worker.am_recv();
        co_await message.fetch(buffer);
        break;
      }
      case 5:
        co_await peer.stream_send(buffer);
        break;
      case 6:
        co_await peer.stream_recv_exactly(buffer);
        break;
      case 7:
        co_await peer.write(memory, 0, buffer, {.notify = 1});
        break;
      case 8:
        co_await peer.read(memory, 0, buffer);
        break;
      case 9:
        co_await peer.fetch_add(memory, 0, 1);
        break;
      case 10:
        co_await peer.flush();
        break;
      case 11: {
        ActiveMessage response = co_await peer.call(1, Bytes(), buffer);
        co_await response.fetch(buffer);
        break;
      }
      case 12: {
        const ActiveMessage request = co_await worker.am_recv();
        co_await request.respond(request.header(), buffer);
        break;
      }
      case 13:
        co_await peer.confirm_cancelled();
        break;
      case 14:
        // Not a write: the mock is in this process, and may give any address as its own.
        co_await peer.read(mocks_lease(peer), 0, buffer,
                           {.notice_data = Bytes(buffer).first(size % kib)});
        break;
      case 15:
        co_await peer.fetch_add(mocks_lease(peer), 0, 1);
        break;
      default:
        co_await peer.close();
    }
  } catch (const Error& error) {
    require(is_printable(error.what()), "the message is printable");
  }
}

void send_any(MockPeer& mock, Input& input, FrameType type) {
  // The last is the first id that the worker gives to a send.
  const auto word = [&] {
    return input.word({0, 1, 2, 7, 8, granted, 9 * kib, std::uint64_t{1} << 32U});
  };
  const std::uint8_t flags = input.byte();
  const std::uint64_t first =
      input.below(2) == 0 ? word() : input.word({lease_id, lease_block, others_lease_id});
  // An active message starts as a call or a response whose header is only the call's id.
  const bool is_of_call =
      (type == FrameType::active || type == FrameType::am_rts) && flags % 4 >= 2;
  const auto role = flags % 2 == 0 ? detail::AmRole::call : detail::AmRole::response;
  detail::Encoder body;
  for (std::size_t count = usual_words(type) + (is_of_call ? 1 : 0); count != 0; --count) {
    body.number(word());
  }
  if (flags >= 0x80) {
    body.bytes(pattern(word() % ((32 * kib) - body.view().size())));
  }
  mock.send(type, is_of_call ? detail::ActiveWord(1, sizeof first, role).word() : first,
            body.view(), flags);
}

void run(Input input) {
  static const Context framed({.direct_access = false});
  // Only a worker with direct access reads `lease` frames.
  static const Context direct({.direct_access = true});
  const Context& context = input.below(2) == 0 ? framed : direct;
  const ContextOptions options{.transports = input.below(4) == 0 ? Transport::tcp : Transport::shm};
  Node server(context, {.unmatched_budget = input.below(2) == 0 ? 64 * mib : 64 * kib});
  Exposed exposed(server, {.name = "", .backing = Backing::registered}, granted + (2 * guard),
                  all_rights, {.offset = guard, .size = granted, .allow_messages = true});
  const Exposed other(server, {.name = "", .backing = Backing::registered}, small);
  const Descriptor grant = exposed.grant.descriptor();
  MockPeer mock(options, grant);
  Endpoint peer = server.await(server.accept());
  const Ends others = join(server, server);
  Leased leased(server, peer, others.near);
  mock.send(FrameType::import, detail::data_of(grant).grant_id, mock.proof_for(grant));
  mock.send(FrameType::target, detail::data_of(grant).grant_id);
  mock.give_credit(64 * kib);
  const RemoteMemory memory = peer.import(detail::make_descriptor(
      {.kind = Descriptor::Kind::grant,
       .worker = {.worker_id = MockPeer::worker_id(), .transports = {}, .addresses = {}}}));

  std::array<std::optional<Scope>, 4> tasks;
  for (int steps = 0; steps < 100 && input.has_more(); ++steps) {
    const std::size_t choice = input.below(frame_types + operation_kinds + 6);
    if (choice < frame_types) {
      send_any(mock, input, static_cast<FrameType>(choice + 1));
    } else if (choice < frame_types + operation_kinds) {
      const std::size_t size = input.word({8, 9 * kib, granted}) % (64 * kib);
      tasks.at(input.below(tasks.size()))
          .emplace(server)
          .spawn(operate(server, peer, memory, choice - frame_types, size));
    } else if (choice == frame_types + operation_kinds) {
      server.await(exposed.grant.revoke());
    } else if (choice == frame_types + operation_kinds + 1) {
      leased.revoke();
    } else {
      mock.exchange();
    }
  }
  mock.exchange();
  require(server.unmatched_bytes() <= 64 * mib, "it keeps to its budget");
  server.stop();
  settle();
  for (const std::optional<Scope>& each : tasks) {
    require(!each || each->size() == 0, "every operation ends");
  }
  require(is_blank(exposed.bytes.first(guard)), "the bytes before the grant");
  require(is_blank(exposed.bytes.last(guard)), "the bytes after the grant");
  require(is_blank(other.bytes), "another grant");
  require(leased.is_blank_outside_the_lease(), "the bytes outside the lease");
}

}  // namespace
}  // namespace verbline::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbline::test::run({data, size});
  return 0;
}
