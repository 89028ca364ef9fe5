// A page store, and client processes of which some misbehave. Run it without arguments; choose the
// transport with VERBLINE_TRANSPORTS. store.cpp and client.cpp are the parts to learn from.

#include <sys/prctl.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "child.hpp"
#include "client.hpp"
#include "roles.hpp"
#include "store.hpp"

namespace {

using namespace std::chrono_literals;

vl::Task<> run_alone(const char* role, const std::string& file) {
  kv::Child child(role, file);
  co_await child.succeeds();
}

vl::Task<> put_to_the_test(const kv::Store& store, const std::string& file) {
  kv::Child killed("killed", file);
  kv::Child stopped("stopped", file);
  co_await vl::when_all(run_alone("busy", file), run_alone("busy", file), run_alone("busy", file),
                        run_alone("slow", file), killed.is_killed(), stopped.is_stopped());
  std::cout << "Three clients have stored and checked pages over " << to_string(store.transports())
            << '\n';

  const kv::Store::Loans& loans = store.loans();
  while (loans.open != 0) {
    co_await vl::sleep_for(5ms);
  }
  std::cout << "Pages taken back: " << loans.abandoned << " from a killed client, " << loans.overdue
            << " from clients that were slow or stopped\n";

  co_await run_alone("fill", file);
  co_await run_alone("check", file);
  std::cout << "All " << kv::page_count
            << " pages hold new data, while one of those clients is still stopped\n";

  stopped.resume();
  co_await stopped.succeeds();
  co_await run_alone("check", file);
  std::cout << "It has gone on and been refused, and all " << kv::page_count
            << " pages are intact\n";
}

void be_the_store(vl::Worker& worker) {
  const std::string file = "kv_cache-" + std::to_string(getpid()) + ".vl";
  kv::Store store(worker, kv::page_count);
  worker.address().save(file);
  try {
    worker.run(vl::within(5min, vl::when_any(store.serve(), put_to_the_test(store, file))));
  } catch (...) {
    std::filesystem::remove(file);
    throw;
  }
  std::filesystem::remove(file);
}

vl::Task<> be_a_client(vl::Worker& worker, std::string_view role, const char* file) {
  const vl::Descriptor store = vl::Descriptor::load(file);
  kv::Client client(co_await worker.connect(store));
  co_await kv::play(role, client);
  co_await client.store().close();
}

}  // namespace

int main(int argc, char** argv) try {
  const vl::Context context;
  vl::Worker worker(context);
  if (argc == 1) {
    be_the_store(worker);
  } else if (argc == 3) {
    // A stopped client must not outlive the store.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    worker.run(vl::within(5min, be_a_client(worker, argv[1], argv[2])));
  } else {
    throw std::invalid_argument("it takes no arguments");
  }
} catch (const std::exception& error) {
  std::cerr << "kv_cache: " << error.what() << '\n';
  return 1;
}
