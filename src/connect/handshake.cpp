#include "connect/handshake.hpp"

#include <unistd.h>

#include "descriptor/transport_bits.hpp"
#include "util/errors.hpp"

namespace verbline::detail {
namespace {

void encode(Encoder& out, const PeerInfo& side) {
  out.number(to_bits(side.transports));
  out.number(side.worker_id);
  out.number(side.place.network_id);
  out.number(side.place.pid_space_id);
  out.number(side.pid);
  out.bytes(side.nonce);
}

void decode(Decoder& in, PeerInfo& side) {
  const auto bits = in.number<std::uint8_t>();
  side.transports = transports_from_bits(bits);
  side.worker_id = in.number<std::uint64_t>();
  side.place.network_id = in.number<std::uint64_t>();
  side.place.pid_space_id = in.number<std::uint64_t>();
  side.pid = in.number<std::uint32_t>();
  side.nonce = in.array<sizeof(Secret)>();
  if (bits != to_bits(side.transports) || side.worker_id == 0) {
    in.reject();
  }
}

void encode_block(Encoder& out, Bytes block) {
  out.number(static_cast<std::uint16_t>(block.size()));
  out.bytes(block);
}

std::vector<std::byte> decode_block(Decoder& in) {
  const Bytes block = in.bytes(in.number<std::uint16_t>());
  return {block.begin(), block.end()};
}

template <class Enum>
Enum decode_enum(Decoder& in, Enum last) {
  const auto value = in.number<std::uint8_t>();
  if (value > static_cast<std::uint8_t>(last)) {
    in.reject();
    return last;
  }
  return static_cast<Enum>(value);
}

}  // namespace

PeerInfo PeerInfo::of(const LocalInfo& local_info, Transports transports) {
  return {.transports = transports,
          .worker_id = local_info.worker_id,
          .place = local_info.place,
          .pid = static_cast<std::uint32_t>(::getpid()),
          .nonce = random_value<Secret>()};
}

void encode(Encoder& out, const Hello& hello) {
  encode(out, hello.caller);
  out.number(static_cast<std::uint8_t>(hello.credential));
  out.number(hello.worker_id);
  out.number(hello.object_id);
}

void decode(Decoder& in, Hello& hello) {
  decode(in, hello.caller);
  hello.credential = decode_enum(in, Credential::listener_for_queue_pair);
  hello.worker_id = in.number<std::uint64_t>();
  hello.object_id = in.number<std::uint64_t>();
}

void encode(Encoder& out, const Challenge& challenge) { encode(out, challenge.answerer); }

void decode(Decoder& in, Challenge& challenge) { decode(in, challenge.answerer); }

void encode(Encoder& out, const Proof& proof) { out.bytes(proof.digest); }

void decode(Decoder& in, Proof& proof) { proof.digest = in.array<sizeof(Digest)>(); }

void encode(Encoder& out, const AuthReply& auth_reply) {
  out.number(static_cast<std::uint8_t>(auth_reply.refusal));
  out.text(auth_reply.reason);
  out.bytes(auth_reply.proof);
  out.number(static_cast<std::uint8_t>(auth_reply.may_send));
  out.number(auth_reply.socket_name);
}

void decode(Decoder& in, AuthReply& auth_reply) {
  auth_reply.refusal = decode_enum(in, Errc::unreachable);
  if (auth_reply.refusal != no_error && auth_reply.refusal != Errc::access_denied &&
      auth_reply.refusal != Errc::rejected && auth_reply.refusal != Errc::unreachable) {
    in.reject();
  }
  auth_reply.reason = printable(in.text());
  auth_reply.proof = in.array<sizeof(Digest)>();
  auth_reply.may_send = in.number<std::uint8_t>() != 0;
  auth_reply.socket_name = in.number<std::uint64_t>();
}

void encode(Encoder& out, const TransportRequest& choice) {
  out.number(static_cast<std::uint8_t>(choice.transport));
  out.text(choice.unavailable_reason);
  encode_block(out, choice.offer);
  encode_block(out, choice.queue_pairs);
  out.text(choice.verbs_failure);
}

void decode(Decoder& in, TransportRequest& choice) {
  choice.transport = decode_enum(in, Transport::verbs);
  choice.unavailable_reason = printable(in.text());
  choice.offer = decode_block(in);
  choice.queue_pairs = decode_block(in);
  choice.verbs_failure = printable(in.text());
}

Proofs::Proofs(const Digest& key, const Hello& hello, const Challenge& challenge) : key_(key) {
  Encoder transcript;
  encode(transcript, hello);
  encode(transcript, challenge);
  session_ = sha256(transcript.view());
}

std::string shm_unavailable_reason(const LocalInfo& local_info, Transports own, Transports peers,
                                   std::uint64_t peer_network_id) {
  if (!local_info.settings->transports.contains(Transport::shm)) {
    return local_info.settings->why_not(Transport::shm);
  }
  if (!own.contains(Transport::shm)) {
    return "the options of this connection leave it out";
  }
  if (!may_be_near(local_info.place.network_id, peer_network_id)) {
    return "the peer is on another host, or in another network namespace";
  }
  return peers.contains(Transport::shm) ? "" : "the peer does not offer it";
}

Error no_common_transport(Transports own, Transports peers, const std::string& unavailable_reason,
                          const std::string& verbs_failure) {
  if (!verbs_failure.empty()) {
    return make_error(Errc::unreachable, "verbs has failed, and tcp is not allowed: {}",
                      verbs_failure);
  }
  return make_error(Errc::unreachable,
                    "no transport is common to this side ({}) and the peer ({}); shm is out: {}",
                    to_string(own), to_string(peers), unavailable_reason);
}

}  // namespace verbline::detail
