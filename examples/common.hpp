#pragma once

// Code that the requesters and responders share. Start a requester and its responder in the same
// folder, in either order.

#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string_view>
#include <verbline/verbline.hpp>

namespace vl = verbline;

/// Starts a worker, runs `body`, stops the worker, and returns the exit status. Each change of the
/// worker's state is logged.
inline int run_example(void (*body)(vl::Worker&)) try {
  vl::Worker worker(vl::Context(), {.start_running = false});
  worker.on_state_change([](vl::WorkerState previous, vl::WorkerState next) {
    std::clog << "Worker: " << previous << " -> " << next << '\n';
  });
  worker.start();
  worker.run(worker.until_state(vl::WorkerState::running));
  body(worker);
  worker.stop();
  worker.run(worker.until_state(vl::WorkerState::idle));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

/// Saves our descriptor, waits for the peer's descriptor file, and connects. The peer's file is
/// then removed, so that no later run finds it.
inline vl::Task<> export_and_connect(vl::QueuePair& queue_pair, const char* ours,
                                     const char* theirs) {
  queue_pair.descriptor().save(ours);
  std::clog << "Saved " << ours << "; waiting for " << theirs << '\n';
  while (!std::filesystem::exists(theirs)) {
    co_await vl::sleep_for(std::chrono::milliseconds(10));
  }
  queue_pair.connect(vl::Descriptor::load(theirs));
  std::filesystem::remove(theirs);
}

/// The text that is transferred. If it is shorter than the array, a zero ends it.
using Text = std::array<char, 256>;

inline std::string_view view_of(const Text& text) {
  const std::string_view all(text.data(), text.size());
  return all.substr(0, all.find('\0'));
}

/// Call this before `export_and_connect`, so that the file is complete when the peer reads it.
inline void export_memory(vl::RemoteAddress memory) {
  if (!(std::ofstream("memory.txt") << memory.address << ' ' << memory.key << '\n' << std::flush)) {
    throw std::runtime_error("cannot write memory.txt");
  }
}

inline vl::RemoteAddress import_memory() {
  vl::RemoteAddress memory(0, 0);
  if (!(std::ifstream("memory.txt") >> memory.address >> memory.key)) {
    throw std::runtime_error("cannot read memory.txt");
  }
  std::filesystem::remove("memory.txt");
  return memory;
}
