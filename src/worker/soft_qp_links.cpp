#include "worker/soft_qp_links.hpp"

#include <optional>
#include <utility>

#include "connect/connector.hpp"

namespace verbline::detail {
namespace {

std::optional<std::uint64_t> qp_number_for(const SoftDevice& device, const Identity& identity) {
  if (identity.credential == Credential::raw_queue_pair) {
    return device.number_for_raw_id(identity.object_id);
  }
  return identity.object_id;
}

}  // namespace

AuthPolicy policy_for_queue_pair(const SoftDevice* device, const Identity& identity) {
  const auto number = device != nullptr ? qp_number_for(*device, identity) : std::nullopt;
  const auto credentials = number ? device->credentials_for(*number) : std::nullopt;
  if (identity.credential == Credential::queue_pair) {
    if (!credentials) {
      throw make_error(Errc::rejected, "the queue pair is gone");
    }
    return {.key = psk_of(credentials->secret)};
  }
  if (!credentials || !credentials->raw_psn) {
    throw make_error(Errc::access_denied, "no queue pair there has that number and PSN");
  }
  return {.key = raw_key(static_cast<std::uint32_t>(*number), *credentials->raw_psn)};
}

void attach_responder(SoftDevice& device, const Identity& identity, EstablishedLink link) {
  const auto number = static_cast<std::uint32_t>(qp_number_for(device, identity).value_or(0));
  if (auto* qp = static_cast<SoftQp*>(device.find(number))) {
    qp->attach_responder(std::move(link));
  }
}

void connect_requester(ConnectionManager& manager, RequesterState& requester, std::stop_token stop,
                       ConnectionManager::Connect connect) {
  manager.connect_in_background(std::move(stop), std::move(connect),
                                [&requester](Result<HandshakeResult>& result) {
                                  if (result) {
                                    requester.on_connected(std::move(result.value().link));
                                  } else {
                                    requester.on_connect_failed(result.error());
                                  }
                                });
}

void set_dc_connector(SoftDevice& device, ConnectionManager* manager) {
  if (manager == nullptr) {
    device.connect_to_target = nullptr;
    return;
  }
  device.connect_to_target = [manager](RequesterState& requester, std::stop_token stop,
                                       const Descriptor& target) {
    connect_requester(*manager, requester, std::move(stop),
                      [target](const LocalInfo& local) { return connect_to(local, target); });
  };
}

}  // namespace verbline::detail
