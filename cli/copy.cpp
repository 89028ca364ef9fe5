// `write` and `read`.

#include <algorithm>
#include <verbline/verbline.hpp>

#include "buffer.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "exchange.hpp"
#include "file_protocol.hpp"
#include "input_file.hpp"
#include "output_file.hpp"
#include "paths.hpp"

namespace cli {
namespace {

/// Large enough to hide a round trip, and small enough to stay in the cache.
constexpr std::size_t piece_size = 4 * mebibyte;

vl::Descriptor load_grant(const std::string& path, vl::Access wanted) {
  const vl::Descriptor descriptor = load_descriptor(path);
  if (descriptor.kind() != vl::Descriptor::Kind::grant) {
    constexpr std::array kinds{"worker", "grant", "queue pair", "DC target"};
    fail("'{}' names a {}, not a grant", path,
         kinds.at(static_cast<std::size_t>(descriptor.kind())));
  }
  if (!vl::allows(descriptor.access(), wanted)) {
    fail("access denied: the grant in '{}' allows {}, not {}", path, to_string(descriptor.access()),
         to_string(wanted));
  }
  return descriptor;
}

/// The client's connection to a grant's owner. The constructor waits until it is this client's
/// turn; see file_protocol.hpp.
class GrantClient {
 public:
  GrantClient(const vl::Descriptor& descriptor, vl::Access access,
              const ConnectSettings& connecting)
      : timeout_(connecting.timeout),
        worker_(vl::Context({.transports = connecting.transports})),
        owner_(run(worker_.connect(descriptor))),
        memory_(owner_.import(descriptor)),
        is_writer_(access == vl::Access::write) {
    const auto asked = run(vl::as_result(owner_.tag_send(file_protocol::turn_tag, vl::Bytes())));
    owner_is_expose_ = asked.code() != vl::Errc::access_denied;
    if (owner_is_expose_) {
      throw_any_failure_of_owner();
      asked.value();
      owner_answers_checks_ = expect("no turn at the grant, which another transfer may have taken",
                                     file_protocol::turn_tag) == file_protocol::answers_checks;
    }
    start_ = Clock::now();
  }

  void write(std::uint64_t offset, vl::Bytes data, vl::TransferOptions options) {
    transfer(owner_.write(memory_, offset, data, options), offset + data.size());
  }

  void read(std::uint64_t offset, vl::MutableBytes buffer, vl::TransferOptions options = {}) {
    transfer(owner_.read(memory_, offset, buffer, options), offset + buffer.size());
  }

  /// Throws if the owner's file has changed, so that the pieces may be of different versions.
  void check_unchanged() {
    if (!owner_answers_checks_) {
      return;
    }
    send_check(memory_.size());
    const std::string status =
        expect("no word that the file is intact", file_protocol::outcome_tag);
    if (status != file_protocol::intact) {
      fail_as_owner(status);
    }
  }

  /// Waits until the owner has saved the written bytes on its disk.
  void await_saving() {
    std::string status(owner_is_expose_ ? file_protocol::saving : file_protocol::saved);
    while (status == file_protocol::saving) {
      status = expect("no word that the file was saved", file_protocol::outcome_tag);
    }
    if (status != file_protocol::saved) {
      fail_as_owner(status);
    }
  }

  [[nodiscard]] std::string summary(std::uint64_t bytes) const {
    return fmt::format("{} over {}", format_speed(bytes, Clock::now() - start_),
                       describe_transport(owner_));
  }

  void disconnect() { worker_.run(close_quietly(owner_, timeout_)); }

 private:
  template <vl::Operation A>
  typename A::Value run(A operation) {
    return worker_.run(vl::within(timeout_, std::move(operation)));
  }

  /// Runs a transfer that ends at the offset `end`. If it fails, the owner's reason is preferred.
  void transfer(vl::Transfer operation, std::uint64_t end) {
    const vl::Result<void> result = run(vl::as_result(std::move(operation)));
    if (!result && owner_answers_checks_ && result.code() != vl::Errc::timed_out) {
      if (result.code() == vl::Errc::memory_fault) {
        send_check(end);
      }
      const auto status = run(vl::as_result(receive_text(owner_, file_protocol::outcome_tag)));
      if (status && *status != file_protocol::intact) {
        fail_as_owner(*status);
      }
    }
    result.value();
  }

  /// A failure is ignored, because an owner that has failed has already sent its reason.
  void send_check(std::uint64_t length) {
    [[maybe_unused]] const auto sent =
        run(vl::as_result(send_text(owner_, file_protocol::check_tag, std::to_string(length))));
  }

  void throw_any_failure_of_owner() {
    if (owner_is_expose_ && worker_.try_tag_probe(file_protocol::outcome_tag)) {
      fail_as_owner(run(receive_text(owner_, file_protocol::outcome_tag)));
    }
  }

  [[noreturn]] void fail_as_owner(std::string_view reason) const {
    fail("the other side could not {} the file: {}", is_writer_ ? "save" : "serve", reason);
  }

  std::string expect(std::string_view otherwise, vl::Tag tag) {
    const vl::Result<std::string> text = run(vl::as_result(receive_text(owner_, tag)));
    if (!text) {
      throw_any_failure_of_owner();
      fail("{}: {}, {}", otherwise, text.code().message(), owner_.name());
    }
    return *text;
  }

  Seconds timeout_;
  vl::Worker worker_;
  vl::Endpoint owner_;
  vl::RemoteMemory memory_;
  Clock::time_point start_;
  bool is_writer_;
  bool owner_is_expose_ = false;
  bool owner_answers_checks_ = false;
};

std::uint64_t send_pieces(InputFile& input, std::uint64_t limit, GrantClient& client) {
  const Buffer buffer(piece_size);
  ProgressBar progress(input.size());
  std::uint64_t done = 0;
  for (bool last = false; !last;) {
    const vl::Bytes piece = input.read(buffer.bytes());
    if (piece.size() > limit - done) {
      fail("{} is larger than the grant of {} bytes", input.name(), limit);
    }
    last = piece.size() < buffer.size();
    vl::TransferOptions options;
    if (last) {
      options.notify = done + piece.size();
    }
    client.write(done, piece, options);
    done += piece.size();
    progress.show(done);
  }
  return done;
}

void fetch_pieces(GrantClient& client, std::uint64_t size, OutputFile& output) {
  const Buffer buffer(piece_size);
  ProgressBar progress(size);
  std::uint64_t done = 0;
  // Even an empty grant is read once, to find out whether it has been revoked.
  do {
    const vl::MutableBytes piece = buffer.bytes().first(std::min(size - done, piece_size));
    client.read(done, piece);
    output.write(piece);
    done += piece.size();
    progress.show(done);
  } while (done < size);
}

}  // namespace

void write_file(const CopyOptions& options) {
  if (options.descriptor == "-" && options.file == "-") {
    fail_usage("standard input cannot hold both the descriptor and the data");
  }
  const vl::Descriptor descriptor = load_grant(options.descriptor, vl::Access::write);
  InputFile input(options.file);
  if (input.size().value_or(0) > descriptor.size()) {
    fail("{} is larger than the grant: {} bytes, with room for {}", input.name(), *input.size(),
         descriptor.size());
  }
  GrantClient client(descriptor, vl::Access::write, options.connecting);
  const std::string summary = client.summary(send_pieces(input, descriptor.size(), client));
  client.await_saving();
  client.disconnect();
  print("wrote " + summary);
}

void read_file(const CopyOptions& options) {
  const vl::Descriptor descriptor = load_grant(options.descriptor, vl::Access::read);
  OutputFile output(options.file, descriptor.size());
  GrantClient client(descriptor, vl::Access::read, options.connecting);
  fetch_pieces(client, descriptor.size(), output);
  client.check_unchanged();
  const std::string summary = client.summary(descriptor.size());
  output.commit();
  // The notice makes `expose` exit, so it is sent only after the file has been committed.
  try {
    client.read(0, {}, {.notify = descriptor.size()});
    client.disconnect();
  } catch (const std::runtime_error& error) {
    report(fmt::format("the file is complete, but its owner was not told: {}", error.what()));
  }
  if (!output.is_standard_output()) {
    print("read " + summary);
  }
}

}  // namespace cli
