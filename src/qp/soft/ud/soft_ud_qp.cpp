#include "qp/soft/ud/soft_ud_qp.hpp"

#include <array>
#include <chrono>
#include <utility>
#include <vector>

#include "qp/local_wqe.hpp"

namespace verbline::detail {
namespace {

constexpr std::chrono::microseconds retry_delay(200);

/// A request with this bit in its Q_Key uses the Q_Key of its QP.
constexpr std::uint32_t controlled_qkey = 0x8000'0000;

}  // namespace

SoftUdQp::SoftUdQp(SoftDevice& device, DatagramPort& port, std::uint32_t domain,
                   const QueuePairOptions& options, const QpResources& resources)
    : SoftQp(device, domain, options, resources), port_(&port) {
  device.add(*this);
}

void SoftUdQp::reset() {
  Qp::reset();
  has_send_error_ = false;
}

void SoftUdQp::advance() {
  while (const Wqe* wqe = sends().next_to_send()) {
    const auto& target = static_cast<const DatagramTarget&>(*wqe->details->device_state);
    if (!has_send_error_ && port_->must_wait(target.device)) {
      retry_timer_.start(retry_delay);
      return;
    }
    const WcStatus result = has_send_error_ ? WcStatus{Status::flushed} : send(*wqe, target);
    if (result.status != Status::success && !std::exchange(has_send_error_, true)) {
      loop().log().write(LogLevel::info, "the send queue of queue pair {:#x} is in error: {}",
                         number(), describe_failure(*wqe, result.status, result.why));
    }
    complete_send(sends().take_oldest(), result.status);
  }
}

WcStatus SoftUdQp::send(const Wqe& wqe, const DatagramTarget& target) {
  if (wqe.length > max_datagram) {
    return {Status::local_length_error,
            fmt::format("it has {} bytes, and the MTU is {}", wqe.length, max_datagram)};
  }
  DatagramHead head = target.head;
  head.source = number();
  head.qkey = (head.qkey & controlled_qkey) != 0 ? qkey_ : head.qkey;
  head.immediate = wqe.immediate;
  head.has_immediate = wqe.opcode == Opcode::send_with_immediate ? 1 : 0;
  head.solicited = wqe.options.solicited ? 1 : 0;
  std::vector<std::byte> frame(sizeof head + wqe.length);
  copy_bytes(frame.data(), bytes_of(head));
  const QpKeyScope scope = QpKeyScope::local(keys(), wqe, copy_policy_);
  QpSource source;
  source.start(scope, wqe.buffers(), wqe.length);
  if (!source.read(MutableBytes(frame).subspan(sizeof head))) {
    return {local_status(source.status()), scope.diagnose(wqe.buffers(), source.status()).text};
  }
  port_->send(target.device, target.queue_pair, std::move(frame));
  return {};
}

bool SoftUdQp::expects_receive() {
  if (state_ != QueuePairState::ready_to_send || recv_queue().has_unreserved()) {
    empty_since_.reset();
    return false;
  }
  if (!has_unpolled_receives()) {
    return false;
  }
  empty_since_ = empty_since_.value_or(Clock::now());
  return Clock::now() - *empty_since_ < max_wait_for_receive;
}

std::string SoftUdQp::receive(const DatagramHead& head, Bytes message) {
  if (state_ != QueuePairState::ready_to_send) {
    return "the queue pair is not ready to receive";
  }
  if (head.qkey != qkey_) {
    return fmt::format("its Q_Key is {:#x}, and the queue pair's is {:#x}", head.qkey, qkey_);
  }
  if (!recv_queue().has_unreserved()) {
    return "no receive is posted";
  }
  Wqe::Owner wqe = recv_queue().take();
  const std::size_t length = sizeof head.header + message.size();
  if (length > wqe->length) {
    const std::string why = fmt::format(
        "the datagram has {} bytes with its header, and the receive {}", length, wqe->length);
    fail_receive(std::move(wqe), Status::local_length_error, why);
    return {};
  }
  const QpKeyScope scope = receive_scope(copy_policy_);
  QpSink sink;
  sink.start(scope, wqe->buffers(), length);
  if (sink.validate()) {
    sink.write(head.header);
    sink.write(message);
  }
  if (!sink.ok()) {
    const KeyFault fault = scope.diagnose(wqe->buffers(), sink.status());
    fail_receive(std::move(wqe), local_status(sink.status()), fault.text);
    return {};
  }
  complete_receive(
      std::move(wqe),
      {.opcode = Opcode::receive,
       .length = static_cast<std::uint32_t>(length),
       .immediate = head.has_immediate != 0 ? std::optional(head.immediate) : std::nullopt},
      head.solicited != 0, {},
      {.queue_pair = head.source & mask_of_24_bits,
       .service_level = head.service_level & 0xfU,
       .has_header = head.has_header & 1U});
  return {};
}

}  // namespace verbline::detail
