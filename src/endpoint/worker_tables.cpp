#include "endpoint/worker_tables.hpp"

namespace verbline::detail {

void WorkerTables::shut_down() noexcept {
  shut_down_ = true;
  // Connections end before grants, so that peers see the disconnect and not revoked grants.
  endpoints_.for_each(
      [](Connection& connection) { connection.abort("the worker was stopped or destroyed"); });
  grants_.close_all();
  endpoints_.for_each([](Connection& connection) { connection.discard_unread(); });
  am_.shut_down();
  endpoints_.detach_all();
  tags_.shut_down();
}

}  // namespace verbline::detail
