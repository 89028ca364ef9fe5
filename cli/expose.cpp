#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <verbline/verbline.hpp>

#include "commands.hpp"
#include "console.hpp"
#include "exposed_file.hpp"
#include "file_protocol.hpp"
#include "grant_server.hpp"
#include "paths.hpp"
#include "util/os/fd.hpp"

namespace cli {
namespace {

/// For "-" this also closes standard output, since the reader of a pipe waits for the end of file.
void save_descriptor(const vl::Descriptor& descriptor, const std::string& path) {
  if (path != "-") {
    descriptor.save(path);
    return;
  }
  print(descriptor.token());
  const util::Fd null_device(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  if (!null_device || ::dup2(null_device.get(), STDOUT_FILENO) < 0) {
    fail_errno("cannot close standard output");
  }
}

/// The result goes to standard error if standard output has carried the descriptor.
void print_result(const ExposeOptions& options, std::string_view result) {
  options.descriptor == "-" ? report(result) : print(result);
}

void announce(const GrantServer& server, const ExposeOptions& options) {
  const vl::Descriptor descriptor = server.descriptor();
  save_descriptor(descriptor, options.descriptor);
  std::string awaited = fmt::format("a {}", server.role());
  if (options.readers == unlimited_readers) {
    awaited += ", and then for any number of others";
  } else if (options.readers > 1) {
    awaited += fmt::format(", and then for {} more", options.readers - 1);
  }
  report(fmt::format("granted {} in '{}'; waiting for {}", format_size(descriptor.size()),
                     options.descriptor, awaited));
}

void receive_file(const vl::Context& context, const ExposeOptions& options) {
  ReceivedFile file(options.output, options.size);
  GrantServer server(context, options, file);
  announce(server, options);
  std::uint64_t length = 0;
  try {
    server.serve([&](std::uint64_t written) { length = written; });
    ProgressBar progress(length);
    file.save(length, [&](std::uint64_t done) {
      progress.show(done);
      server.send_status(file_protocol::saving);
    });
  } catch (const std::exception& error) {
    server.send_failure(error.what());
    throw;
  }
  server.send_status(file_protocol::saved);
  server.close_clients();
  if (!file.output().is_standard_output()) {
    print_result(options, fmt::format("saved {} to {}", format_size(length), file.output().name()));
  }
}

void offer_file(const vl::Context& context, const ExposeOptions& options, const std::string& path) {
  const OfferedFile file(path);
  GrantServer server(context, options, file);
  announce(server, options);
  try {
    server.serve([&](std::uint64_t length) {
      print_result(options, fmt::format("served {} of {}", format_size(length), file.name()));
    });
  } catch (const std::exception& error) {
    server.send_failure(error.what());
    throw;
  }
  server.close_clients();
}

bool descriptor_clashes_with_data(const ExposeOptions& options) {
  const std::string data = options.input.value_or(options.output);
  if (options.descriptor == "-" || data == "-") {
    return !options.input && is_standard_output(options.descriptor) && is_standard_output(data);
  }
  std::error_code error;  // A bad path is reported when it is opened.
  const std::filesystem::path path = resolve_links(options.descriptor, error);
  return !error && path == resolve_links(data, error);
}

}  // namespace

void expose(const ExposeOptions& options) {
  if (descriptor_clashes_with_data(options)) {
    fail_usage("'{}' cannot hold both the descriptor and the data", options.descriptor);
  }
  const vl::Context context({.transports = options.transports});
  if (options.input) {
    offer_file(context, options, *options.input);
  } else {
    receive_file(context, options);
  }
}

}  // namespace cli
