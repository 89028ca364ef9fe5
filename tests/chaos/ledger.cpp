#include "chaos/ledger.hpp"

#include <bit>

namespace verbline::test {
namespace {

constexpr std::uint64_t bit_of(std::size_t message) { return std::uint64_t{1} << (message % 64); }

}  // namespace

std::optional<std::uint32_t> Ledger::open(std::uint64_t host) {
  const std::uint32_t connection = count_++;
  if (connection >= entries_.size()) {
    return std::nullopt;
  }
  entries_.at(connection).host = host;
  return connection;
}

void Ledger::note_sent(std::uint32_t connection, std::size_t message) {
  entries_.at(connection).sent.at(message / 64) |= bit_of(message);
}

bool Ledger::note_received(std::uint32_t connection, std::size_t message) {
  return (entries_.at(connection).received.at(message / 64).fetch_or(bit_of(message)) &
          bit_of(message)) == 0;
}

Ledger::Totals Ledger::totals(std::uint64_t host) const {
  Totals totals;
  for (const Entry& entry : entries_) {
    if (entry.host != host || !entry.is_closed) {
      continue;
    }
    for (std::size_t word = 0; word < entry.sent.size(); ++word) {
      const std::uint64_t sent = entry.sent.at(word);
      const std::uint64_t received = entry.received.at(word);
      totals.delivered += static_cast<unsigned>(std::popcount(sent & received));
      totals.lost += static_cast<unsigned>(std::popcount(sent & ~received));
    }
  }
  return totals;
}

}  // namespace verbline::test
