#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "bench/figures.hpp"
#include "common.hpp"

// Each command throws if it fails.

namespace cli {

void demo(const ConnectSettings& connecting);
void info(bool json);
void inspect(const std::string& descriptor);

constexpr std::uint64_t unlimited_readers = std::numeric_limits<std::uint64_t>::max();

struct ExposeOptions {
  std::string descriptor;
  /// Either `input`, or `size` and `output`.
  std::optional<std::string> input;
  std::uint64_t size = 0;
  std::string output;
  /// How many readers must finish before the command ends.
  std::uint64_t readers = 1;
  std::optional<std::uint16_t> port;
  vl::Transports transports;
  Seconds timeout = Seconds::max();
};
void expose(const ExposeOptions& options);

struct CopyOptions {
  std::string descriptor;
  std::string file;
  ConnectSettings connecting;
};
void write_file(const CopyOptions& options);
void read_file(const CopyOptions& options);

constexpr std::size_t max_echo_size = 64 * mebibyte;
void echo(const std::string& address, vl::Transports transports);

struct PingOptions {
  std::string address;
  std::uint64_t size = 64;
  std::uint64_t count = 10;
  ConnectSettings connecting;
};
void ping(const PingOptions& options);

/// An empty field takes the test's default.
struct BenchOptions {
  std::string test;
  std::optional<std::uint64_t> size;
  std::optional<std::uint64_t> iterations;
  std::optional<std::uint64_t> window;
  std::optional<std::uint64_t> block;
  std::optional<MemoryKind> memory;
  /// The CPU of the measuring side, and then the CPU of the other side.
  std::vector<unsigned> cpus;
  std::optional<std::string> listen;
  std::optional<std::string> connect;
  bool sleep = false;
  bool json = false;
  ConnectSettings connecting;
};
void bench(const BenchOptions& options);

/// An empty field leaves the inherited environment variable as it is.
struct RunOptions {
  std::optional<std::string> identity;
  std::optional<std::string> link;
  std::optional<std::string> counters;
  bool audit = false;
  /// The program and its arguments. It must not be empty.
  std::vector<std::string> command;
};
/// Replaces this process with the program. Exits with 127 or 126 if the program cannot be started.
void run_program(const RunOptions& options);

/// A line for each test, for `--help`.
std::string describe_bench_tests();

/// Runs the command that the arguments name, or prints the help that they ask for.
void dispatch(int argc, const char* const* argv);

}  // namespace cli
