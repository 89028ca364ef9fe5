#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <verbline/counters.hpp>

#include "endpoint/rma/import.hpp"
#include "runtime/loop.hpp"

namespace verbline::detail {

/// Tells the owner of grants about the accesses that its worker does not see, in `usage` frames.
/// Each `Import` counts for itself, so that an access costs only an addition.
class UsageReporter : NonMovable {
 public:
  explicit UsageReporter(Connection& connection) noexcept : connection_(&connection) {}

  /// The counts of `import`, which are to be reported within a second.
  AccessCounters& counts_of(Import& import);

  /// Takes over the counts of `import`, which is about to be destroyed or reported.
  void take(Import& import);

  void report();
  void close() noexcept;

 private:
  void send_taken();
  void on_timer();

  Connection* connection_;
  List<Import> unreported_;
  /// By grant id or lease block.
  std::unordered_map<std::uint64_t, AccessCounters, std::hash<std::uint64_t>, std::equal_to<>,
                     RecyclingAllocator<std::pair<const std::uint64_t, AccessCounters>>>
      taken_;
  std::optional<MemberTimer<UsageReporter, &UsageReporter::on_timer>> timer_;
};

}  // namespace verbline::detail
