#pragma once

#include <gtest/gtest.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>
#include <verbline/verbline.hpp>

#include "support/data.hpp"
#include "support/departures.hpp"
#include "support/effort.hpp"
#include "support/node.hpp"
#include "support/outcome.hpp"

namespace verbline::test {

using namespace std::chrono_literals;

/// What kind of memory a test grants, and how.
enum class Backing : std::uint8_t { allocated, registered, strict };

/// One way for two workers to reach each other.
struct Route {
  [[nodiscard]] ContextOptions options() const;

  /// The path that reads and writes take between processes of one user.
  [[nodiscard]] AccessPath path() const;

  [[nodiscard]] bool on_card() const { return transport == Transport::verbs; }

  std::string name;
  Transport transport = Transport::shm;
  bool direct = false;
  Backing backing = Backing::allocated;
  bool encrypted = false;
};

void PrintTo(const Route& route, std::ostream* out);

Route verbs_route();
Route tls_route();

/// Add a route here, and every suite runs on it.
std::vector<Route> routes();

/// Each route with each backing that makes a difference on it.
std::vector<Route> memory_routes();

/// The two ends of one connection.
struct Ends {
  Endpoint near;
  Endpoint far;
};

Ends join(Node& from, Node& to);

/// Two connected nodes in this thread.
struct Pair {
  explicit Pair(const Route& route, const WorkerOptions& options = {});

  /// Replaces the connection.
  void reconnect();

  /// Whether a message of each size gets through in each direction.
  testing::AssertionResult works();

  Node client;
  Node server;
  Endpoint to_server;
  Endpoint to_client;
};

/// A grant of the route's backing, over a region that starts out blank.
struct Exposed {
  Exposed(Worker& owner, const Route& route, std::size_t size,
          Access access = Access::read | Access::write, GrantOptions options = {});

  Buffer own;
  Region region;
  MutableBytes bytes;
  Grant grant;
};

/// Sends `size` bytes through `endpoint`, which is `from`'s, and checks what `to` receives.
testing::AssertionResult delivers(Node& from, Endpoint& endpoint, Node& to, std::size_t size = 100);

/// Sizes that are sure to be sent at once, and to be announced and wait for their receive.
inline constexpr std::size_t small = 64;
inline constexpr std::size_t large = 2 * mib;

/// 0, 1, and the sizes just below, at and above each threshold and each power of two up to `large`.
std::vector<std::size_t> telling_sizes(const Context& context);

/// Arguments for `step` that between them catch a transfer of a few MiB in every phase.
inline constexpr std::array<int, 14> moments{0, 1, 2, 3, 4, 5, 6, 7, 9, 12, 17, 30, 60, 200};

class RouteTest : public testing::TestWithParam<Route> {
 protected:
  static const Route& route() { return GetParam(); }
  static ContextOptions options() { return route().options(); }
};

class PairTest : public RouteTest, protected Pair {
 protected:
  PairTest() : Pair(route()) {}
};

}  // namespace verbline::test

/// Runs the `TEST_P`s of `suite` on each route of `list`.
#define ON_ROUTES(suite, list) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(list), testing::PrintToStringParamName())
