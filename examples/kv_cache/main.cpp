// A store for the KV cache of a model, and client processes of which some misbehave. Run it without
// arguments; choose the transport with VERBLINE_TRANSPORTS. store.cpp and client.cpp are the parts
// to learn from.

#include <sys/prctl.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>

#include "../child.hpp"
#include "client.hpp"
#include "roles.hpp"
#include "store.hpp"

namespace {

using namespace std::chrono_literals;

vl::Task<> put_to_the_test(const vl::Worker& worker, const kv::Store& store,
                           const std::string& file) {
  Child killed("killed", file);
  Child stopped("stopped", file);
  co_await vl::when_all(run_alone("busy", file), run_alone("busy", file), run_alone("busy", file),
                        run_alone("late", file), killed.is_killed(), stopped.is_stopped());
  while (store.counters().open_leases != 0) {
    co_await vl::sleep_for(5ms);
  }
  const vl::WorkerMetrics metrics = worker.metrics();
  std::cout << "Three clients have stored and checked blocks of " << kv::layer_count
            << " layers over " << to_string(metrics.peers.at(0).transport) << '\n'
            << "Blocks taken back: " << metrics.counters.connections_lost
            << " from a killed client, " << store.counters().leases_expired
            << " from clients that were late or stopped\n";

  co_await run_alone("fill", file);
  co_await run_alone("check", file);
  std::cout << "All " << kv::block_count
            << " blocks hold new data, while one of those clients is still stopped\n";

  stopped.resume();
  co_await stopped.succeeds();
  co_await run_alone("check", file);
  std::cout << "It has gone on and been refused, and all " << kv::block_count
            << " blocks are intact\n";
}

void be_the_store() {
  const vl::Context context;
  vl::Worker worker(context);
  const std::string file = "kv_cache-" + std::to_string(getpid()) + ".vl";
  kv::Store store(worker, kv::block_count);
  worker.address().save(file);
  try {
    worker.run(vl::within(5min, vl::when_any(store.serve(), put_to_the_test(worker, store, file))));
  } catch (...) {
    std::filesystem::remove(file);
    throw;
  }
  std::filesystem::remove(file);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 1) {
    be_the_store();
  } else if (argc == 3) {
    // A stopped client must not outlive the store.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    kv::Client client(vl::Descriptor::load(argv[2]));
    kv::play(argv[1], client);
    client.close();
  } else {
    throw std::invalid_argument("it takes no arguments");
  }
} catch (const std::exception& error) {
  std::cerr << "kv_cache: " << error.what() << '\n';
  return 1;
}
