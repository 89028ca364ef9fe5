#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <verbline/verbline.hpp>

#include "buffer.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "exchange.hpp"
#include "file_protocol.hpp"
#include "input_file.hpp"
#include "output_file.hpp"
#include "paths.hpp"
#include "util/os/fd.hpp"

namespace cli {
namespace {

/// The time limit for each exchange with a client after its transfer is complete.
constexpr Seconds client_timeout{2};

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

/// Owns the grant of `expose`, and serves one client at a time until a client completes a transfer.
class GrantServer {
 public:
  GrantServer(const vl::Context& context, const vl::Region& region, vl::Access access)
      : worker_(context),
        grant_(worker_.grant(region, access, {.allow_messages = true})),
        size_(region.size()),
        role_(access == vl::Access::write ? "writer" : "reader") {}

  /// Saves the descriptor, waits for a complete transfer, revokes the grant, and returns the length
  /// of the transfer.
  std::uint64_t await_transfer(const ExposeOptions& options) {
    save_descriptor(grant_.descriptor(), options.descriptor);
    report(fmt::format("granted {} in '{}'; waiting for a {}", format_size(size_),
                       options.descriptor, role_));
    const auto length = worker_.run(vl::as_result(vl::within(options.timeout, serve_clients())));
    if (length.code() == vl::Errc::timed_out) {
      fail("timed out: no {} finished within {:g} s", role_, options.timeout.count());
    }
    worker_.run(grant_.revoke());
    return *length;
  }

  /// Sends `status` to the client. A failure is ignored: even if the client has disconnected, its
  /// data is complete and should be saved.
  void send_status(std::string_view status) {
    [[maybe_unused]] const auto sent = worker_.run(vl::as_result(vl::within(
        client_timeout, client_.tag_send(file_protocol::outcome_tag, vl::bytes_of(status)))));
  }

  void close_client() { worker_.run(close_quietly(client_, client_timeout)); }

 private:
  vl::Task<std::uint64_t> serve_clients() {
    for (;;) {
      client_ = co_await worker_.accept();
      const auto ended = co_await vl::when_any(grant_.next_notice(), vl::as_result(give_turn()));
      std::optional<vl::Notice> notice = std::get<0>(ended.values);
      if (!notice) {
        notice = grant_.try_next_notice();
      }
      if (!notice) {
        report(fmt::format("a {} left before it had finished, {}; still waiting", role_,
                           client_.name()));
        continue;
      }
      // A client that does not ask for a turn moves its file in a single transfer.
      const std::uint64_t length = notice->sender == turn_holder_ ? notice->value : notice->length;
      if (length <= size_) {
        co_return length;
      }
      report(
          fmt::format("a {} claims {} bytes, more than the grant; still waiting", role_, length));
      client_.abort();
    }
  }

  /// Gives the client its turn when it asks, and ends when the client has disconnected.
  vl::Task<> give_turn() {
    co_await client_.tag_recv(file_protocol::turn_tag, vl::MutableBytes());
    turn_holder_ = client_.id();
    co_await client_.tag_send(file_protocol::turn_tag, vl::Bytes());
    co_await client_.until_closed();
  }

  vl::Worker worker_;
  vl::Grant grant_;
  vl::Endpoint client_;
  vl::PeerId turn_holder_ = vl::PeerId::none;
  std::uint64_t size_;
  std::string_view role_;
};

/// Writes and syncs the file in parts, and reports after each part, so that the writer does not
/// time out on a slow disk.
void save(vl::Bytes data, OutputFile& output, GrantServer& server) {
  ProgressBar progress(data.size());
  for (std::size_t done = 0; done < data.size();) {
    const vl::Bytes part = data.subspan(done, std::min(data.size() - done, 64 * mebibyte));
    output.write(part);
    output.sync();
    done += part.size();
    progress.show(done);
    server.send_status(file_protocol::saving);
  }
  output.commit();
}

void receive_file(const vl::Context& context, const ExposeOptions& options) {
  // Registered memory, because allocated memory takes all its pages at once.
  const Buffer buffer(options.size);
  // `--size` is only an upper limit, so no disk space is reserved: a smaller file may still fit.
  OutputFile output(options.output, 0);
  const vl::Region region = context.register_memory(buffer.bytes());
  GrantServer server(context, region, vl::Access::write);
  const std::uint64_t length = server.await_transfer(options);
  try {
    save(buffer.bytes().first(length), output, server);
  } catch (const std::exception& error) {
    server.send_status(error.what());
    server.close_client();
    throw;
  }
  server.send_status(file_protocol::saved);
  server.close_client();
  if (!output.is_standard_output()) {
    print_result(options, fmt::format("saved {} to {}", format_size(length), output.name()));
  }
}

void offer_file(const vl::Context& context, const ExposeOptions& options) {
  InputFile input(*options.input);
  const vl::Region region = context.register_read_only(input.read_whole());
  GrantServer server(context, region, vl::Access::read);
  const std::uint64_t length = server.await_transfer(options);
  server.close_client();
  print_result(options, fmt::format("served {} of {}", format_size(length), input.name()));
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
    offer_file(context, options);
  } else {
    receive_file(context, options);
  }
}

}  // namespace cli
