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
  return address_on("wire0", fmt::format("192.0.2.{}/30", host)) + " && " +
         address_on("wire1", fmt::format("192.0.2.{}/30", host + 4));
}

}  // namespace

std::string address_on(std::string_view interface, std::string_view address) {
  return fmt::format("ip link set {0} up && ip address add {1} dev {0}", interface, address);
}

std::string nft_rule(std::string_view chain, std::string_view rule) {
  return fmt::format("nft \"table inet more {{ chain only {{ type {}; {}; }}; }}\"", chain, rule);
}

void on_own_network(const std::function<void()>& body) { run_in_namespaces(CLONE_NEWNET, body); }

FarHost::FarHost(const PeerBody& body) : FarHost(set_up(1), set_up(2), all_interfaces, body) {}

FarHost::FarHost(const std::string& near, const std::string& far, const PeerBody& body)
    : FarHost(near, far, "", body) {}

FarHost::FarHost(const std::string& near, const std::string& far, const char* interfaces,
                 const PeerBody& body)
    : PeerProcess([&](Channel& test) {
        checked(::unshare(CLONE_NEWNET), "unshare");
        test.tell();
        test.hear();
        const ScopedVariable variable("VERBLINE_INTERFACES", interfaces);
        body(test);
      }) {
  hear();
  for (const char* name : {"wire0", "wire1"}) {
    shell(fmt::format("ip link add {0} type veth peer name {0} netns {1}", name, pid()));
  }
  run_near("ip link set lo up && " + near);
  run_far("ip link set lo up && " + far);
  interfaces_.emplace("VERBLINE_INTERFACES", interfaces);
  tell();
}

void FarHost::run_near(const std::string& command) { shell(command); }

void FarHost::run_far(const std::string& command) {
  shell(fmt::format("nsenter --target {} --net sh -c '{}'", pid(), command));
}

void FarHost::filter(std::string_view rule) {
  const std::string command = fmt::format(
      "nft \"flush ruleset; table inet test {{ chain in {{ type filter hook input priority 0; "
      "{}; }}; }}\"",
      rule.empty() ? "accept" : rule);
  run_near(command);
  run_far(command);
}

}  // namespace verbline::test
