#include <array>
#include <iostream>
#include <verbline/verbline.hpp>

namespace vl = verbline;
using namespace std::literals;

namespace {

vl::Task<> send_a_message(vl::Worker& worker, vl::Endpoint& peer) {
  co_await peer.tag_send(7, vl::bytes_of("hello"sv));

  std::array<std::byte, 64> buffer{};
  const vl::TagInfo info = co_await worker.tag_recv(7, buffer);
  std::cout << "Message: " << vl::text_of(buffer).substr(0, info.length) << '\n';
}

vl::Task<> give_up_in_time(vl::Worker& worker) {
  std::array<std::byte, 64> buffer{};
  const vl::Result<vl::TagInfo> result =
      co_await vl::as_result(vl::within(10ms, worker.tag_recv(8, buffer)));
  if (result.code() == vl::Errc::timed_out) {
    std::cout << "Nothing came in time\n";
  }
}

vl::Task<> lend_memory(vl::Worker& worker, vl::Endpoint& owner) {
  const vl::Region pool = worker.context().allocate(4096);
  vl::Grant grant = worker.grant(pool, vl::Access::write);

  // The holder's side
  const vl::RemoteMemory memory = owner.import(grant.descriptor());
  co_await owner.write(memory, 0, vl::bytes_of("page"sv), {.notify = 1});

  // The owner's side
  const vl::Notice notice = co_await grant.next_notice();
  co_await grant.revoke();
  std::cout << "Granted memory holds: " << vl::text_of(pool.bytes().first(notice.length)) << '\n';

  const vl::Result<void> late =
      co_await vl::as_result(owner.write(memory, 0, vl::bytes_of("late"sv)));
  if (late.code() == vl::Errc::access_denied) {
    std::cout << "A late write is refused\n";
  }
}

vl::Task<> use_queue_pairs(vl::ProtectionDomain& domain, vl::QueuePair& near, vl::QueuePair& far) {
  near.connect(far.descriptor());
  far.connect(near.descriptor());

  std::array<std::byte, 64> buffer{};
  const vl::MemoryRegion region = domain.register_memory(buffer, vl::MemoryAccess::local_write);
  const vl::LocalBuffer ping = vl::LocalBuffer::unregistered(vl::bytes_of("ping"sv));
  const auto [received, sent] =
      co_await vl::when_all(far.receive(region.local()),
                            near.execute(vl::WorkRequest::send(ping, {.inline_data = true})));
  std::cout << "Queue pair received: " << vl::text_of(buffer).substr(0, received.length) << '\n';
}

vl::Task<> add_signatures(vl::ProtectionDomain& domain, vl::QueuePair& near, vl::QueuePair& far) {
  std::array<std::byte, 512> block{};
  std::array<std::byte, 520> disk{};
  const vl::MemoryRegion plain = domain.register_memory(block, vl::MemoryAccess::local_write);
  const vl::MemoryRegion stored = domain.register_memory(disk, vl::MemoryAccess::local_write);

  vl::Mkey mkey(domain, {.signature = true});
  const std::array layout{stored.local()};
  const vl::MkeyConfig config{
      .access = vl::MemoryAccess::local_write,
      .list = layout,
      .signature = vl::Signature{.memory = vl::SignatureDomain{.app_tag = 0x1234}}};
  co_await far.execute(vl::WorkRequest::configure_mkey(mkey.key(), config));

  // On the way in the field is added, and on the way out it is checked and removed.
  co_await vl::when_all(far.receive(mkey.local(0, 512)),
                        near.execute(vl::WorkRequest::send(plain.local())));
  co_await vl::when_all(near.receive(plain.local()),
                        far.execute(vl::WorkRequest::send(mkey.local(0, 512))));
  std::cout << "Stored 512 bytes as 520, with " << (mkey.take_error() ? "a damaged" : "an intact")
            << " field\n";
}

vl::Task<> tour(vl::Worker& worker) {
  const vl::Descriptor address = worker.address();
  vl::Endpoint peer = co_await worker.connect(address);
  co_await send_a_message(worker, peer);
  co_await give_up_in_time(worker);
  co_await lend_memory(worker, peer);
  co_await peer.close();

  vl::ProtectionDomain domain(worker);
  vl::QueuePair near(domain);
  vl::QueuePair far(domain, {.offloads = true});
  co_await use_queue_pairs(domain, near, far);
  co_await add_signatures(domain, near, far);
}

}  // namespace

int main() try {
  const vl::Context context;
  vl::Worker worker(context);
  worker.run(vl::within(30s, tour(worker)));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
