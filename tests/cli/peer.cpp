// Plays the programs, other than the command itself, that the command may meet.

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>
#include <verbline/verbline.hpp>

namespace {

namespace vl = verbline;

using Arguments = std::vector<std::string>;
using Message = std::vector<std::byte>;

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

/// FILE: saves the descriptor of a worker.
vl::Task<> save_address(vl::Worker& worker, const Arguments& arguments) {
  worker.address().save(arguments.at(0));
  co_return;
}

/// FILE: saves the descriptor of a queue pair.
vl::Task<> save_queue_pair(vl::Worker& worker, const Arguments& arguments) {
  vl::ProtectionDomain domain(worker);
  vl::QueuePair(domain).descriptor().save(arguments.at(0));
  co_return;
}

/// FILE: saves the descriptor of a plain grant, and prints what is written there.
vl::Task<> own(vl::Worker& worker, const Arguments& arguments) {
  const vl::Region pool = worker.context().allocate(mebibyte);
  vl::Grant grant = worker.grant(pool, vl::Access::write);
  grant.descriptor().save(arguments.at(0));
  vl::Endpoint writer = co_await worker.accept();
  const vl::Notice notice = co_await grant.next_notice();
  std::cout << vl::text_of(pool.bytes().first(notice.value));
  co_await writer.until_closed();
}

/// FILE TEXT: writes the text into a grant as one transfer, without asking for a turn.
vl::Task<> write_text(vl::Worker& worker, const Arguments& arguments) {
  const vl::Descriptor descriptor = vl::Descriptor::load(arguments.at(0));
  vl::Endpoint owner = co_await worker.connect(descriptor);
  const vl::RemoteMemory memory = owner.import(descriptor);
  co_await owner.write(memory, 0, vl::bytes_of(arguments.at(1)), {.notify = 42});
  co_await owner.close();
}

/// FILE INPUT: like `write_text`, with the contents of a file.
vl::Task<> write_file(vl::Worker& worker, const Arguments& arguments) {
  std::ostringstream contents;
  contents << std::ifstream(arguments.at(1)).rdbuf();
  const Arguments with_text{arguments.at(0), std::move(contents).str()};
  co_await write_text(worker, with_text);
}

/// FILE: reads a whole grant as one transfer, without asking for a turn, and prints the bytes.
vl::Task<> read_grant(vl::Worker& worker, const Arguments& arguments) {
  const vl::Descriptor descriptor = vl::Descriptor::load(arguments.at(0));
  vl::Endpoint owner = co_await worker.connect(descriptor);
  const vl::RemoteMemory memory = owner.import(descriptor);
  Message contents(descriptor.size());
  co_await owner.read(memory, 0, contents, {.notify = 42});
  std::cout << vl::text_of(contents);
  co_await owner.close();
}

/// ADDRESS: an echo that changes one bit of its first reply.
vl::Task<> garble(vl::Worker& worker, const Arguments& arguments) {
  vl::Listener listener = worker.listen(arguments.at(0));
  std::cout << "listening on " << to_string(listener.address()) << '\n' << std::flush;
  vl::Endpoint client = co_await listener.accept();
  Message message(mebibyte);
  const vl::TagInfo info = co_await client.tag_recv(0, vl::TagMask::any, message);
  message.resize(info.length);
  message.back() ^= std::byte{1};
  co_await client.tag_send(info.tag, message);
  co_await client.until_closed();
}

/// ADDRESS KEY: a listener with a key.
vl::Task<> keyed(vl::Worker& worker, const Arguments& arguments) {
  vl::Listener listener = worker.listen(arguments.at(0), {.key = arguments.at(1)});
  std::cout << "listening on " << to_string(listener.address()) << '\n' << std::flush;
  co_await listener.accept();
}

// The clients of an echo take ADDRESS TRANSPORT.

vl::Task<vl::Endpoint> connect(vl::Worker& worker, const Arguments& arguments) {
  return worker.connect(arguments.at(0), {.transports = vl::Transports::parse(arguments.at(1))});
}

vl::Task<> expect_reply(vl::Endpoint& echo, vl::Tag tag, const Message& sent) {
  Message reply(sent.size());
  const vl::TagInfo info = co_await echo.tag_recv(0, vl::TagMask::any, reply);
  if (info.tag != tag || info.length != sent.size() || reply != sent) {
    throw std::runtime_error("the wrong reply came for tag " + std::to_string(tag));
  }
}

/// Sends short and long messages, and only then expects them back, in order.
vl::Task<> burst(vl::Worker& worker, const Arguments& arguments) {
  vl::Endpoint echo = co_await connect(worker, arguments);
  std::vector<Message> messages;
  for (std::size_t index = 0; index < 8; ++index) {
    messages.emplace_back(index % 2 == 0 ? (3 * mebibyte) + index : index,
                          static_cast<std::byte>(index + 1));
    co_await echo.tag_send(~index, messages.back());
  }
  for (std::size_t index = 0; index < messages.size(); ++index) {
    co_await expect_reply(echo, ~index, messages[index]);
  }
  co_await echo.close();
}

/// Sends one byte more than an echo takes, and expects a reply to the next message alone.
vl::Task<> overlong(vl::Worker& worker, const Arguments& arguments) {
  vl::Endpoint echo = co_await connect(worker, arguments);
  const Message too_long((64 * mebibyte) + 1);
  const Message next(1);
  co_await echo.tag_send(1, too_long);
  co_await echo.tag_send(2, next);
  co_await expect_reply(echo, 2, next);
  co_await echo.close();
}

/// Sends a long message, and never takes the reply.
vl::Task<> idle(vl::Worker& worker, const Arguments& arguments) {
  vl::Endpoint echo = co_await connect(worker, arguments);
  const Message message(3 * mebibyte);
  co_await echo.tag_send(1, message);
  std::cout << "connected\n" << std::flush;
  co_await echo.until_closed();
}

/// Runs `command`, writes its peak resident size in KiB to `report`, and returns its exit status.
int measure_peak(const char* report, char** command) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::execv(command[0], command);
    ::_exit(127);
  }
  int status = 0;
  rusage usage{};
  if (child < 0 || ::wait4(child, &status, 0, &usage) != child) {
    return 126;
  }
  std::ofstream(report) << usage.ru_maxrss << '\n';
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 3 && std::string_view(argv[1]) == "peak") {
    return measure_peak(argv[2], argv + 3);
  }
  const std::map<std::string, vl::Task<> (*)(vl::Worker&, const Arguments&)> roles{
      {"address", save_address},
      {"queue_pair", save_queue_pair},
      {"own", own},
      {"write", write_text},
      {"write_file", write_file},
      {"read", read_grant},
      {"garble", garble},
      {"keyed", keyed},
      {"burst", burst},
      {"overlong", overlong},
      {"idle", idle}};
  try {
    Arguments arguments(argv + 1, argv + argc);
    const auto role = roles.at(arguments.at(0));
    arguments.erase(arguments.begin());
    vl::Worker worker{vl::Context()};
    worker.run(role(worker, arguments));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
