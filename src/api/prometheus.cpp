#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <string_view>
#include <utility>
#include <verbline/metrics.hpp>

#include "endpoint/counter_fields.hpp"
#include "util/errors.hpp"

// Writes `WorkerMetrics` in the text format of Prometheus.

namespace verbline {
namespace {

std::string label_value(std::string_view text) {
  std::string escaped;
  for (const char character : detail::printable(text)) {
    if (character == '\\' || character == '"') {
      escaped += '\\';
    }
    escaped += character;
  }
  return escaped;
}

/// The labels of all samples about one worker, peer or grant.
template <class Subject>
struct Labelled {
  std::string labels;
  const Subject* subject;
};

/// The format wants all samples of a metric together, after its description.
template <class Subject, class Value>
void add_metric(std::string& text, const std::vector<Labelled<Subject>>& subjects,
                std::string_view name, std::string_view help, const Value& value_of) {
  if (subjects.empty()) {
    return;
  }
  const auto out = std::back_inserter(text);
  fmt::format_to(out, "# HELP verbline_{0} {1}\n# TYPE verbline_{0} {2}\n", name, help,
                 name.ends_with("_total") ? "counter" : "gauge");
  for (const auto& [labels, subject] : subjects) {
    fmt::format_to(out, "verbline_{}{{{}}} {}\n", name, labels, std::invoke(value_of, *subject));
  }
}

void add_workers(std::string& text, const std::vector<Labelled<WorkerMetrics>>& workers) {
  const auto add = [&](std::string_view name, std::string_view help, const auto& value_of) {
    add_metric(text, workers, name, help, value_of);
  };
  const auto counter = [](std::uint64_t WorkerCounters::* member) {
    return [member](const WorkerMetrics& worker) { return worker.counters.*member; };
  };
  add("open_connections", "Connections that have not ended.", &WorkerMetrics::open_connections);
  add("open_grants", "Grants that are not revoked.", &WorkerMetrics::open_grants);
  add("open_leases", "Leases that are not revoked.", &WorkerMetrics::open_leases);
  add("budget_bytes", "The most memory for unread data.", &WorkerMetrics::unmatched_budget);
  add("budget_used_bytes", "The part of the budget that is in use.",
      &WorkerMetrics::unmatched_bytes);
  add("connections_made_total", "Connections made.", counter(&WorkerCounters::connections_made));
  add("connections_lost_total", "Connections whose peer died, aborted or broke the protocol.",
      counter(&WorkerCounters::connections_lost));
  add("callers_refused_total", "Incoming connections that failed the handshake.",
      counter(&WorkerCounters::callers_refused));
  for (const detail::CounterField& field : detail::endpoint_counter_fields) {
    add(field.metric, field.help,
        [&](const WorkerMetrics& worker) { return worker.counters.endpoints.*field.member; });
  }
}

void add_peers(std::string& text, const std::vector<Labelled<PeerMetrics>>& peers) {
  add_metric(text, peers, "peer_open_leases", "Leases for the peer that are not revoked.",
             &PeerMetrics::open_leases);
  for (const detail::CounterField& field : detail::endpoint_counter_fields) {
    add_metric(text, peers, fmt::format("peer_{}", field.metric), field.help,
               [&](const PeerMetrics& peer) { return peer.counters.*field.member; });
  }
}

void add_grants(std::string& text, const std::vector<Labelled<GrantMetrics>>& grants) {
  const auto add = [&](std::string_view name, std::string_view help,
                       std::uint64_t GrantCounters::* member) {
    add_metric(text, grants, name, help,
               [&](const GrantMetrics& grant) { return grant.counters.*member; });
  };
  add_metric(text, grants, "grant_size_bytes", "The size of the grant.", &GrantMetrics::size);
  add("grant_open_leases", "Leases of the grant that are not revoked.",
      &GrantCounters::open_leases);
  add("grant_leases_made_total", "Leases made of the grant.", &GrantCounters::leases_made);
  add("grant_leases_expired_total", "Leases that their deadline has revoked.",
      &GrantCounters::leases_expired);

  const auto add_accesses = [&](std::string_view source, std::string_view counted,
                                AccessCounters GrantCounters::* group) {
    const auto add_one = [&](std::string_view name, std::string_view what,
                             std::uint64_t AccessCounters::* member) {
      add_metric(text, grants, fmt::format("grant_{}_{}_total", source, name),
                 fmt::format("{} through the grant and its leases, {}.", what, counted),
                 [&](const GrantMetrics& grant) { return grant.counters.*group.*member; });
    };
    add_one("read_bytes", "Bytes read", &AccessCounters::bytes_read);
    add_one("written_bytes", "Bytes written", &AccessCounters::bytes_written);
    add_one("atomics", "Atomics applied", &AccessCounters::atomics);
    add_one("refusals", "Accesses refused", &AccessCounters::refusals);
  };
  add_accesses("served", "in frames and counted exactly", &GrantCounters::served);
  add_accesses("reported", "without frames and as peers report them", &GrantCounters::reported);
}

}  // namespace

std::string to_prometheus(const WorkerMetrics& metrics) { return to_prometheus({&metrics, 1}); }

std::string to_prometheus(std::span<const WorkerMetrics> workers) {
  std::vector<Labelled<WorkerMetrics>> all_workers;
  std::vector<Labelled<PeerMetrics>> peers;
  std::vector<Labelled<GrantMetrics>> grants;
  for (const WorkerMetrics& worker : workers) {
    const std::string labels = fmt::format(R"(worker="{:016x}")", worker.worker_id);
    all_workers.push_back({labels, &worker});
    for (const PeerMetrics& peer : worker.peers) {
      peers.push_back({fmt::format(R"({},peer="{}",name="{}",transport="{}")", labels,
                                   static_cast<std::uint64_t>(peer.id), label_value(peer.name),
                                   label_value(to_string(peer.transport))),
                       &peer});
    }
    for (const GrantMetrics& grant : worker.grants) {
      grants.push_back(
          {fmt::format(R"({},grant="{}",name="{}")", labels, grant.id, label_value(grant.name)),
           &grant});
    }
  }
  std::string text;
  add_workers(text, all_workers);
  add_peers(text, peers);
  add_grants(text, grants);
  return text;
}

}  // namespace verbline
