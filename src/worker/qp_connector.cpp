#include "worker/qp_connector.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "connect/connector.hpp"
#include "descriptor/payload.hpp"
#include "net/resolver.hpp"
#include "util/held.hpp"
#include "worker/soft_qp_links.hpp"

// In the raw parameters of a software queue pair, the LID is the worker's TCP port, and the GID is
// its IP address in IPv6 form. If the worker has no TCP port, the LID is zero, and the second half
// of the GID is the worker's id.

namespace verbline::detail {
namespace {

constexpr std::size_t worker_id_offset = 8;

/// Machines that were resumed from one snapshot have equal ids, so the addresses count too.
bool may_be_remote(const WorkerAddress& worker, const LocalInfo& local) {
  return !may_share_network(worker.network_id, local.namespaces.network_id) ||
         !worker.advertised.empty() ||
         (worker.addresses.size() > 1 && !is_own_address(worker.addresses[1]));
}

ConnectionManager::Connect link_to(const Descriptor& peer, Transports wanted) {
  return [peer, wanted](const LocalInfo& local) {
    return connect_to(local, peer, {.transports = wanted});
  };
}

}  // namespace

QpConnector QpConnector::of(const QueuePair& queue_pair) {
  return {queue_pair.worker_, Ref(held(queue_pair.queue_pair_.ref(), "connecting", "queue pair"))};
}

hw::HwQpBase& QpConnector::for_rdma_cm() const {
  static_cast<void>(worker_->hw_device());
  return hardware_qp();
}

void QpConnector::check_kind(bool peer_is_hardware) const {
  if (peer_is_hardware != worker_->has_hw_device()) {
    throw qp_->describe(
        "connect",
        make_error(Errc::unreachable,
                   "{} queue pair is on a card and the other in software; leave verbs out of that "
                   "side's VERBLINE_TRANSPORTS to have both in software",
                   peer_is_hardware ? "the peer's" : "this"));
  }
}

DescriptorData QpConnector::describe() const {
  if (worker_->has_hw_device()) {
    // A hardware queue pair needs no listening socket, and the descriptor's secret is not used.
    const QueuePairParameters own = parameters();
    const LocalInfo& local = worker_->local_info();
    return {.kind = Descriptor::Kind::queue_pair,
            .worker = {.worker_id = local.worker_id,
                       .network_id = local.namespaces.network_id,
                       .transports = worker_->rdma_device()->transport,
                       .addresses = {}},
            .queue_pair = own.number,
            .psn = own.psn,
            .hw_port = ib::port_of(own)};
  }
  DescriptorData data = worker_->connection_manager("descriptor").served_address();
  const WorkerGuard locked(qp_->loop());
  data.kind = Descriptor::Kind::queue_pair;
  data.secret = static_cast<SoftQp&>(*qp_).allow_connections(false);
  data.queue_pair = qp_->number();
  data.psn = qp_->psn();
  return data;
}

QueuePairParameters QpConnector::parameters() const {
  if (worker_->has_hw_device()) {
    worker_->check_alive("parameters");
    const WorkerGuard locked(qp_->loop());
    return hardware_qp().parameters();
  }
  const WorkerAddress worker = worker_->connection_manager("parameters").served_address().worker;
  const WorkerGuard locked(qp_->loop());
  software_qp().allow_connections(true);
  QueuePairParameters parameters{.number = qp_->number(), .psn = qp_->psn()};
  if (worker.addresses.empty()) {
    std::memcpy(&parameters.gid[worker_id_offset], &worker.worker_id, sizeof worker.worker_id);
    return parameters;
  }
  // The first address is loopback. Use it only if there is no other address.
  const IpAddress address = worker.advertised.empty()
                                ? worker.addresses[worker.addresses.size() > 1 ? 1 : 0]
                                : resolve_now(worker.advertised.front()).front();
  parameters.gid = to_gid(address);
  parameters.lid = address.port;
  return parameters;
}

void QpConnector::connect(std::uint32_t number, std::uint32_t psn, bool peer_is_remote,
                          ConnectionManager::Connect connect_link,
                          const std::function<void(SoftRcQp&)>& take_link) const {
  ConnectionManager& manager = worker_->connection_manager("connect");
  manager.served_address();
  std::stop_token stop;
  {
    const WorkerGuard locked(qp_->loop());
    stop = software_qp().connect(number, psn, peer_is_remote);
    take_link(software_qp());
    qp_->loop().flush_outside_tasks();
  }
  if (!stop.stop_requested()) {
    connect_requester(manager, software_qp(), std::move(stop), std::move(connect_link));
  }
}

void QpConnector::connect(const Descriptor& peer, Transports wanted) const {
  if (peer.kind() != Descriptor::Kind::queue_pair) {
    throw qp_->describe("connect",
                        Error(Errc::invalid_argument, "the descriptor names no queue pair"));
  }
  const DescriptorData& data = data_of(peer);
  check_kind(data.hw_port.has_value());
  if (data.hw_port) {
    connect(ib::qp_parameters_at(*data.hw_port, data.queue_pair, data.psn));
    return;
  }
  connect(data.queue_pair, data.psn, may_be_remote(data.worker, worker_->local_info()),
          link_to(peer, wanted));
}

void QpConnector::connect(const QueuePairParameters& peer) const {
  // A hardware peer may have no GID, because on InfiniBand a LID is enough.
  if (peer.number > mask_of_24_bits || peer.psn > mask_of_24_bits ||
      (peer.gid == Gid{} && !worker_->has_hw_device())) {
    throw qp_->describe(
        "connect", Error(Errc::invalid_argument,
                         "the number and the PSN must have 24 bits, and the GID must not be zero"));
  }
  if (worker_->has_hw_device()) {
    worker_->check_alive("connect");
    const WorkerGuard locked(qp_->loop());
    hardware_qp().connect(peer);
    return;
  }
  check_kind(peer.mtu != 0);
  const bool is_remote = peer.lid != 0 && !is_own_address(from_gid(peer.gid, peer.lid));
  connect(peer.number, peer.psn, is_remote, [peer](const LocalInfo& local) {
    ClientParams params{.identity = {.credential = Credential::raw_queue_pair},
                        .key = raw_key(peer.number, peer.psn)};
    params.identity.object_id = raw_id(params.key);
    if (peer.lid != 0) {
      return connect_to(local, from_gid(peer.gid, peer.lid).socket_address(), std::move(params));
    }
    WorkerAddress worker;
    worker.transports = local.settings->transports_over(SocketKind::local);
    std::memcpy(&worker.worker_id, &peer.gid[worker_id_offset], sizeof worker.worker_id);
    return connect_to(local, std::move(worker), std::move(params));
  });
}

std::vector<std::byte> QpConnector::connect_payload() const {
  worker_->check_alive("connect");
  {
    const WorkerGuard locked(qp_->loop());
    qp_->check_unconnected();
  }
  // Over a network, the handshake's own connection carries both directions. So the peer needs this
  // worker's address only if it is on this host.
  DescriptorData data = describe();
  std::erase_if(data.worker.addresses, std::not_fn(&IpAddress::is_loopback));
  data.worker.advertised.clear();
  return encode_payload(data);
}

void QpConnector::connect_as(LinkParams::Role role, HandshakeResult handshake,
                             Transports wanted) const {
  const Descriptor peer = make_descriptor(decode_payload(handshake.queue_pair));
  const DescriptorData& data = data_of(peer);
  EstablishedLink& link = handshake.link;
  std::vector<std::byte> private_data = std::move(link.private_data);
  if (link.link == nullptr || peer.kind() != Descriptor::Kind::queue_pair || data.hw_port ||
      worker_->has_hw_device()) {
    connect(peer, wanted);
  } else {
    connect(data.queue_pair, data.psn, false, link_to(peer, wanted), [&](SoftRcQp& qp) {
      worker_->connection_manager("connect").inject_faults(link);
      role == LinkParams::Role::client ? qp.on_connected(std::move(link))
                                       : qp.use_accepted_link(std::move(link));
    });
  }
  const WorkerGuard locked(qp_->loop());
  qp_->set_private_data(std::move(private_data));
}

Task<> QpConnector::connect_through(QpConnector self, SocketAddress listener, std::string key,
                                    ClientParams params) {
  WorkerCore& worker = *self.worker_;
  params.purpose =
      worker.has_hw_device() ? Purpose::hardware_queue_pair : Purpose::software_queue_pair;
  params.queue_pair = self.connect_payload();
  const Transports wanted = params.transports;
  Task<HandshakeResult> handshake =
      connect_to_listener(worker.local_info(), listener, std::move(key), std::move(params));
  Result<HandshakeResult> result = co_await as_result(worker.unless_stopped(std::move(handshake)));
  if (!result) {
    throw in_context("connect to " + printable(to_string(listener)), result.error());
  }
  self.connect_as(LinkParams::Role::client, std::move(result).value(), wanted);
}

}  // namespace verbline::detail
