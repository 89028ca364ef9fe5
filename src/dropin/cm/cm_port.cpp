#include "dropin/cm/cm_port.hpp"

#include <algorithm>

#include "dropin/cm/cm_id.hpp"

namespace verbline::detail::dropin {
namespace {

/// Whether an id that is bound to `bound` also has `address`.
bool covers(const CmId& id, const IpAddress& bound, const IpAddress& address) noexcept {
  if (!bound.is_wildcard()) {
    return bound.is_same_host(address);
  }
  return bound.family == address.family ||
         (bound.family == IpAddress::Family::v6 && !id.options.is_one_family);
}

}  // namespace

void CmPort::check_free(const CmId& id, const IpAddress& address, bool listens) const {
  for (const CmId* other : ids_) {
    const bool may_share = id.options.reuses_address && other->options.reuses_address && !listens &&
                           !other->is_listening();
    if (other != &id && !may_share &&
        (covers(id, address, other->source()) || covers(*other, other->source(), address))) {
      refuse(EADDRINUSE, "another id is bound to {}", to_string(other->source()));
    }
  }
}

void CmPort::listen() {
  const auto on_link = [this](std::uint32_t /*object*/, EstablishedLink established_link) {
    auto owner = std::make_unique<CmLink>(Runtime::get().loop(), static_cast<Handler&>(*this));
    CmLink& link = *owner;
    links_.emplace(&link, std::move(owner));
    link.attach(std::move(established_link));
  };
  if (!claim_->is_listening() &&
      !claim_->listen({.has = [](std::uint32_t /*object*/) { return true; }, .on_link = on_link})) {
    refuse(EADDRINUSE, "other programs have all the TCP ports that this listener could use");
  }
}

void CmPort::on_message(CmLink& link, CmMessageType type, const CmMessage& message) {
  if (type != CmMessageType::request) {
    violation("it began an rdma_cm connection with a message of type {}", static_cast<int>(type));
  }
  const IpAddress wanted = from_gid(message.destination);
  const auto listener = std::ranges::find_if(ids_, [&](const CmId* id) {
    return id->is_listening() && covers(*id, id->source(), wanted);
  });
  if (listener != ids_.end()) {
    (*listener)->on_request(links_.at(&link), message);
    links_.erase(&link);
  } else if (link.backlog() == 0) {
    link.send(CmMessageType::reject, {.reject_reason = no_listener_reason});
  }
}

}  // namespace verbline::detail::dropin
