#include "qp/offloads.hpp"

#include <ostream>

namespace verbline::test {

std::ostream& operator<<(std::ostream& out, Role role) {
  constexpr std::array names{"a send's source",    "a write's source", "what the peer reads",
                             "a receive's buffer", "a read's buffer",  "what the peer writes"};
  return out << "as " << names[static_cast<std::size_t>(role)];
}

Outcome OffloadTest::configure(const Mkey& mkey, const MkeyConfig& config) {
  return requester.run(WorkRequest::configure_mkey(mkey.key(), config));
}

Mkey OffloadTest::mapped(LocalBuffer memory, MkeyConfig config) {
  Mkey mkey(requester.domain,
            {.signature = config.signature.has_value(), .crypto = config.crypto.has_value()});
  config.access = config.access.value_or(mkey_rights);
  config.list = {&memory, 1};
  requester.start(WorkRequest::configure_mkey(mkey.key(), config)).get();
  return mkey;
}

bool OffloadTest::lacks_remote_key(const Mkey& mkey) {
  const bool lacks = mkey.support() == Support::emulated && departs(Departure::no_remote_mkeys);
  EXPECT_TRUE(!lacks || says(OUTCOME(mkey.remote()), Errc::unsupported, "grant the mkey"));
  return lacks;
}

std::span<const Role> OffloadTest::roles(const Mkey& mkey, bool outward) {
  using enum Role;
  static constexpr std::array all{send_source,    write_source, read_by_peer,
                                  receive_buffer, read_buffer,  written_by_peer};
  return std::span(all).subspan(outward ? 0 : 3, lacks_remote_key(mkey) ? 2 : 3);
}

Outcome OffloadTest::transfer(Role role, const Mkey& mkey, std::uint64_t offset,
                              MutableBytes wire) {
  const MemoryRegion far = responder.domain.register_memory(wire, all_rights);
  const LocalBuffer near = mkey.local(offset, wire.size());
  switch (role) {
    case Role::send_source: {
      auto receive = responder.start_receive(far.local());
      const Outcome outcome = requester.run(WorkRequest::send(near));
      EXPECT_TRUE(outcome.error || receive.get().length == wire.size());
      return outcome;
    }
    case Role::receive_buffer: {
      auto receive = requester.start_receive(near);
      const Outcome sent = responder.run(WorkRequest::send(far.local()));
      const Outcome outcome = receive.outcome();
      const bool is_heard =
          mkey.support() == Support::native || !departs(Departure::staged_receive_is_acknowledged);
      EXPECT_EQ(sent.error.has_value(), outcome.error && is_heard) << sent.message();
      EXPECT_TRUE(outcome.error || receive.get().length == wire.size());
      return outcome;
    }
    case Role::write_source:
      return requester.run(WorkRequest::write(near, far.remote()));
    case Role::read_buffer:
      return requester.run(WorkRequest::read(near, far.remote()));
    case Role::read_by_peer:
      return responder.run(WorkRequest::read(far.local(), mkey.remote(offset)));
    default:
      return responder.run(WorkRequest::write(far.local(), mkey.remote(offset)));
  }
}

Status OffloadTest::refusal(Role role, Status local) {
  return role == Role::read_by_peer || role == Role::written_by_peer ? Status::remote_access_error
                                                                     : local;
}

Buffer OffloadTest::wire_of(const Mkey& mkey) {
  Buffer wire = blank(mkey.size());
  if (const Outcome outcome = transfer(Role::write_source, mkey, 0, wire); outcome.error) {
    throw Error(*outcome.error);
  }
  return wire;
}

}  // namespace verbline::test
