// An RPC server with a worker for each core, and client processes of which some misbehave. Run it
// without arguments, or with the name of a file for its metrics. Choose the transport with
// VERBLINE_TRANSPORTS. server.cpp is the part to learn from.

#include <sys/prctl.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "../child.hpp"
#include "roles.hpp"
#include "server.hpp"

namespace {

using namespace std::chrono_literals;

vl::Task<> put_to_the_test(rpc::Server& server, const char* metrics_file) {
  const std::string address = to_string(server.address());
  Child killed("killed", address);
  Child stopped("stopped", address);
  co_await vl::when_all(killed.is_killed(), stopped.is_stopped());
  co_await vl::when_all(run_alone("busy", address), run_alone("busy", address),
                        run_alone("busy", address), run_alone("late", address));

  const std::vector<vl::WorkerMetrics> workers = server.metrics();
  vl::Transports transports;
  std::uint64_t lost = 0;
  for (const vl::WorkerMetrics& worker : workers) {
    lost += worker.counters.connections_lost;
    for (const vl::PeerMetrics& peer : worker.peers) {
      transports.insert(peer.transport);
    }
  }
  std::cout << "Three clients have checked their responses over " << to_string(transports)
            << ", while another was stopped\n"
            << "A late response has been dropped, and " << lost << " client has been killed\n";
  if (metrics_file != nullptr) {
    std::ofstream file(metrics_file);
    require((file << vl::to_prometheus(workers) << std::flush).good(), "cannot write the metrics");
  }

  stopped.resume();
  co_await stopped.succeeds();
  std::cout << "The stopped client has gone on, and has checked its responses too\n";
}

vl::Task<> be_a_client(vl::Worker& worker, const char* role, const char* address) {
  vl::Endpoint server = co_await worker.connect(address);
  co_await rpc::play(role, worker, server);
  co_await server.close();
}

}  // namespace

int main(int argc, char** argv) try {
  const vl::Context context;
  vl::Worker worker(context);
  if (argc <= 2) {
    rpc::Server server(vl::SocketAddress::parse("127.0.0.1:0"),
                       std::max(1U, std::thread::hardware_concurrency()));
    worker.run(vl::within(5min, put_to_the_test(server, argc == 2 ? argv[1] : nullptr)));
  } else if (argc == 3) {
    // A stopped client must not outlive the server.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    worker.run(vl::within(5min, be_a_client(worker, argv[1], argv[2])));
  } else {
    throw std::invalid_argument("it takes at most the name of a file for its metrics");
  }
} catch (const std::exception& error) {
  std::cerr << "rpc_server: " << error.what() << '\n';
  return 1;
}
