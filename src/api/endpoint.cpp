#include <utility>
#include <verbline/endpoint.hpp>

#include "endpoint/connection.hpp"
#include "endpoint/rma/import.hpp"
#include "endpoint/worker_tables.hpp"
#include "util/held.hpp"

namespace verbline {

using detail::WorkerGuard;

namespace {

const detail::LinkTraits& traits_of(const detail::Connection& connection) {
  if (connection.is_tombstone()) {
    throw connection.describe("transport of", connection.cause());
  }
  return connection.traits();
}

}  // namespace

Error detail::closed_meanwhile(PeerId peer) {
  return Error(Errc::closed,
               fmt::format("while_connected: the connection to peer {} was closed",
                           static_cast<std::uint64_t>(peer)),
               peer);
}

std::uint64_t RemoteMemory::size() const {
  const detail::Import& import = held(import_, "size", "remote memory");
  const WorkerGuard locked(import.connection().worker_lock());
  return import.bounds().size;
}

Access RemoteMemory::access() const {
  const detail::Import& import = held(import_, "access", "remote memory");
  const WorkerGuard locked(import.connection().worker_lock());
  return import.bounds().rights;
}

AccessPath RemoteMemory::path() const {
  const detail::Import& import = held(import_, "path", "remote memory");
  const WorkerGuard locked(import.connection().worker_lock());
  return import.path();
}

Endpoint& Endpoint::operator=(Endpoint&& other) noexcept {
  Endpoint old(std::move(other));
  std::swap(connection_, old.connection_);
  std::swap(owner_, old.owner_);
  return *this;
}

Endpoint::~Endpoint() {
  if (connection_ && owner_) {
    const WorkerGuard locked(connection_->worker_lock());
    connection_->disown();
  }
}

RemoteMemory Endpoint::import(const Descriptor& descriptor) {
  detail::Connection& connection = held(connection_, "import", "endpoint");
  const auto refusal = [&](const char* why) {
    return connection.describe("import from", Error(Errc::invalid_argument, why));
  };
  if (descriptor.kind() != Descriptor::Kind::grant) {
    throw refusal("the descriptor names no grant");
  }
  if (!connection.peer_caps().grants) {
    throw refusal("a UCX peer has no grants; import its UcxKey");
  }
  if (!connection.is_tombstone() &&
      connection.session().peer_worker_id != detail::data_of(descriptor).worker.worker_id) {
    throw refusal("the grant is another worker's");
  }
  const WorkerGuard locked(connection.worker_lock());
  return RemoteMemory(detail::make_ref<detail::Import>(connection, detail::data_of(descriptor)));
}

RemoteMemory Endpoint::leased_memory(const LeaseKey& key) {
  detail::Connection& connection = held(connection_, "leased_memory", "endpoint");
  const detail::LeaseKeyData& data = detail::Internals::of(key);
  const auto refusal = [&](const char* why) {
    return connection.describe("leased_memory of", Error(Errc::invalid_argument, why));
  };
  if (!detail::is_lease_id(data.lease_id) ||
      data.rights > static_cast<std::uint64_t>(Access::read | Access::write | Access::atomic)) {
    throw refusal("the key names no lease");
  }
  if (!connection.peer_caps().grants) {
    throw refusal("a UCX peer has no leases");
  }
  if (!connection.is_tombstone() && connection.session().peer_worker_id != data.worker_id) {
    throw refusal("the lease is another worker's");
  }
  const WorkerGuard locked(connection.worker_lock());
  return RemoteMemory(detail::make_ref<detail::Import>(connection, data));
}

std::size_t Endpoint::tag_discard(Tag tag, TagMask mask) {
  const detail::Connection& connection = held(connection_, "tag_discard", "endpoint");
  if (!connection.peer_caps().names_sender) {
    throw connection.describe(
        "tag_discard from",
        detail::make_error(Errc::unsupported,
                           "{} does not name a tag's sender; ask the worker instead",
                           connection.peer_caps().protocol_name));
  }
  const WorkerGuard locked(connection.worker_lock());
  // An endpoint with the id `none` has no peer, but its filter would match every peer.
  if (!connection.has_tables() || connection.is_anonymous()) {
    return 0;
  }
  return connection.tables().tags().discard({.tag = tag, .mask = mask, .sender = connection.id()});
}

void Endpoint::abort() noexcept {
  if (connection_) {
    const WorkerGuard locked(connection_->worker_lock());
    connection_->abort("this side aborted the connection");
  }
}

bool Endpoint::is_open() const noexcept {
  const WorkerGuard locked(connection_ ? connection_->worker_lock() : nullptr);
  return connection_ && connection_->is_open();
}

PeerId Endpoint::id() const noexcept { return connection_ ? connection_->id() : PeerId::none; }

std::string Endpoint::name() const { return held(connection_, "name", "endpoint").name(); }

Transport Endpoint::transport() const {
  return traits_of(held(connection_, "transport", "endpoint")).transport;
}

bool Endpoint::is_encrypted() const {
  return traits_of(held(connection_, "is_encrypted", "endpoint")).is_encrypted;
}

Bytes Endpoint::private_data() const {
  return held(connection_, "private_data", "endpoint").private_data();
}

std::string Endpoint::transport_reason() const {
  return held(connection_, "transport_reason", "endpoint").reason();
}

EndpointCounters Endpoint::counters() const {
  const detail::Connection& connection = held(connection_, "counters", "endpoint");
  const WorkerGuard locked(connection.worker_lock());
  return connection.counters();
}

}  // namespace verbline
