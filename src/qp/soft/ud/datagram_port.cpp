#include "qp/soft/ud/datagram_port.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "qp/soft/ud/soft_ud_qp.hpp"

namespace verbline::detail {
namespace {

constexpr std::size_t max_backlog = 1 * mib;
constexpr std::chrono::seconds max_stall(1);

}  // namespace

class DatagramPort::Outgoing final : public MessageChannel {
 public:
  Outgoing(DatagramPort& port, const PeerDevice& peer)
      : MessageChannel(port.device_->loop()), port_(&port), peer_(peer) {
    port.connect_(peer, connecting_.get_token(), [this](Result<EstablishedLink> link) {
      link ? attach(std::move(link).value()) : on_closed(link.error());
    });
  }
  ~Outgoing() override { connecting_.request_stop(); }

  [[nodiscard]] bool is_full() const noexcept { return backlog() >= max_backlog; }

  bool must_wait() {
    if (!is_full()) {
      full_since_.reset();
      return false;
    }
    full_since_ = full_since_.value_or(Clock::now());
    return Clock::now() - *full_since_ < max_stall;
  }

 private:
  bool on_message(const FrameHeader& header, Bytes /*payload*/) override {
    violation("it answered a datagram with a frame of type {}", header.type);
  }

  void on_closed(const Error& cause) override {
    port_->device_->loop().log().write(LogLevel::info, "datagrams cannot reach a peer: {}",
                                       cause.what());
    port_->outgoing_.erase(PeerDevice(peer_));
  }

  DatagramPort* port_;
  PeerDevice peer_;
  std::stop_source connecting_;
  std::optional<Clock::time_point> full_since_;
};

class DatagramPort::Incoming final : public MessageChannel {
 public:
  explicit Incoming(DatagramPort& port) noexcept
      : MessageChannel(port.device_->loop()), port_(&port) {}

 private:
  bool on_message(const FrameHeader& header, Bytes payload) override {
    DatagramHead head;
    if (static_cast<soft::FrameType>(header.type) != soft::FrameType::datagram ||
        payload.size() < sizeof head || payload.size() > sizeof head + max_datagram) {
      violation("it sent a frame of type {} with {} bytes as a datagram", header.type, header.size);
    }
    std::memcpy(&head, payload.data(), sizeof head);
    auto* qp =
        dynamic_cast<SoftUdQp*>(port_->device_->find(static_cast<std::uint32_t>(header.word)));
    if (qp == nullptr) {
      port_->drop(header.word, "no UD queue pair has that number");
      return true;
    }
    if (qp->expects_receive()) {
      return false;
    }
    if (const std::string why = qp->receive(head, payload.subspan(sizeof head)); !why.empty()) {
      port_->drop(header.word, why);
    }
    return true;
  }

  void on_closed(const Error& /*cause*/) override { port_->incoming_.erase(this); }

  DatagramPort* port_;
};

DatagramPort::DatagramPort(SoftDevice& device, Connect connect)
    : device_(&device), connect_(std::move(connect)) {}

DatagramPort::~DatagramPort() = default;

void DatagramPort::accept(EstablishedLink established_link) {
  auto owner = std::make_unique<Incoming>(*this);
  Incoming& incoming = *owner;
  incoming_.emplace(&incoming, std::move(owner));
  incoming.attach(std::move(established_link));
}

bool DatagramPort::must_wait(const PeerDevice& peer) {
  const auto found = outgoing_.find(peer);
  return found != outgoing_.end() && found->second->must_wait();
}

void DatagramPort::send(const PeerDevice& peer, std::uint32_t queue_pair,
                        std::vector<std::byte> frame) {
  auto found = outgoing_.find(peer);
  if (found == outgoing_.end()) {
    found = outgoing_.emplace(peer, std::make_unique<Outgoing>(*this, peer)).first;
  }
  ++device_->counters().datagrams_sent;
  if (found->second->is_full()) {
    drop(queue_pair, "its process has stopped taking datagrams");
  } else {
    found->second->send(detail::frame(soft::FrameType::datagram, queue_pair), std::move(frame));
  }
}

bool DatagramPort::has_unsent() const noexcept {
  return std::ranges::any_of(outgoing_,
                             [](const auto& each) { return each.second->backlog() != 0; });
}

void DatagramPort::drop(std::uint64_t queue_pair, std::string_view why) {
  ++device_->counters().datagrams_dropped;
  device_->loop().log().write(LogLevel::info, "a datagram for queue pair {:#x} is dropped: {}",
                              queue_pair, why);
}

}  // namespace verbline::detail
