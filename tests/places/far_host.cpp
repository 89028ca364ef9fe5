#include "places/far_host.hpp"

#include <fmt/format.h>
#include <sched.h>

#include <cstdlib>
#include <stdexcept>

namespace verbline::test {
namespace {

constexpr const char* all_interfaces = "lo,wire0,wire1";

void shell(const std::string& command) {
  // The commands are the tests' own, and no other thread starts programs.
  // NOLINTNEXTLINE(concurrency-mt-unsafe,bugprone-command-processor)
  if (std::system(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str()) != 0) {
    throw std::runtime_error("this failed, and needs iproute2 and nftables: " + command);
  }
}

std::string set_up(int host) {
  return fmt::format(
      "ip link set lo up && ip address add 192.0.2.{}/30 dev wire0 && ip link set wire0 up && "
      "ip address add 192.0.2.{}/30 dev wire1 && ip link set wire1 up",
      host, host + 4);
}

}  // namespace

FarHost::FarHost(const PeerBody& body)
    : PeerProcess([&body](Channel& test) {
        checked(::unshare(CLONE_NEWNET), "unshare");
        test.tell();
        test.hear();
        const ScopedVariable interfaces("VERBLINE_INTERFACES", all_interfaces);
        body(test);
      }) {
  hear();
  for (const char* name : {"wire0", "wire1"}) {
    shell(fmt::format("ip link add {0} type veth peer name {0} netns {1}", name, pid()));
  }
  run_on_both(set_up(1), set_up(2));
  interfaces_.emplace("VERBLINE_INTERFACES", all_interfaces);
  tell();
}

void FarHost::filter(std::string_view rule) {
  const std::string command = fmt::format(
      "nft \"flush ruleset; table inet test {{ chain in {{ type filter hook input priority 0; "
      "{}; }}; }}\"",
      rule.empty() ? "accept" : rule);
  run_on_both(command, command);
}

void FarHost::run_on_both(const std::string& near, const std::string& far) {
  shell(fmt::format("{} && nsenter --target {} --net sh -c '{}'", near, pid(), far));
}

}  // namespace verbline::test
