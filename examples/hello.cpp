#include <iostream>
#include <verbline/verbline.hpp>

namespace vl = verbline;
using namespace std::literals;

namespace {

// The descriptor is all that a writer needs, in this process, in another or on another host.
vl::Task<> greet(vl::Worker& worker, vl::Descriptor descriptor) {
  vl::Endpoint owner = co_await worker.connect(descriptor);
  const vl::RemoteMemory memory = owner.import(descriptor);
  co_await vl::within(2s, owner.write(memory, 0, vl::bytes_of("hello"sv), {.notify = 1}));
  co_await owner.close();
}

vl::Task<> print_greeting(vl::Grant& grant, vl::Bytes memory) {
  const vl::Notice notice = co_await grant.next_notice();  // The bytes are in place,
  co_await grant.revoke();                                 // and now no more can land.
  std::cout << vl::text_of(memory.first(notice.length)) << '\n';
}

}  // namespace

int main() {
  const vl::Context context;
  vl::Worker worker(context);
  const vl::Region pool = context.allocate(4096);
  vl::Grant grant = worker.grant(pool, vl::Access::write);
  worker.run(vl::when_all(print_greeting(grant, pool.bytes()), greet(worker, grant.descriptor())));
}
