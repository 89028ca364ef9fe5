#include "descriptor/payload.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <tuple>

#include "descriptor/transport_bits.hpp"
#include "util/codec.hpp"
#include "util/errors.hpp"
#include "util/records.hpp"

namespace verbline::detail {
namespace {

// Saved descriptors contain these numbers, so no number may be changed or reused. A kind's number
// is its position in this array, counted from 1.
constexpr std::array kinds{Descriptor::Kind::worker, Descriptor::Kind::grant,
                           Descriptor::Kind::queue_pair, Descriptor::Kind::dc_target};

constexpr std::uint8_t ipv4_record = 0x01;
constexpr std::uint8_t ipv6_record = 0x02;
constexpr std::uint8_t advertised_record = 0x03;
constexpr std::uint8_t worker_record = 0x81;
constexpr std::uint8_t secret_record = 0x82;
constexpr std::uint8_t grant_record = 0x83;
constexpr std::uint8_t queue_pair_record = 0x84;
constexpr std::uint8_t port_record = 0x85;
constexpr std::uint8_t dc_key_record = 0x86;

constexpr unsigned strict_flag = 1;
constexpr unsigned messages_flag = 2;
constexpr auto known_rights = static_cast<unsigned>(Access::read | Access::write | Access::atomic);

void put_worker(Encoder& out, const WorkerAddress& worker) {
  Encoder body;
  body.number(worker.worker_id);
  body.number(worker.network_id);
  body.number(to_bits(worker.transports));
  put_record<std::uint8_t>(out, worker_record, body.view());
}

void get_worker(Decoder& body, WorkerAddress& worker) {
  worker.worker_id = body.number<std::uint64_t>();
  worker.network_id = body.number<std::uint64_t>();
  worker.transports = transports_from_bits(body.number<std::uint8_t>());
}

void put_address(Encoder& out, const IpAddress& address) {
  Encoder body;
  body.number(address.port);
  if (address.family == IpAddress::Family::v4) {
    body.bytes(Bytes(address.bytes).first(IpAddress::v4_size));
    put_record<std::uint8_t>(out, ipv4_record, body.view());
  } else {
    body.bytes(address.bytes);
    body.number(address.scope);
    put_record<std::uint8_t>(out, ipv6_record, body.view());
  }
}

void get_address(Decoder& body, IpAddress::Family family, WorkerAddress& worker) {
  IpAddress address{.family = family, .port = body.number<std::uint16_t>()};
  const bool v4 = family == IpAddress::Family::v4;
  std::ranges::copy(body.bytes(v4 ? IpAddress::v4_size : address.bytes.size()),
                    address.bytes.begin());
  address.scope = v4 ? 0 : body.number<std::uint32_t>();
  if (worker.addresses.size() < WorkerAddress::max_addresses) {
    worker.addresses.push_back(address);
  }
}

void put_advertised(Encoder& out, const SocketAddress& address) {
  Encoder body;
  body.number(address.port());
  body.text(address.host());
  put_record<std::uint8_t>(out, advertised_record, body.view());
}

void get_advertised(Decoder& body, WorkerAddress& worker) {
  const auto port = body.number<std::uint16_t>();
  const std::string host = body.text();
  // The host goes into messages and to the resolver.
  if (host == printable(host) && worker.advertised.size() < WorkerAddress::max_advertised) {
    worker.advertised.emplace_back(host, port);
  }
}

void put_grant(Encoder& out, const DescriptorData& data) {
  Encoder body;
  body.number(data.grant_id);
  body.number(data.size);
  body.number(static_cast<std::uint8_t>(data.access));
  body.number(static_cast<std::uint8_t>((data.strict ? strict_flag : 0U) |
                                        (data.allow_messages ? messages_flag : 0U)));
  put_record<std::uint8_t>(out, grant_record, body.view());
}

void get_grant(Decoder& body, DescriptorData& data) {
  data.grant_id = body.number<std::uint64_t>();
  data.size = body.number<std::uint64_t>();
  data.access = static_cast<Access>(body.number<std::uint8_t>() & known_rights);
  const unsigned flags = body.number<std::uint8_t>();
  data.strict = (flags & strict_flag) != 0;
  data.allow_messages = (flags & messages_flag) != 0;
}

void put_queue_pair(Encoder& out, const DescriptorData& data) {
  Encoder body;
  body.number(data.queue_pair);
  body.number(data.psn);
  put_record<std::uint8_t>(out, queue_pair_record, body.view());
  if (data.hw_port) {
    Encoder port;
    encode(port, *data.hw_port);
    put_record<std::uint8_t>(out, port_record, port.view());
  }
  if (data.kind == Descriptor::Kind::dc_target) {
    put_record<std::uint8_t>(out, dc_key_record, bytes_of(data.dc_key));
  }
}

Error malformed(std::string_view how) {
  return make_error(Errc::bad_descriptor, "the descriptor is malformed: {}", how);
}

Error newer(std::string_view what, std::uint8_t number) {
  return make_error(Errc::version_mismatch,
                    "the descriptor is of a newer version: this Verbline does not know its {} {}",
                    what, number);
}

/// Returns false if the tag is unknown.
bool get_record(std::uint8_t tag, Decoder& body, DescriptorData& data) {
  switch (tag) {
    case ipv4_record:
      get_address(body, IpAddress::Family::v4, data.worker);
      break;
    case ipv6_record:
      get_address(body, IpAddress::Family::v6, data.worker);
      break;
    case advertised_record:
      get_advertised(body, data.worker);
      break;
    case worker_record:
      get_worker(body, data.worker);
      break;
    case secret_record:
      data.secret = body.array<std::tuple_size_v<Secret>>();
      break;
    case grant_record:
      get_grant(body, data);
      break;
    case queue_pair_record:
      data.queue_pair = body.number<std::uint32_t>();
      data.psn = body.number<std::uint32_t>();
      break;
    case port_record:
      decode(body, data.hw_port.emplace());
      break;
    case dc_key_record:
      data.dc_key = body.number<std::uint64_t>();
      break;
    default:
      return false;
  }
  return true;
}

}  // namespace

void encode(Encoder& out, const PortAddress& port) {
  out.bytes(port.gid);
  out.number(port.lid);
  out.number(port.mtu);
  out.number(port.read_depth);
}

void decode(Decoder& in, PortAddress& port) {
  port.gid = in.array<sizeof port.gid>();
  port.lid = in.number<std::uint16_t>();
  port.mtu = in.number<std::uint16_t>();
  port.read_depth = in.number<std::uint32_t>();
}

std::vector<std::byte> encode_payload(const DescriptorData& data) {
  Encoder out;
  out.number(static_cast<std::uint8_t>(std::ranges::find(kinds, data.kind) - kinds.begin() + 1));
  put_worker(out, data.worker);
  put_record<std::uint8_t>(out, secret_record, data.secret);
  if (data.kind == Descriptor::Kind::grant) {
    put_grant(out, data);
  } else if (data.has_queue()) {
    put_queue_pair(out, data);
  }
  for (const IpAddress& address : data.worker.addresses) {
    put_address(out, address);
  }
  for (const SocketAddress& address : data.worker.advertised) {
    put_advertised(out, address);
  }
  return {out.view().begin(), out.view().end()};
}

DescriptorData decode_payload(Bytes payload) {
  Decoder in(payload);
  const auto kind = in.number<std::uint8_t>();
  if (kind == 0) {
    throw malformed("it has no kind");
  }
  if (kind > kinds.size()) {
    throw newer("kind", kind);
  }
  DescriptorData data;
  data.kind = kinds[kind - 1U];
  const auto [seen, fault, last_tag] = read_records<std::uint8_t>(
      in, [&](std::uint8_t tag, Decoder& body) { return get_record(tag, body, data); });
  switch (fault) {
    case RecordsRead::Fault::unknown:
      throw newer("record", last_tag);
    case RecordsRead::Fault::too_short:
      throw malformed("a record is too short");
    case RecordsRead::Fault::repeated:
      throw malformed("a record is repeated");
    case RecordsRead::Fault::none:
      break;
  }
  if (!seen[worker_record] || !seen[secret_record] ||
      seen[grant_record] != (data.kind == Descriptor::Kind::grant) ||
      seen[queue_pair_record] != data.has_queue() ||
      seen[dc_key_record] != (data.kind == Descriptor::Kind::dc_target) ||
      (seen[port_record] && !seen[queue_pair_record])) {
    throw malformed("its records are not those of its kind");
  }
  return data;
}

}  // namespace verbline::detail
