#include "support/threads.hpp"

#include <chrono>
#include <filesystem>
#include <string_view>
#include <thread>

#include "support/effort.hpp"
#include "support/system.hpp"

namespace verbline::test {

NewThreads::NewThreads() {
  // ThreadSanitizer starts a thread of its own along with the program's first.
  std::thread([] {}).join();
  old_ = folders();
}

std::set<std::string> NewThreads::folders() const {
  std::set<std::string> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task")) {
    if (!old_.contains(entry.path())) {
      found.insert(entry.path());
    }
  }
  return found;
}

testing::AssertionResult NewThreads::number(std::size_t count) const {
  const auto deadline = std::chrono::steady_clock::now() + patience();
  std::size_t found = folders().size();
  while (found > count && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    found = folders().size();
  }
  return testing::AssertionResult(found == count) << "there are " << found << " new threads";
}

long NewThreads::sleeps() const {
  constexpr std::string_view field = "\nvoluntary_ctxt_switches:";
  long total = 0;
  for (const std::string& folder : folders()) {
    const std::string status = read_file(folder + "/status");
    total += std::stol(status.substr(status.find(field) + field.size()));
  }
  return total;
}

}  // namespace verbline::test
