#include "dropin/cm/cm_id.hpp"

#include <utility>

#include "net/tcp_socket.hpp"

// The life of an id up to its connection: binding, resolving and listening.

namespace verbline::detail::dropin {
namespace {

/// librdmacm keeps its ids in a table of this size.
constexpr std::uint32_t handle_count = 65536;

constexpr std::uint16_t first_ephemeral_port = 32768;
constexpr std::uint16_t ephemeral_ports = 28232;

/// Null if another process has the port.
std::shared_ptr<CmPort> find_or_claim(Service service) {
  auto& ports = CmTable::get().ports;
  if (const auto found = ports.find(service.number); found != ports.end()) {
    return found->second.lock();
  }
  std::unique_ptr<Fabric::Claim> claim = Runtime::get().fabric().claim(service);
  if (claim == nullptr) {
    return nullptr;
  }
  auto port = std::make_shared<CmPort>(std::move(claim));
  ports.emplace(service.number, port);
  return port;
}

/// The address from which this host reaches `to`. Throws if the device may not go there.
IpAddress source_for(const IpAddress& to) {
  const bool is_own = is_own_address(to);
  if (!is_own && adapter().run.key.empty()) {
    refuse(EHOSTUNREACH, "it is another host, which needs VERBLINE_RUN_KEY");
  }
  std::optional<IpAddress> source = is_own ? to : source_address_for({to});
  if (!source || !adapter().settings->allows_local(*source)) {
    refuse(ENODEV, "no interface that VERBLINE_INTERFACES allows leads there");
  }
  source->port = 0;
  return *source;
}

}  // namespace

CmTable& CmTable::get() {
  static CmTable* table = nullptr;
  if (table == nullptr || table->generation.forked()) {
    const CmTable* parents = std::exchange(table, new CmTable);
    table->inherited = parents;
  }
  return *table;
}

CmId& CmTable::add(CmChannel& channel, std::uint32_t space, bool is_datagram) {
  if (ids.size() == handle_count) {
    refuse(ENOMEM, "the process has {} rdma_cm ids already", handle_count);
  }
  do {
    last_handle = (last_handle + 1) % handle_count;
  } while (ids.contains(last_handle));
  return *ids.emplace(last_handle, std::make_unique<CmId>(last_handle, channel, space, is_datagram))
              .first->second;
}

CmId::CmId(std::uint32_t handle, CmChannel& channel, std::uint32_t space, bool is_datagram)
    : handle_(handle),
      channel_(&channel),
      space_(space),
      is_datagram_(is_datagram),
      own_{.psn = random_psn()},
      timewait_(Runtime::get().loop(), *this),
      retry_timer_(Runtime::get().loop(), *this),
      last_completions_(Runtime::get().loop(), [this] { report_disconnected(); }) {}

CmId::~CmId() {
  connecting_.request_stop();
  CmTable& table = CmTable::get();
  for (const CmEvent& unread :
       channel_->extract_if([this](const CmEvent& each) { return each.id == this; })) {
    // The program will never know of this connection.
    if (unread.response.id != handle_) {
      table.ids.extract(unread.response.id);
    }
  }
  if (port_ != nullptr) {
    port_->remove(*this);
    if (port_.use_count() == 1) {
      table.ports.erase(Service::cm_port(space_, source_.port).number);
    }
  }
}

void CmId::expect(State state, const char* command) const {
  if (state_ != state) {
    refuse(EINVAL, "the id is not in the state for {}", command);
  }
}

void CmId::claim_port(IpAddress& address) {
  if (address.port != 0) {
    std::shared_ptr<CmPort> port = find_or_claim(Service::cm_port(space_, address.port));
    if (port == nullptr) {
      refuse(EADDRINUSE, "another process has the port {}", address.port);
    }
    port->check_free(*this, address, false);
    port_ = std::move(port);
    return;
  }
  const auto first = random_value<std::uint16_t>();
  for (unsigned tried = 0; port_ == nullptr; ++tried) {
    if (tried == ephemeral_ports) {
      refuse(EADDRNOTAVAIL, "all ephemeral ports are taken");
    }
    address.port =
        static_cast<std::uint16_t>(first_ephemeral_port + ((first + tried) % ephemeral_ports));
    if (const Service service = Service::cm_port(space_, address.port);
        !CmTable::get().ports.contains(service.number)) {
      port_ = find_or_claim(service);
    }
  }
}

void CmId::bind(IpAddress address) {
  expect(State::idle, "rdma_bind_addr");
  if (!address.is_wildcard() && !is_own_address(address)) {
    refuse(EADDRNOTAVAIL, "{} is no address of this host", to_string(address));
  }
  if (!address.is_wildcard() && !adapter().settings->allows_local(address)) {
    refuse(ENODEV, "{} is on an interface that VERBLINE_INTERFACES leaves out", to_string(address));
  }
  claim_port(address);
  port_->add(*this);
  source_ = address;
  state_ = State::bound;
}

void CmId::resolve_address(const std::optional<IpAddress>& from, IpAddress to) {
  if (state_ == State::idle) {
    bind(from.value_or(IpAddress::wildcard(to.family)));
  }
  expect(State::bound, "rdma_resolve_addr");
  if (to.is_wildcard()) {
    to.bytes = IpAddress::loopback(to.family).bytes;
  }
  try {
    const IpAddress routed = source_for(to);
    if (source_.is_wildcard()) {
      const std::uint16_t port = std::exchange(source_, routed).port;
      source_.port = port;
    }
  } catch (const Error& error) {
    Runtime::get().loop().log().write(LogLevel::info, "rdma_cm cannot resolve {}: {}",
                                      to_string(to), error.what());
    report(CmEventType::address_error, -error.code().value());
    return;
  }
  destination_ = to;
  state_ = State::address_resolved;
  report(CmEventType::address_resolved);
}

void CmId::resolve_route() {
  expect(State::address_resolved, "rdma_resolve_route");
  state_ = State::route_resolved;
  report(CmEventType::route_resolved);
}

void CmId::listen() {
  if (state_ == State::idle) {
    bind(IpAddress::wildcard(IpAddress::Family::v4));
  }
  expect(State::bound, "rdma_listen");
  port_->check_free(*this, source_, true);
  port_->listen();
  state_ = State::listening;
}

void CmId::migrate(CmChannel& channel) {
  CmChannel& old = *std::exchange(channel_, &channel);
  for (const CmEvent& unread :
       old.extract_if([this](const CmEvent& each) { return each.id == this; })) {
    // The id of a connection that the program has not heard of follows its listener.
    CmTable::get().ids.at(unread.response.id)->channel_ = &channel;
    channel.push(unread);
  }
}

rdma_ucm_event_resp CmId::event(CmEventType type, int status) const noexcept {
  rdma_ucm_event_resp response{};
  response.id = handle_;
  response.event = static_cast<std::uint32_t>(type);
  response.status = static_cast<std::uint32_t>(status);
  return response;
}

void CmId::report(const rdma_ucm_event_resp& response) {
  if (uid == 0) {
    early_event_ = response;
  } else {
    channel_->push({this, response});
  }
}

}  // namespace verbline::detail::dropin
