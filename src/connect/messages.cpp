#include "connect/messages.hpp"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <verbline/endpoint.hpp>

#include "descriptor/transport_bits.hpp"
#include "util/errors.hpp"
#include "util/records.hpp"

namespace verbline::detail {
namespace {

constexpr std::uint8_t capabilities_record = 0x01;
constexpr std::uint8_t upgrade_record = 0x02;
constexpr std::uint8_t failure_record = 0x03;
constexpr std::uint8_t loopback_record = 0x04;
constexpr std::uint8_t peer_record = 0x81;
constexpr std::uint8_t purpose_record = 0x82;
constexpr std::uint8_t private_data_record = 0x83;
constexpr std::uint8_t refusal_record = 0x84;
constexpr std::uint8_t rights_record = 0x85;
constexpr std::uint8_t transport_record = 0x86;
constexpr std::uint8_t descriptor_record = 0x87;

constexpr std::uint8_t may_send_flag = 1;

constexpr std::array refusals{Errc::timed_out, Errc::access_denied, Errc::rejected,
                              Errc::unreachable, Errc::queue_full};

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
  body.number(static_cast<std::uint8_t>(peer.encryption));
  put(out, peer_record, body.view());
  put(out, capabilities_record, bytes_of(peer.capabilities));
  if (peer.loopback) {
    put(out, loopback_record, bytes_of(*peer.loopback));
  }
}

/// Returns false if the record is not one that `put_peer` writes.
bool get_peer(std::uint8_t tag, Decoder& body, PeerInfo& peer) {
  if (tag == capabilities_record) {
    peer.capabilities = body.number<std::uint64_t>();
    return true;
  }
  if (tag == loopback_record) {
    peer.loopback = {.client = body.number<std::uint16_t>(),
                     .server = body.number<std::uint16_t>()};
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
  peer.encryption = static_cast<Encryption>(body.number<std::uint8_t>());
  if (peer.worker_id == 0 || peer.encryption > Encryption::off) {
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

void put_private_data(Encoder& out, Bytes data) {
  if (!data.empty()) {
    put(out, private_data_record, data);
  }
}

std::vector<std::byte> get_private_data(Decoder& body) {
  if (body.rest().size() > max_private_data) {
    body.reject();
  }
  return rest_of(body);
}

}  // namespace

void encode(Encoder& out, const Hello& hello) {
  put_peer(out, hello.client);
  put(out, purpose_record, bytes_of(hello.purpose));
  put_private_data(out, hello.private_data);
}

void decode(Decoder& in, Hello& hello) {
  hello = {.client = {.transports = {}, .capabilities = 0}};
  read_message(in, {peer_record, purpose_record}, [&](std::uint8_t tag, Decoder& body) {
    switch (tag) {
      case purpose_record:
        hello.purpose = static_cast<Purpose>(body.number<std::uint8_t>());
        if (hello.purpose > Purpose::hardware_queue_pair) {
          body.reject();
        }
        return true;
      case private_data_record:
        hello.private_data = get_private_data(body);
        return true;
      default:
        return get_peer(tag, body, hello.client);
    }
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
  put_peer(out, reply.server);
  const std::uint8_t rights = reply.may_send ? may_send_flag : 0;
  put(out, rights_record, bytes_of(rights));
  if (reply.socket_name != 0) {
    put(out, upgrade_record, bytes_of(reply.socket_name));
  }
}

void decode(Decoder& in, AuthReply& reply) {
  reply = {.server = {.transports = {}, .capabilities = 0}};
  const RecordsRead result = read_message(in, {}, [&](std::uint8_t tag, Decoder& body) {
    switch (tag) {
      case refusal_record:
        reply.refusal = static_cast<Errc>(body.number<std::uint8_t>());
        reply.reason = printable(body.text());
        if (std::ranges::find(refusals, reply.refusal) == refusals.end()) {
          body.reject();
        }
        return true;
      case rights_record:
        reply.may_send = (body.number<std::uint8_t>() & may_send_flag) != 0;
        return true;
      case upgrade_record:
        reply.socket_name = body.number<std::uint64_t>();
        return true;
      default:
        return get_peer(tag, body, reply.server);
    }
  });
  if (result.seen[refusal_record] == result.seen[peer_record]) {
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
  put_private_data(out, request.private_data);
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
      case private_data_record:
        request.private_data = get_private_data(body);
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
