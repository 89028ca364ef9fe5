#include "connect/tcp_port.hpp"

#include <algorithm>
#include <utility>

#include "descriptor/descriptor_data.hpp"
#include "net/routes.hpp"

namespace verbline::detail {
namespace {

IpAddress with_port(IpAddress address, std::uint16_t port) noexcept {
  address.port = port;
  return address;
}

}  // namespace

TcpPort::TcpPort(std::shared_ptr<const Settings> settings, std::uint16_t port, PortShare* share)
    : settings_(std::move(settings)), share_(share) {
  const IpAddress loopback = IpAddress::loopback(IpAddress::Family::v4);
  if (settings_->interfaces.empty()) {
    open_wildcard(port);
  } else {
    open(with_port(loopback, port));
  }
  addresses_ = {with_port(loopback, bound_.front().port)};
  if (!settings_->is_confined()) {
    watch_.emplace();
    refresh();
  }
}

IpAddress TcpPort::open(const IpAddress& address, ListenFlags flags) {
  Fd socket = share_ != nullptr ? share_->listen(address, flags) : listen_tcp(address, flags);
  bound_.push_back(local_address(socket));
  sockets_.push_back(std::move(socket));
  return bound_.back();
}

void TcpPort::open_wildcard(std::uint16_t port) {
  try {
    open(with_port(IpAddress::wildcard(IpAddress::Family::v6), port));
  } catch (const Error&) {
    open(with_port(IpAddress::wildcard(IpAddress::Family::v4), port));
  }
}

void TcpPort::refresh() {
  if (watch_ && (watch_->take_change() || !is_listed_)) {
    list_addresses();
  }
}

void TcpPort::list_addresses() {
  is_listed_ = true;
  addresses_.resize(1);
  // The token must fit the header of an active message, and an IPv6 address takes three times the
  // room of an IPv4 address.
  std::size_t room_used = 1;
  for (const IpAddress& address : external_addresses(settings_->usable_interfaces())) {
    room_used += address.family == IpAddress::Family::v4 ? 1 : 3;
    if (room_used > WorkerAddress::max_addresses) {
      settings_->logger.write(LogLevel::info,
                              "a descriptor holds only {} of this host's addresses; choose them "
                              "with VERBLINE_INTERFACES or VERBLINE_ADVERTISE",
                              addresses_.size());
      break;
    }
    if (const std::optional<IpAddress> reached = reach(address)) {
      addresses_.push_back(*reached);
    }
  }
}

std::optional<IpAddress> TcpPort::reach(IpAddress address) {
  const IpAddress first = bound_.front();
  address.port = first.port;
  if (first.is_wildcard()) {
    const bool is_served = first.family == IpAddress::Family::v6 || first.family == address.family;
    return is_served ? std::optional(address) : std::nullopt;
  }
  const auto known = std::ranges::find_if(
      bound_, [&](const IpAddress& each) { return with_port(each, first.port) == address; });
  if (known != bound_.end()) {
    return *known;
  }
  while (true) {
    try {
      return open(address, {.free_bind = true});
    } catch (const Error& error) {
      // The kernel's choice for loopback may be taken at this address.
      if (share_ != nullptr || std::exchange(address.port, 0) == 0) {
        settings_->logger.write(LogLevel::warning, "an address is left out: {}", error.what());
        is_listed_ = error.code() != std::errc::too_many_files_open && is_listed_;
        return std::nullopt;
      }
    }
  }
}

}  // namespace verbline::detail
