#include <verbline/verbline.hpp>

#include "buffer.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "exchange.hpp"
#include "pages.hpp"
#include "pair.hpp"

namespace cli {
namespace {

enum DemoTag : vl::Tag { number_tag, descriptor_tag, revoked_tag, tried_tag, untouched_tag };

constexpr std::uint64_t round_trips = 10'000;

// The seeds of the three batches. The first batch faults the pool's pages in, so that the second
// batch shows the real speed.
constexpr std::uint64_t warm_up_batch = 1;
constexpr std::uint64_t timed_batch = 2;
constexpr std::uint64_t late_batch = 3;

// The child process, which owns the pool.

vl::Task<> answer_messages(vl::Endpoint& peer) {
  for (std::uint64_t trip = 0; trip < round_trips; ++trip) {
    std::uint64_t number = 0;
    co_await peer.tag_recv(number_tag, vl::mutable_bytes_of(number));
    ++number;
    co_await peer.tag_send(number_tag, vl::bytes_of(number));
  }
}

vl::Task<> own_pool(vl::Worker& worker, vl::Endpoint& peer) {
  co_await answer_messages(peer);

  const vl::Region pool = worker.context().allocate(pages::pool_slots * pages::usual_size);
  vl::Grant grant = worker.grant(pool, vl::Access::write);
  co_await send_text(peer, descriptor_tag, grant.descriptor().token());
  const vl::Notice notice = co_await grant.next_notice();
  if (notice.value != timed_batch || !pages::verify(pool.bytes(), timed_batch)) {
    fail("the pages in the pool differ from those that were written");
  }

  co_await grant.revoke();
  co_await peer.tag_send(revoked_tag, vl::Bytes());
  co_await peer.tag_recv(tried_tag, vl::MutableBytes());
  if (!pages::verify(pool.bytes(), timed_batch)) {
    fail("the pool changed after its grant was revoked");
  }
  co_await peer.tag_send(untouched_tag, vl::Bytes());
}

// The parent process, which writes into the pool.

vl::Task<> exchange_messages(vl::Endpoint& peer) {
  const Clock::time_point start = Clock::now();
  for (std::uint64_t number = 0; number < round_trips; ++number) {
    std::uint64_t answer = 0;
    co_await peer.tag_send(number_tag, vl::bytes_of(number));
    co_await peer.tag_recv(number_tag, vl::mutable_bytes_of(answer));
    if (answer != number + 1) {
      fail("message {} got the wrong answer, {}", number, answer);
    }
  }
  const Seconds each_way = Seconds(Clock::now() - start) / (2 * round_trips);
  print(fmt::format("  messages    {} tagged round trips, {:.2f} us each way", round_trips,
                    each_way.count() * 1e6));
}

vl::Task<> fill_pool(vl::Endpoint& peer, Seconds timeout) {
  print(fmt::format("{}: {}", to_string(peer.transport()), peer.transport_reason()));
  co_await vl::within(timeout, exchange_messages(peer));

  const std::string token = co_await vl::within(timeout, receive_text(peer, descriptor_tag));
  const vl::RemoteMemory pool = peer.import(vl::Descriptor::parse(token));
  const Buffer batch(pages::count * pages::usual_size);
  const std::vector<vl::Piece> pieces = pages::scatter(batch.bytes());
  pages::fill(batch.bytes(), warm_up_batch);
  co_await vl::within(timeout, peer.write(pool, pieces));
  pages::fill(batch.bytes(), timed_batch);
  const Clock::time_point start = Clock::now();
  co_await vl::within(timeout, peer.write(pool, pieces, {.notify = timed_batch}));
  print(fmt::format("  write       {} scattered pages into a grant, {}", pages::count,
                    format_speed(batch.size(), Clock::now() - start)));

  co_await vl::within(timeout, peer.tag_recv(revoked_tag, vl::MutableBytes()));
  print("  revoke      the owner verified every page, and revoked the grant");

  pages::fill(batch.bytes(), late_batch);
  const auto late = co_await vl::as_result(vl::within(timeout, peer.write(pool, pieces)));
  if (late.code() != vl::Errc::access_denied) {
    late.value();
    fail("a write through the revoked grant succeeded");
  }
  co_await vl::within(timeout, vl::when_all(peer.tag_send(tried_tag, vl::Bytes()),
                                            peer.tag_recv(untouched_tag, vl::MutableBytes())));
  print(
      fmt::format("  late write  refused ({}), and the pool is unchanged", late.code().message()));
}

}  // namespace

void demo(const ConnectSettings& connecting) {
  const vl::Transports available = vl::Context({.transports = connecting.transports}).transports();
  const Role writer{[&](vl::Worker& /*worker*/, vl::Endpoint& peer) {
    return fill_pool(peer, connecting.timeout);
  }};
  for (const auto transport : {vl::Transport::shm, vl::Transport::verbs, vl::Transport::tcp}) {
    if (available.contains(transport)) {
      run_pair({transport, connecting.timeout}, writer, {own_pool});
    }
  }
}

}  // namespace cli
