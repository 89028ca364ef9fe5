#include "roles.hpp"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace kv {
namespace {

using namespace std::chrono_literals;

using Words = std::vector<std::uint64_t>;

constexpr Key first_filled_key = 1000;
constexpr Key faulty_key = 2000;

/// The contents of a page. Every word is unique to its key and its position.
Words page_for(Key key) {
  Words words(page_size / sizeof(std::uint64_t));
  std::iota(words.begin(), words.end(), key << 32U);
  return words;
}

void require(bool holds, const std::string& otherwise) {
  if (!holds) {
    throw std::runtime_error(otherwise);
  }
}

vl::Task<> put(Client& client, Key key) {
  const Words page = page_for(key);
  const bool is_kept = co_await client.put(key, vl::bytes_of(page));
  require(is_kept, "the store did not keep page " + std::to_string(key));
}

/// Returns whether the store has the page. Throws if the page's contents are wrong.
vl::Task<bool> get(Client& client, Key key) {
  Words page(page_size / sizeof(std::uint64_t));
  const bool is_there = co_await client.get(key, vl::mutable_bytes_of(page));
  require(!is_there || page == page_for(key), "page " + std::to_string(key) + " is damaged");
  co_return is_there;
}

vl::Task<> be_busy(Client& client) {
  std::minstd_rand random(static_cast<unsigned>(getpid()));
  int hits = 0;
  for (int round = 0; round < 60; ++round) {
    const Key key = random() % (2 * page_count);
    const bool is_there = co_await get(client, key);
    if (is_there) {
      ++hits;
    } else {
      co_await put(client, key);
    }
  }
  require(hits > 0, "no page was ever there");
}

vl::Task<vl::RemoteMemory> borrow(Client& client, std::chrono::milliseconds span) {
  const std::optional<vl::RemoteMemory> page = co_await client.borrow(Verb::put, faulty_key, span);
  require(page.has_value(), "no page was free");
  co_return *page;
}

/// Writes rubbish continuously until a write is refused. Meanwhile the process gets `signal`.
vl::Task<> scribble(Client& client, std::chrono::milliseconds span, int signal) {
  const Words rubbish = page_for(faulty_key);
  const vl::RemoteMemory page = co_await borrow(client, span);
  const std::jthread misfortune([signal] {
    std::this_thread::sleep_for(20ms);
    kill(getpid(), signal);
  });
  for (bool goes_on = true; goes_on;) {
    goes_on = co_await is_allowed(client.store().write(page, 0, vl::bytes_of(rubbish)));
  }
  const bool is_kept = co_await client.verdict();
  require(!is_kept, "the store kept a page that was never finished");
}

vl::Task<> be_slow(Client& client) {
  const Words late = page_for(faulty_key);
  const vl::RemoteMemory page = co_await borrow(client, 500ms);
  const bool is_kept = co_await client.verdict();
  const bool has_written = co_await is_allowed(client.store().write(page, 0, vl::bytes_of(late)));
  require(!is_kept && !has_written, "the loan outlasted its time");
}

vl::Task<> fill(Client& client) {
  for (Key key = first_filled_key; key < first_filled_key + page_count; ++key) {
    co_await put(client, key);
  }
}

vl::Task<> check(Client& client) {
  for (Key key = first_filled_key; key < first_filled_key + page_count; ++key) {
    const bool is_there = co_await get(client, key);
    require(is_there, "page " + std::to_string(key) + " is missing");
  }
}

}  // namespace

vl::Task<> play(std::string_view role, Client& client) {
  if (role == "busy") {
    return be_busy(client);
  }
  if (role == "killed") {
    return scribble(client, 1min, SIGKILL);
  }
  if (role == "slow") {
    return be_slow(client);
  }
  if (role == "stopped") {
    return scribble(client, 500ms, SIGSTOP);
  }
  if (role == "fill") {
    return fill(client);
  }
  require(role == "check", "there is no such role");
  return check(client);
}

}  // namespace kv
