// A user's program. One process grants memory; another writes into it and sends a tagged message.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>
#include <verbline/verbline.hpp>

namespace {

namespace vl = verbline;

constexpr vl::Tag tag = 7;
constexpr std::string_view message = "a tagged message";
constexpr std::string_view written = "a write into a grant";
constexpr std::uint64_t offset = 100;
constexpr unsigned patience_seconds = 60;

void require(bool holds, const char* complaint) {
  if (!holds) {
    throw std::runtime_error(complaint);
  }
}

vl::Task<> visit(vl::Worker& worker, vl::Descriptor descriptor) {
  vl::Endpoint owner = co_await worker.connect(descriptor);
  const vl::RemoteMemory memory = owner.import(descriptor);
  co_await owner.tag_send(tag, vl::bytes_of(message));
  co_await owner.write(memory, offset, vl::bytes_of(written), {.notify = 1});
  co_await owner.close();
}

void be_visitor(int from_owner) {
  std::string token;
  for (char letter = 0; ::read(from_owner, &letter, 1) == 1;) {
    token += letter;
  }
  const vl::Context context;
  vl::Worker worker(context);
  worker.run(visit(worker, vl::Descriptor::parse(token)));
}

vl::Task<> check_arrivals(vl::Worker& worker, vl::Grant& grant, vl::Bytes memory) {
  std::array<std::byte, 64> buffer{};
  const vl::TagInfo received = co_await worker.tag_recv(tag, buffer);
  require(vl::text_of(vl::Bytes(buffer).first(received.length)) == message, "the message differs");
  const vl::Notice notice = co_await grant.next_notice();
  require(vl::text_of(memory.subspan(offset, notice.length)) == written, "the write differs");
}

void be_owner(int to_visitor, pid_t visitor) {
  const vl::Context context;
  vl::Worker worker(context);
  const vl::Region region = context.allocate(4096);
  vl::Grant grant = worker.grant(region, vl::Access::write, {.allow_messages = true});
  const std::string token = grant.descriptor().token();
  require(::write(to_visitor, token.data(), token.size()) == std::ssize(token), "the pipe broke");
  ::close(to_visitor);
  worker.run(check_arrivals(worker, grant, region.bytes()));
  // The worker's agent answers the visitor's close meanwhile.
  int status = -1;
  require(::waitpid(visitor, &status, 0) == visitor && status == 0, "the visitor failed");
  std::puts("the message and the write arrived");
}

}  // namespace

// loader.cpp calls this when the program is built as a module.
extern "C" int exchange() try {
  std::array<int, 2> ends{};
  require(::pipe(ends.data()) == 0, "cannot make a pipe");
  const pid_t visitor = ::fork();
  require(visitor >= 0, "cannot fork");
  ::alarm(patience_seconds);
  if (visitor == 0) {
    ::close(ends[1]);
    be_visitor(ends[0]);
  } else {
    ::close(ends[0]);
    be_owner(ends[1], visitor);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "consumer: %s\n", error.what());
  return 1;
}

int main() { return exchange(); }
