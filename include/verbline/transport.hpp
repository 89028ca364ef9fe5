#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace verbline {

/// How a connection carries data. `ucx` is the transport of an endpoint whose peer uses UCP; it is
/// selected by the peer's address, never by a setting.
enum class Transport : std::uint8_t { shm, tcp, verbs, ucx };

std::string_view to_string(Transport transport) noexcept;

/// A set of transports. If two sides have several in common, they prefer shm, then verbs, then tcp.
class Transports {
 public:
  constexpr Transports() = default;
  constexpr Transports(Transport transport) noexcept : bits_(bit(transport)) {}
  constexpr Transports(std::initializer_list<Transport> transports) noexcept {
    for (const Transport transport : transports) {
      insert(transport);
    }
  }

  /// Reads a list such as "shm,tcp". An unknown name throws `invalid_argument`.
  static Transports parse(std::string_view list);

  [[nodiscard]] constexpr bool empty() const noexcept { return bits_ == 0; }
  [[nodiscard]] constexpr bool contains(Transport transport) const noexcept {
    return (bits_ & bit(transport)) != 0;
  }
  constexpr void insert(Transport transport) noexcept { bits_ |= bit(transport); }

  bool operator==(const Transports&) const = default;

 private:
  static constexpr unsigned bit(Transport transport) noexcept {
    return 1U << static_cast<unsigned>(transport);
  }

  unsigned bits_ = 0;
};

/// Lists the transports, for example "shm,tcp".
std::string to_string(Transports transports);

}  // namespace verbline
