// `verbline run`. Only this file of the command depends on the CMake option VERBLINE_RUN.

#include "commands.hpp"

#if defined(VERBLINE_DROPIN_FROM_BIN)

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "console.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): this command has one thread.

namespace cli {
namespace {

constexpr const char* shim_file = "libverbline-shim.so";

/// The parts of the process's state that `main` changes, as they were before `main`.
class InheritedState {
 public:
  InheritedState() noexcept {
    for (Disposition& disposition : dispositions_) {
      ::sigaction(disposition.signal, nullptr, &disposition.action);
    }
    for (Stream& stream : streams_) {
      stream.was_closed = ::fcntl(stream.fd, F_GETFD) < 0;
    }
  }

  /// Calls `execvp` with this state. If that fails, returns `errno`.
  int execute(char* const* arguments) const {
    for (const Stream& stream : streams_) {
      if (stream.was_closed) {
        ::fcntl(stream.fd, F_SETFD, FD_CLOEXEC);
      }
    }
    auto replaced = dispositions_;
    for (Disposition& disposition : replaced) {
      disposition.exchange();
    }
    ::execvp(arguments[0], arguments);
    const int error = errno;
    for (Disposition& disposition : replaced) {
      disposition.exchange();
    }
    return error;
  }

 private:
  struct Disposition {
    int signal;
    struct sigaction action{};

    /// Installs `action`, and keeps the action that it replaces.
    void exchange() {
      const struct sigaction installed = action;
      ::sigaction(signal, &installed, &action);
    }
  };
  struct Stream {
    int fd;
    bool was_closed = false;
  };

  std::array<Disposition, 2> dispositions_{{{SIGPIPE}, {SIGXFSZ}}};
  std::array<Stream, 3> streams_{{{STDIN_FILENO}, {STDOUT_FILENO}, {STDERR_FILENO}}};
};

const InheritedState inherited_state;

void set_variable(const char* name, const std::string& value) {
  if (::setenv(name, value.c_str(), 1) != 0) {
    fail_errno("cannot set {}", name);
  }
}

/// Puts `entries` at the start of a variable that is a list with colons. If the list has any of
/// them already, they are moved, so a nested `verbline run` does not make the list longer.
void prepend_to_variable(const char* name, const std::vector<std::string>& entries) {
  std::string list;
  for (const std::string& entry : entries) {
    list.append(entry).append(":");
  }
  const char* inherited = std::getenv(name);
  const std::string_view previous = inherited == nullptr ? "" : inherited;
  for (std::size_t start = 0; !previous.empty() && start <= previous.size();) {
    const std::string_view entry = previous.substr(start, previous.find(':', start) - start);
    if (std::ranges::find(entries, entry) == entries.end()) {
      list.append(entry).append(":");
    }
    start += entry.size() + 1;
  }
  list.pop_back();
  set_variable(name, list);
}

std::filesystem::path find_library_folder() {
  const std::filesystem::path command = std::filesystem::read_symlink("/proc/self/exe");
  std::filesystem::path folder =
      (command.parent_path() / VERBLINE_DROPIN_FROM_BIN).lexically_normal();
  // The dynamic loader splits its variables at the first three characters, and expands the last.
  if (folder.native().find_first_of(" :;$") != std::string::npos) {
    fail(
        "cannot preload libraries from '{}': the path has a space, a colon, a semicolon or a "
        "dollar sign; install Verbline in another folder",
        folder.native());
  }
  return folder;
}

/// Has the device check its environment variables, so that a mistake is reported before the program
/// starts. The shim loads the device in the same way as it will in the program.
void check_device_settings(const std::filesystem::path& folder) {
  void* shim = ::dlopen((folder / shim_file).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* check = shim == nullptr ? nullptr : ::dlsym(shim, "verbline_check_settings");
  const char* message = check == nullptr ? ::dlerror() : nullptr;
  const int error =
      check == nullptr ? ELIBACC : reinterpret_cast<int (*)(const char**)>(check)(&message);
  if (error == EINVAL) {
    fail_usage("{}", message);
  }
  if (error != 0) {
    fail("cannot load the software RDMA device: {}", message);
  }
}

void set_loader_variables(const std::filesystem::path& folder, bool audit) {
  std::vector<std::string> preloads{folder / shim_file};
  for (const char* name : {VERBLINE_FACADES}) {
    preloads.push_back(folder / fmt::format("lib{}.so.1", name));
  }
  // Preloading overrides a program's RPATH. The library path serves `dlopen("libibverbs.so")`.
  prepend_to_variable("LD_PRELOAD", preloads);
  prepend_to_variable("LD_LIBRARY_PATH", {folder});
  if (audit) {
    prepend_to_variable("LD_AUDIT", {folder / "libverbline-audit.so"});
  }
  // AddressSanitizer refuses to start if another library is loaded before its own.
  prepend_to_variable("ASAN_OPTIONS", {"verify_asan_link_order=0"});
}

}  // namespace

void run_program(const RunOptions& options) {
  if (options.identity) {
    set_variable("VERBLINE_RUN_AS", *options.identity);
  }
  if (options.link) {
    set_variable("VERBLINE_RUN_LINK", *options.link);
  }
  if (options.counters) {
    set_variable("VERBLINE_RUN_COUNTERS", std::filesystem::absolute(*options.counters));
  }
  const std::filesystem::path folder = find_library_folder();
  check_device_settings(folder);
  set_loader_variables(folder, options.audit);

  std::vector<std::string> words = options.command;
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) {
    arguments.push_back(word.data());
  }
  arguments.push_back(nullptr);
  const int error = inherited_state.execute(arguments.data());
  report(fmt::format("cannot run '{}': {}", words.front(), std::generic_category().message(error)));
  // The statuses that shells use.
  std::_Exit(error == ENOENT ? 127 : 126);
}

}  // namespace cli

// NOLINTEND(concurrency-mt-unsafe)

#else

void cli::run_program(const RunOptions& /*options*/) {
  fail(
      "this build has no software RDMA device; configure it with -DVERBLINE_VERBS=ON "
      "-DVERBLINE_RUN=ON");
}

#endif
