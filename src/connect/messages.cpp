#include "connect/messages.hpp"

#include <algorithm>
#include <initializer_list>

#include "descriptor/transport_bits.hpp"
#include "util/errors.hpp"
#include "util/records.hpp"

namespace verbline::detail {
namespace {

constexpr std::uint8_t capabilities_record = 0x01;
constexpr std::uint8_t upgrade_record = 0x02;
constexpr std::uint8_t failure_record = 0x03;
constexpr std::uint8_t peer_record = 0x81;
constexpr std::uint8_t credential_record = 0x82;
constexpr std::uint8_t proof_record = 0x83;
constexpr std::uint8_t refusal_record = 0x84;
constexpr std::uint8_t rights_record = 0x85;
constexpr std::uint8_t transport_record = 0x86;
constexpr std::uint8_t descriptor_record = 0x87;

constexpr std::uint8_t may_send_flag = 1;

void put(Encoder& out, std::uint8_t tag, Bytes body) { put_record<std::uint16_t>(out, tag, body); }

/// Rejects `in` if a record is faulty, or if one of the `required` records is missing.
template <class Read>
RecordsRead read_message(Decoder& in, std::initializer_list<std::uint8_t> required,
                         const Read& read) {
  const RecordsRead result = read_records<std::uint16_t>(in, read);
  if (result.fault != RecordsRead::Fault::none ||
      !std::ranges::all_of(required, [&](std::uint8_t tag) { return result.seen[tag]; })) {
    in.reject();
  }
  return result;
}

void put_peer(Encoder& out, const PeerInfo& peer) {
  Encoder body;
  body.number(to_bits(peer.transports));
  body.number(peer.worker_id);
  body.number(peer.namespaces.network_id);
  body.number(peer.namespaces.pid_space_id);
  body.number(peer.pid);
  body.bytes(peer.nonce);
  put(out, peer_record, body.view());
  put(out, capabilities_record, bytes_of(peer.capabilities));
}

/// Returns false if the record is not one that `put_peer` writes.
bool get_peer(std::uint8_t tag, Decoder& body, PeerInfo& peer) {
  if (tag == capabilities_record) {
    peer.capabilities = body.number<std::uint64_t>();
    return true;
  }
  if (tag != peer_record) {
    return false;
  }
  peer.transports = transports_from_bits(body.number<std::uint8_t>());
  peer.worker_id = body.number<std::uint64_t>();
  peer.namespaces.network_id = body.number<std::uint64_t>();
  peer.namespaces.pid_space_id = body.number<std::uint64_t>();
  peer.pid = body.number<std::uint32_t>();
  peer.nonce = body.array<sizeof(Secret)>();
  if (peer.worker_id == 0) {
    body.reject();
  }
  return true;
}

Transport get_transport(Decoder& body) {
  const auto id = body.number<std::uint8_t>();
  if (id >= transport_bit_count) {
    body.reject();
    return {};
  }
  return static_cast<Transport>(id);
}

std::vector<std::byte> rest_of(const Decoder& body) {
  return {body.rest().begin(), body.rest().end()};
}

}  // namespace

void encode(Encoder& out, const Hello& hello) {
  put_peer(out, hello.client);
  Encoder body;
  body.number(static_cast<std::uint8_t>(hello.credential));
  body.number(hello.worker_id);
  body.number(hello.object_id);
  put(out, credential_record, body.view());
}

void decode(Decoder& in, Hello& hello) {
  hello = {.client = {.transports = {}, .capabilities = 0}};
  read_message(in, {peer_record, credential_record}, [&](std::uint8_t tag, Decoder& body) {
    if (tag != credential_record) {
      return get_peer(tag, body, hello.client);
    }
    hello.credential = static_cast<Credential>(body.number<std::uint8_t>());
    hello.worker_id = body.number<std::uint64_t>();
    hello.object_id = body.number<std::uint64_t>();
    if (hello.credential > Credential::listener_for_queue_pair) {
      body.reject();
    }
    return true;
  });
}

void encode(Encoder& out, const Challenge& challenge) { put_peer(out, challenge.server); }

void decode(Decoder& in, Challenge& challenge) {
  challenge = {.server = {.transports = {}, .capabilities = 0}};
  read_message(in, {peer_record}, [&](std::uint8_t tag, Decoder& body) {
    return get_peer(tag, body, challenge.server);
  });
}

void encode(Encoder& out, const Proof& proof) { put(out, proof_record, proof.digest); }

void decode(Decoder& in, Proof& proof) {
  read_message(in, {proof_record}, [&](std::uint8_t tag, Decoder& body) {
    if (tag == proof_record) {
      proof.digest = body.array<sizeof(Digest)>();
    }
    return tag == proof_record;
  });
}

void encode(Encoder& out, const AuthReply& reply) {
  if (reply.refusal != no_error) {
    Encoder body;
    body.number(static_cast<std::uint8_t>(reply.refusal));
    body.text(reply.reason);
    put(out, refusal_record, body.view());
    return;
  }
  put(out, proof_record, reply.proof);
  const std::uint8_t rights = reply.may_send ? may_send_flag : 0;
  put(out, rights_record, bytes_of(rights));
  if (reply.socket_name != 0) {
    put(out, upgrade_record, bytes_of(reply.socket_name));
  }
}

void decode(Decoder& in, AuthReply& reply) {
  reply = {};
  const RecordsRead result = read_message(in, {}, [&](std::uint8_t tag, Decoder& body) {
    switch (tag) {
      case refusal_record:
        reply.refusal = static_cast<Errc>(body.number<std::uint8_t>());
        reply.reason = printable(body.text());
        if (reply.refusal != Errc::access_denied && reply.refusal != Errc::rejected &&
            reply.refusal != Errc::unreachable) {
          body.reject();
        }
        return true;
      case proof_record:
        reply.proof = body.array<sizeof(Digest)>();
        return true;
      case rights_record:
        reply.may_send = (body.number<std::uint8_t>() & may_send_flag) != 0;
        return true;
      case upgrade_record:
        reply.socket_name = body.number<std::uint64_t>();
        return true;
      default:
        return false;
    }
  });
  if (result.seen[refusal_record] == result.seen[proof_record]) {
    in.reject();
  }
}

void encode(Encoder& out, const TransportRequest& request) {
  if (request.transport) {
    Encoder body;
    body.number(static_cast<std::uint8_t>(*request.transport));
    body.bytes(request.offer);
    put(out, transport_record, body.view());
  }
  for (const TransportRequest::Failure& failure : request.failures) {
    Encoder body;
    body.number(static_cast<std::uint8_t>(failure.transport));
    body.text(failure.reason);
    put(out, failure_record, body.view());
  }
  if (!request.queue_pair.empty()) {
    put(out, descriptor_record, request.queue_pair);
  }
}

void decode(Decoder& in, TransportRequest& request) {
  request = {};
  read_message(in, {}, [&](std::uint8_t tag, Decoder& body) {
    switch (tag) {
      case transport_record:
        request.transport = get_transport(body);
        request.offer = rest_of(body);
        return true;
      case failure_record:
        request.failures.push_back({get_transport(body), printable(body.text())});
        return true;
      case descriptor_record:
        request.queue_pair = rest_of(body);
        return true;
      default:
        return false;
    }
  });
}

}  // namespace verbline::detail
