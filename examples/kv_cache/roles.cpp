#include "roles.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <thread>

#include "../child.hpp"

namespace kv {
namespace {

using namespace std::chrono_literals;

using Page = std::array<std::uint64_t, page_size / sizeof(std::uint64_t)>;

constexpr Key first_filled_key = 1000;
constexpr Key faulty_key = 2000;

/// Every word is unique to its key, its layer and its position.
Page page_for(Key key, std::size_t layer) {
  Page words{};
  std::iota(words.begin(), words.end(), (key << 32U) + (layer << 16U));
  return words;
}

void compute(const Client& client, std::size_t slot, Key key) {
  for (std::size_t layer = 0; layer < layer_count; ++layer) {
    const Page page = page_for(key, layer);
    std::ranges::copy(vl::bytes_of(page), client.page(slot, layer).begin());
  }
}

void verify(const Client& client, std::size_t slot, Key key) {
  for (std::size_t layer = 0; layer < layer_count; ++layer) {
    require(vl::value_of<Page>(client.page(slot, layer)) == page_for(key, layer),
            "block " + std::to_string(key) + " is damaged");
  }
}

/// The loop of a scheduler: each slot looks a block up, and computes and stores it after a miss.
void be_busy(Client& client) {
  struct Step {
    Verb verb;
    Key key;
    vl::OperationHandle<bool> handle;
  };
  std::array<std::optional<Step>, Client::slot_count> steps;
  std::minstd_rand random(static_cast<unsigned>(getpid()));
  const auto is_running = [](const std::optional<Step>& step) { return step.has_value(); };
  for (int hits = 0, lookups = 0; hits < 30 || std::ranges::any_of(steps, is_running);) {
    for (std::size_t slot = 0; slot < steps.size(); ++slot) {
      std::optional<Step>& step = steps[slot];
      if (!step && hits < 30) {
        require(++lookups < 1000, "hardly any block was there");
        const Key key = random() % (2 * block_count);
        step = {Verb::get, key, client.start(Verb::get, key, slot)};
      } else if (!step || !step->handle.test()) {
        std::this_thread::sleep_for(100us);  // An engine would run its model here.
      } else if (step->verb == Verb::put) {
        require(step->handle.get(), "the store did not keep block " + std::to_string(step->key));
        step.reset();
      } else if (step->handle.get()) {
        verify(client, slot, step->key);
        ++hits;
        step.reset();
      } else {
        compute(client, slot, step->key);
        step = {Verb::put, step->key, client.start(Verb::put, step->key, slot)};
      }
    }
  }
}

vl::LeaseKey borrow_for_rubbish(Client& client, std::chrono::milliseconds span) {
  compute(client, 0, faulty_key);
  const vl::LeaseKey lease = client.borrow(Verb::put, faulty_key, span);
  require(static_cast<bool>(lease), "no block was free");
  return lease;
}

/// Writes rubbish continuously until a write is refused. Meanwhile the process gets `signal`.
void scribble(Client& client, std::chrono::milliseconds span, int signal) {
  const vl::LeaseKey lease = borrow_for_rubbish(client, span);
  const std::jthread misfortune = signal_soon(signal);
  while (client.write_without_notice(lease, 0)) {
  }
  require(!client.start(Verb::get, faulty_key, 0).get(), "the store kept an unfinished block");
}

void be_late(Client& client) {
  const vl::LeaseKey lease = borrow_for_rubbish(client, 200ms);
  std::this_thread::sleep_for(200ms);
  require(!client.write_without_notice(lease, 0), "the lease outlasted its time");
}

void fill(Client& client) {
  for (Key key = first_filled_key; key < first_filled_key + block_count; ++key) {
    compute(client, 0, key);
    require(client.start(Verb::put, key, 0).get(), "no room for block " + std::to_string(key));
  }
}

void check(Client& client) {
  for (Key key = first_filled_key; key < first_filled_key + block_count; ++key) {
    require(client.start(Verb::get, key, 0).get(), "block " + std::to_string(key) + " is missing");
    verify(client, 0, key);
  }
}

}  // namespace

void play(std::string_view role, Client& client) {
  if (role == "busy") {
    be_busy(client);
  } else if (role == "killed") {
    scribble(client, 1min, SIGKILL);
  } else if (role == "late") {
    be_late(client);
  } else if (role == "stopped") {
    scribble(client, 500ms, SIGSTOP);
  } else if (role == "fill") {
    fill(client);
  } else {
    require(role == "check", "there is no such role");
    check(client);
  }
}

}  // namespace kv
