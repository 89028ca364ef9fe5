#include "support/fixture.hpp"

#include <cstdlib>
#include <set>
#include <stdexcept>
#include <utility>

namespace verbline::test {
namespace {

Transport transport_named(std::string_view name) {
  for (std::uint8_t id = 0; id < 8; ++id) {
    if (to_string(Transport{id}) == name) {
      return Transport{id};
    }
  }
  throw std::invalid_argument("VERBLINE_TEST_TRANSPORT names no transport of this program");
}

}  // namespace

Route verbs_route() { return {.name = "verbs", .transport = Transport::verbs, .direct = true}; }

Route tls_route() { return {.name = "tls", .transport = Transport::tcp, .encrypted = true}; }

std::vector<Route> routes() {
  if (is_verbs_run()) {
    return {verbs_route()};
  }
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets this variable.
  if (const char* name = std::getenv("VERBLINE_TEST_TRANSPORT")) {
    return {{.name = name, .transport = transport_named(name), .direct = false}};
  }
  return {{.name = "shm", .transport = Transport::shm, .direct = true},
          {.name = "shm_indirect", .transport = Transport::shm, .direct = false},
          {.name = "tcp", .transport = Transport::tcp, .direct = false},
          tls_route()};
}

std::vector<Route> memory_routes() {
  std::vector<Route> all;
  for (const Route& route : routes()) {
    all.push_back({route.name + "_registered", route.transport, route.direct, Backing::registered,
                   route.encrypted});
    if (route.direct) {
      all.push_back({route.name + "_allocated", route.transport, true, Backing::allocated});
      all.push_back({route.name + "_strict", route.transport, true, Backing::strict});
    }
  }
  return all;
}

ContextOptions Route::options() const {
  return {.transports = transport,
          .direct_access = direct,
          .encryption = encrypted ? Encryption::required : Encryption::automatic};
}

AccessPath Route::path() const {
  if (!direct || backing == Backing::strict) {
    return AccessPath::framed;
  }
  if (on_card()) {
    return AccessPath::device;
  }
  return backing == Backing::allocated ? AccessPath::mapped : AccessPath::kernel;
}

void PrintTo(const Route& route, std::ostream* out) { *out << route.name; }

Ends join(Node& from, Node& to) {
  Endpoint near = from.await(from.connect(to.address()));
  return {std::move(near), to.await(to.accept())};
}

Pair::Pair(const Route& route, const WorkerOptions& options)
    : client(route.options(), options), server(route.options(), options) {
  reconnect();
}

void Pair::reconnect() {
  Ends ends = join(client, server);
  to_server = std::move(ends.near);
  to_client = std::move(ends.far);
}

testing::AssertionResult Pair::works() {
  for (const std::size_t size : {small, large}) {
    if (auto result = delivers(client, to_server, server, size); !result) {
      return result << " on the way to the server";
    }
    if (auto result = delivers(server, to_client, client, size); !result) {
      return result << " on the way to the client";
    }
  }
  return testing::AssertionSuccess();
}

Exposed::Exposed(Worker& owner, const Route& route, std::size_t size, Access access,
                 GrantOptions options)
    : own(route.backing == Backing::registered ? size : 0),
      region(route.backing == Backing::registered ? owner.context().register_memory(own)
                                                  : owner.context().allocate(size)),
      bytes(region.bytes()) {
  fill_blank(bytes);
  options.strict = route.backing == Backing::strict;
  grant = owner.grant(region, access, options);
}

testing::AssertionResult delivers(Node& from, Endpoint& endpoint, Node& to, std::size_t size) {
  constexpr Tag tag = 0xde11'7e25;
  const Buffer sent = pattern(size, size);
  Buffer received = blank(size);
  auto receive = to.start(to.tag_recv(tag, received));
  if (auto result = is_one_of(from.outcome(endpoint.tag_send(tag, sent)), {success}); !result) {
    return result << " in a send of " << size << " bytes";
  }
  return same(Bytes(received).first(receive.get().length), sent);
}

std::vector<std::size_t> telling_sizes(const Context& context) {
  std::set<std::size_t> sizes;
  const auto add_round = [&](std::size_t size) { sizes.insert({size - 1, size, size + 1}); };
  for (std::size_t size = 1; size <= large; size *= 2) {
    add_round(size);
  }
  for (const Threshold& threshold : context.info().thresholds) {
    add_round(threshold.bytes);
  }
  return {sizes.begin(), sizes.end()};
}

}  // namespace verbline::test
