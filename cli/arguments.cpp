// The grammar of the command line. Only this file compiles CLI11.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <charconv>
#include <limits>
#include <map>
#include <verbline/context.hpp>

#include "commands.hpp"
#include "console.hpp"
#include "help.hpp"

namespace cli {
namespace {

// CLI11's own conversions would read "-1" as a huge count, "010" as eight and "nan" as a time.

/// Parses a number at the start of `text`, and removes it from `text`.
template <class Number>
std::optional<Number> take_number(std::string_view& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  return error == std::errc() ? std::optional(number) : std::nullopt;
}

template <class Number>
std::optional<Number> to_number(std::string_view text) {
  const std::optional<Number> number = take_number<Number>(text);
  return text.empty() ? number : std::nullopt;
}

std::optional<std::uint64_t> to_size(std::string_view text) {
  const std::optional<std::uint64_t> number = take_number<std::uint64_t>(text);
  std::string suffix(text);
  std::ranges::transform(suffix, suffix.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  std::uint64_t unit = suffix.empty() || suffix == "b" ? 1 : 0;
  std::uint64_t binary = 1;
  std::uint64_t decimal = 1;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    binary *= 1024;
    decimal *= 1000;
    if (suffix == prefix || suffix == prefix + "ib") {
      unit = binary;
    } else if (suffix == prefix + "b") {
      unit = decimal;
    }
  }
  if (!number || unit == 0 || *number > std::numeric_limits<std::uint64_t>::max() / unit) {
    return std::nullopt;
  }
  return *number * unit;
}

std::optional<std::uint64_t> to_count(std::string_view text) {
  const std::optional<std::uint64_t> count = to_number<std::uint64_t>(text);
  return count > 0U ? count : std::nullopt;
}

std::optional<std::uint64_t> to_readers(std::string_view text) {
  return text == "unlimited" ? unlimited_readers : to_count(text);
}

std::optional<Seconds> to_seconds(std::string_view text) {
  const std::optional<double> seconds = to_number<double>(text);
  return seconds > 0.0 ? std::optional(Seconds(*seconds)) : std::nullopt;
}

std::optional<std::vector<unsigned>> to_cpus(std::string_view text) {
  const std::size_t comma = text.find(',');
  const auto first = to_number<unsigned>(text.substr(0, comma));
  const auto second =
      comma == std::string_view::npos ? first : to_number<unsigned>(text.substr(comma + 1));
  return first && second ? std::optional(std::vector{*first, *second}) : std::nullopt;
}

std::optional<MemoryKind> to_memory(std::string_view text) {
  for (const MemoryKind kind : {MemoryKind::user, MemoryKind::shared}) {
    if (text == to_string(kind)) {
      return kind;
    }
  }
  return std::nullopt;
}

std::optional<vl::Transports> to_transports(std::string_view text) {
  return vl::Transports::parse(text);
}

std::optional<std::string> to_text(std::string_view text) {
  return text.empty() ? std::nullopt : std::optional<std::string>(text);
}

std::optional<std::string> to_identity(std::string_view text) {
  return text == "verbline" || text == "mlx5" ? to_text(text) : std::nullopt;
}

std::optional<std::string> to_link_layer(std::string_view text) {
  return text == "roce" || text == "infiniband" ? to_text(text) : std::nullopt;
}

/// A type of option value: its name in the help, its description in errors, and its parser.
template <class T>
struct Syntax {
  const char* name;
  const char* expected;
  std::optional<T> (*read)(std::string_view);
};

constexpr Syntax<std::uint64_t> a_size{"SIZE", "a size, such as 4096, 64K or 1GiB", to_size};
constexpr Syntax<std::uint64_t> a_count{"N", "a whole number above 0", to_count};
constexpr Syntax<std::uint64_t> some_readers{"N|unlimited", "a whole number above 0, or unlimited",
                                             to_readers};
constexpr Syntax<std::uint16_t> a_port{"PORT", "a port from 0 to 65535", to_number<std::uint16_t>};
constexpr Syntax<Seconds> a_time{"SECONDS", "a number of seconds above 0", to_seconds};
constexpr Syntax<std::vector<unsigned>> two_cpus{"A,B", "a pair of CPUs, such as 0,1", to_cpus};
constexpr Syntax<MemoryKind> a_memory{"user|shared", "user or shared", to_memory};
constexpr Syntax<vl::Transports> a_transport{"shm|tcp|verbs", "a transport", to_transports};
constexpr Syntax<std::string> a_file{"FILE", "a file name", to_text};
constexpr Syntax<std::string> an_address{"HOST:PORT", "an address", to_text};
constexpr Syntax<std::string> a_name{"NAME", "a name", to_text};
constexpr Syntax<std::string> an_identity{"verbline|mlx5", "verbline or mlx5", to_identity};
constexpr Syntax<std::string> a_link_layer{"roce|infiniband", "roce or infiniband", to_link_layer};

template <class T, class Field>
CLI::Option* add(CLI::App& command, const std::string& name, const Syntax<T>& syntax, Field& field,
                 const std::string& help) {
  const auto store = [name, syntax, &field](const CLI::results_t& texts) {
    const std::optional<T> value = syntax.read(texts.at(0));
    if (!value) {
      fail_usage("{}: '{}' is not {}", name, texts.at(0), syntax.expected);
    }
    const T& parsed = *value;
    field = parsed;
    return true;
  };
  return command.add_option(name, store, help)->type_name(syntax.name);
}

void add_transport(CLI::App& command, vl::Transports& transports) {
  add(command, "--transport", a_transport, transports, "Use only this transport");
}

void add_connecting(CLI::App& command, ConnectSettings& connecting) {
  add_transport(command, connecting.transports);
  add(command, "--timeout", a_time, connecting.timeout,
      fmt::format("The longest wait for the other side (default {:g})",
                  connecting.timeout.count()));
}

/// Holds the option values of every subcommand, and runs the subcommand that the arguments name.
class Grammar {
 public:
  Grammar() {
    app_.set_version_flag("--version", fmt::format("verbline {}", vl::version()));
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(30);
    app_.footer(general_footer());
    add_demo();
    add_info();
    add_expose();
    add_copies();
    add_inspect();
    add_echo_and_ping();
    add_bench();
    add_run();
  }

  void run(int argc, const char* const* argv) {
    try {
      app_.parse(take_program(argc, argv), argv);
    } catch (const CLI::CallForVersion& version) {
      print(version.what());
      return;
    } catch (const CLI::Success&) {
      print(app_.help());
      return;
    } catch (const CLI::ParseError& error) {
      const std::vector<CLI::App*> named = app_.get_subcommands();
      fail_usage("{}; see 'verbline {}--help'", error.what(),
                 named.empty() ? "" : named.front()->get_name() + " ");
    }
    if (app_.get_subcommands().empty()) {
      fail_usage("name a command; see 'verbline --help'");
    }
    actions_.at(app_.get_subcommands().front())();
  }

 private:
  CLI::App& command(const char* name, const char* summary, std::function<void()> action) {
    CLI::App* added =
        app_.add_subcommand(name, summary)->group("Commands")->footer(footer_of(name));
    actions_.emplace(added, std::move(action));
    return *added;
  }

  void add_demo() {
    add_connecting(command("demo", "Show messages, a grant and its revocation at work",
                           [this] { demo(demo_); }),
                   demo_);
  }

  void add_info() {
    command("info", "List transports, features and thresholds", [this] {
      info(json_);
    }).add_flag("--json", json_, "Print one JSON object");
  }

  void add_expose() {
    CLI::App& app = command("expose", "Receive a file, or offer one, through a grant", [this] {
      if (!expose_.input && expose_.output.empty()) {
        fail_usage("expose needs --input, or --size and --output; see 'verbline expose --help'");
      }
      expose(expose_);
    });
    add(app, "--descriptor", a_file, expose_.descriptor,
        "Where to save the grant's descriptor; - is standard output")
        ->required();
    auto* size = add(app, "--size", a_size, expose_.size, "The most that a writer may write");
    auto* output = add(app, "--output", a_file, expose_.output, "Where to save what it writes");
    auto* input = add(app, "--input", a_file, expose_.input, "Offer this file to a reader instead")
                      ->excludes(size, output);
    add(app, "--readers", some_readers, expose_.readers,
        "Serve this many readers, at once or in turn (default 1)")
        ->needs(input);
    add(app, "--port", a_port, expose_.port, "The TCP port to listen on (default any free port)");
    size->needs(output);
    output->needs(size);
    add_transport(app, expose_.transports);
    add(app, "--timeout", a_time, expose_.timeout, "Give up after this long (default never)");
  }

  void add_copies() {
    const auto add_copy = [this](CLI::App& app, const char* file_help) {
      add(app, "DESCRIPTOR", a_file, copy_.descriptor,
          "The grant's descriptor; - is standard input")
          ->required();
      add(app, "FILE", a_file, copy_.file, file_help)->required();
      add_connecting(app, copy_.connecting);
    };
    add_copy(command("write", "Write a file into a grant", [this] { write_file(copy_); }),
             "What to write; - is standard input");
    add_copy(command("read", "Read a grant into a file", [this] { read_file(copy_); }),
             "Where to save it; - is standard output");
  }

  void add_inspect() {
    CLI::App& app = command("inspect", "Say what a descriptor names, without its secret",
                            [this] { inspect(descriptor_); });
    add(app, "DESCRIPTOR", a_file, descriptor_, "A file that holds one; - is standard input")
        ->required();
  }

  void add_echo_and_ping() {
    CLI::App& server = command("echo", "Return each tagged message to its sender",
                               [this] { echo(ping_.address, ping_.connecting.transports); });
    add(server, "ADDRESS", an_address, ping_.address, "Where to listen; port 0 picks a free one")
        ->required();
    add_transport(server, ping_.connecting.transports);

    CLI::App& client = command("ping", "Time round trips to an echo", [this] { ping(ping_); });
    add(client, "ADDRESS", an_address, ping_.address, "Where the echo listens")->required();
    add(client, "--count", a_count, ping_.count,
        fmt::format("How many messages (default {})", ping_.count));
    add(client, "--size", a_size, ping_.size,
        fmt::format("The size of each (default {})", ping_.size));
    add_connecting(client, ping_.connecting);
  }

  void add_bench() {
    CLI::App& app = command("bench", "Measure latency and bandwidth", [this] { bench(bench_); });
    add(app, "TEST", a_name, bench_.test, "One of the tests below")->required();
    add(app, "--size", a_size, bench_.size, "Bytes in each operation");
    add(app, "--iterations", a_count, bench_.iterations, "Timed operations, after a tenth as many");
    add(app, "--window", a_count, bench_.window,
        "Operations in flight (default 32 for streams of them)");
    add(app, "--block", a_size, bench_.block, "Bytes in each block of a transform (default 4096)");
    add(app, "--memory", a_memory, bench_.memory, "Ordinary buffers, or memory from allocate");
    add(app, "--cpus", two_cpus, bench_.cpus, "Pin the measuring side to A and the other to B");
    auto* listen = add(app, "--listen", an_address, bench_.listen,
                       "Be the other side only, with the measuring side's settings");
    add(app, "--connect", an_address, bench_.connect, "Be the measuring side only")
        ->excludes(listen);
    app.add_flag("--sleep", bench_.sleep, "Wait on the event fd at once, instead of polling");
    app.add_flag("--json", bench_.json, "Print one JSON object");
    add_connecting(app, bench_.connecting);
  }

  void add_run() {
    CLI::App& app = command("run", "Run a verbs program on a software RDMA device", [this] {
      if (run_.command.empty()) {
        fail_usage("run needs a program; see 'verbline run --help'");
      }
      run_program(run_);
    });
    // These two are only for the help. `take_program` reads them.
    app.add_option("PROGRAM")->description("The program to run; -- may come before it");
    app.add_option("ARGUMENTS")->description("Passed to the program as they are");
    add(app, "--as", an_identity, run_.identity, "The device's name and vendor (default verbline)");
    add(app, "--link", a_link_layer, run_.link, "The port's link layer (default roce)");
    add(app, "--counters", a_file, run_.counters,
        "Each process appends a JSON line of traffic counters at exit");
    app.add_flag("--audit", run_.audit,
                 "Also replace rdma-core libraries loaded by path or renamed");
  }

  /// For `run`, stores the program and its arguments, which CLI11 must not parse. Returns the
  /// number of arguments that are left for CLI11.
  int take_program(int argc, const char* const* argv) {
    if (argc < 2 || std::string_view(argv[1]) != "run") {
      return argc;
    }
    const CLI::App& app = *app_.get_subcommand("run");
    for (int index = 2; index < argc; ++index) {
      const std::string word = argv[index];
      if (word == "--" || word == "-" || !word.starts_with('-')) {
        run_.command.assign(argv + index + (word == "--" ? 1 : 0), argv + argc);
        return index;
      }
      const CLI::Option* option = app.get_option_no_throw(word);
      if (option != nullptr && option->get_items_expected_min() > 0) {
        ++index;
      }
    }
    return argc;
  }

  CLI::App app_{"Moves memory between processes.", "verbline"};
  std::map<const CLI::App*, std::function<void()>> actions_;
  ConnectSettings demo_;
  bool json_ = false;
  std::string descriptor_;
  ExposeOptions expose_;
  CopyOptions copy_;
  PingOptions ping_;
  BenchOptions bench_;
  RunOptions run_;
};

}  // namespace

void dispatch(int argc, const char* const* argv) { Grammar().run(argc, argv); }

}  // namespace cli
