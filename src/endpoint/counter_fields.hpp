#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <verbline/counters.hpp>

namespace verbline::detail {

struct CounterField {
  std::uint64_t EndpointCounters::* member;
  std::string_view name;
  /// The name and the help text for Prometheus. The name of a counter ends in "_total".
  std::string_view metric;
  std::string_view help;
};

inline constexpr auto endpoint_counter_fields = std::to_array<CounterField>({
    {&EndpointCounters::messages_sent, "messages_sent", "messages_sent_total",
     "Tagged and active messages sent."},
    {&EndpointCounters::messages_received, "messages_received", "messages_received_total",
     "Tagged and active messages received."},
    {&EndpointCounters::bytes_sent, "bytes_sent", "sent_bytes_total",
     "Bytes of messages and streams sent."},
    {&EndpointCounters::bytes_received, "bytes_received", "received_bytes_total",
     "Bytes of messages and streams received."},
    {&EndpointCounters::announced_messages, "announced_messages", "rendezvous_messages_total",
     "Sends that used the rendezvous protocol."},
    {&EndpointCounters::unexpected_messages, "unexpected_messages", "unexpected_messages_total",
     "Messages that arrived before their receive."},
    {&EndpointCounters::unmatched_bytes, "unmatched_bytes", "unmatched_bytes",
     "Memory of unread messages, stream bytes and notices."},
    {&EndpointCounters::writes, "writes", "writes_total",
     "Writes by this side that have succeeded."},
    {&EndpointCounters::reads, "reads", "reads_total", "Reads by this side that have succeeded."},
    {&EndpointCounters::atomics, "atomics", "atomics_total",
     "Atomics by this side that have succeeded."},
    {&EndpointCounters::mapped_bytes, "mapped_bytes", "mapped_bytes_total",
     "Bytes that this side has moved through a mapping."},
    {&EndpointCounters::kernel_bytes, "kernel_bytes", "kernel_bytes_total",
     "Bytes that this side has moved by a kernel copy."},
    {&EndpointCounters::device_bytes, "device_bytes", "device_bytes_total",
     "Bytes that this side has moved by RDMA."},
    {&EndpointCounters::framed_bytes, "framed_bytes", "framed_bytes_total",
     "Bytes that this side has moved in frames."},
    {&EndpointCounters::credit_stalls, "credit_stalls", "credit_stalls_total",
     "Times that this side has run out of credit."},
    {&EndpointCounters::stream_stalls, "stream_stalls", "stream_stalls_total",
     "Times that a stream has waited for its reader."},
    {&EndpointCounters::link_stalls, "link_stalls", "link_stalls_total",
     "Times that a ring, socket or send queue was full."},
    {&EndpointCounters::accesses_denied, "accesses_denied", "accesses_denied_total",
     "Accesses by this side that were denied."},
    {&EndpointCounters::peer_accesses_denied, "peer_accesses_denied", "served_refusals_total",
     "Requests of peers that this side has refused."},
    {&EndpointCounters::served_bytes_read, "served_bytes_read", "served_read_bytes_total",
     "Bytes that peers have read in frames."},
    {&EndpointCounters::served_bytes_written, "served_bytes_written", "served_written_bytes_total",
     "Bytes that peers have written in frames."},
    {&EndpointCounters::served_atomics, "served_atomics", "served_atomics_total",
     "Atomics that peers have applied in frames."},
    {&EndpointCounters::reported_bytes_read, "reported_bytes_read", "reported_read_bytes_total",
     "Bytes that peers say they have read directly."},
    {&EndpointCounters::reported_bytes_written, "reported_bytes_written",
     "reported_written_bytes_total", "Bytes that peers say they have written directly."},
    {&EndpointCounters::reported_atomics, "reported_atomics", "reported_atomics_total",
     "Atomics that peers say they have applied directly."},
    {&EndpointCounters::reported_refusals, "reported_refusals", "reported_refusals_total",
     "Refusals that peers say they have found by themselves."},
    {&EndpointCounters::late_responses, "late_responses", "late_responses_total",
     "Responses dropped because their call had ended."},
});
static_assert(endpoint_counter_fields.size() * sizeof(std::uint64_t) == sizeof(EndpointCounters));

}  // namespace verbline::detail
