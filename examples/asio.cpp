// Asio coroutines await Verbline's operations, and an Asio timer cancels one.

#include <verbline/interop/asio.hpp>
// Asio's headers come after that header, which includes a header that Asio 1.22 forgets.
#include <array>
#include <asio/experimental/awaitable_operators.hpp>
#include <iostream>
#include <optional>
#include <verbline/verbline.hpp>

namespace vl = verbline;
using namespace std::literals;
using namespace asio::experimental::awaitable_operators;

namespace {

asio::awaitable<void> talk(vl::AsioDriver& driver, vl::Worker& worker) {
  vl::Endpoint client = co_await driver.run(worker.connect(worker.address()));
  vl::Endpoint server = co_await driver.run(worker.accept());

  std::array<std::byte, 64> buffer{};
  asio::steady_timer timer(co_await asio::this_coro::executor, 10ms);
  const auto first = co_await (driver.run(server.stream_recv_some(buffer)) ||
                               timer.async_wait(asio::use_awaitable));
  std::cout << (first.index() == 1 ? "The timer cancelled the receive\n" : "Something came\n");

  co_await driver.run(client.stream_send(vl::bytes_of("Hello from Asio"sv)));
  const std::size_t size = co_await driver.run(server.stream_recv_some(buffer));
  std::cout << vl::text_of(vl::Bytes(buffer).first(size)) << '\n';
}

}  // namespace

int main() try {
  asio::io_context context;
  vl::Worker worker(vl::Context{});
  std::optional<vl::AsioDriver> driver(std::in_place, context, worker);
  asio::co_spawn(context, talk(*driver, worker), [&](const std::exception_ptr& failure) {
    // Without its driver, the context runs out of work.
    driver.reset();
    if (failure) {
      std::rethrow_exception(failure);
    }
  });
  context.run();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
