#include "worker/soft_qp_links.hpp"

#include <optional>
#include <utility>

#include "connect/client_handshake.hpp"

namespace verbline::detail {

Digest raw_key(std::uint32_t number, std::uint32_t psn) {
  const auto identity = soft::identity(number, psn);
  return sha256(bytes_of(identity));
}

AuthPolicy policy_for_queue_pair(const SoftDevice* device, const Hello& hello) {
  const auto credentials =
      device != nullptr ? device->credentials_for(hello.object_id) : std::nullopt;
  if (hello.credential == Credential::queue_pair) {
    if (!credentials) {
      throw make_error(Errc::unreachable, "the queue pair is gone");
    }
    return {.key = sha256(credentials->secret)};
  }
  // A wrong QP number gets the same refusal as a wrong PSN, so that a client cannot guess the two
  // separately.
  return {.key = credentials && credentials->raw_psn
                     ? raw_key(static_cast<std::uint32_t>(hello.object_id), *credentials->raw_psn)
                     : random_value<Digest>()};
}

void attach_responder(SoftDevice& device, const Hello& hello, EstablishedLink link) {
  if (auto* qp = static_cast<SoftQp*>(device.find(static_cast<std::uint32_t>(hello.object_id)))) {
    qp->attach_responder(std::move(link));
  }
}

void connect_requester(ConnectionManager& manager, RequesterState& requester, std::stop_token stop,
                       ConnectionManager::Connect connect) {
  manager.connect_in_background(std::move(stop), std::move(connect),
                                [&requester](Result<HandshakeResult>& result) {
                                  if (result) {
                                    requester.attach_requester(std::move(result.value().link));
                                  } else {
                                    requester.lose_requester(result.error());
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
                      [target](Loop& loop, const LocalInfo& local) {
                        return connect_to(loop, local, target, {});
                      });
  };
}

}  // namespace verbline::detail
