#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <verbline/access.hpp>
#include <verbline/detail/internals.hpp>

namespace verbline {

namespace detail {
struct DescriptorData;
}  // namespace detail

/// Identifies a worker, a grant, a queue pair or a DC target, and holds everything that another
/// process needs to reach it. That includes a secret: whoever has the descriptor can connect. A
/// plain value, safe to copy and to share between threads.
class Descriptor {
 public:
  enum class Kind : std::uint8_t { worker, grant, queue_pair, dc_target };

  // There is no move constructor, so that a descriptor is never empty.
  Descriptor(const Descriptor&) = default;
  Descriptor& operator=(const Descriptor&) = default;
  ~Descriptor() = default;

  /// Parses the one token in `text`. The token may be in upper or lower case, hard-wrapped or in
  /// UTF-16, and may be surrounded by blank lines, prose, quotes, CRLF or a byte-order mark. Throws
  /// `bad_descriptor`, saying whether the token is missing, truncated, altered or one of several,
  /// or `version_mismatch` if the token is of a newer version.
  static Descriptor parse(std::string_view text);

  /// Reads the file and parses it. Errors name the file.
  static Descriptor load(const std::filesystem::path& path);

  /// Writes the token and a newline to a file with mode 0600. The file is replaced atomically.
  void save(const std::filesystem::path& path) const;

  /// The text form: one word of letters, digits and hyphens. It contains the secret.
  [[nodiscard]] std::string token() const;

  /// Human-readable lines of "name: value", without the secret.
  [[nodiscard]] std::string describe() const;

  [[nodiscard]] Kind kind() const noexcept;

  /// The size and rights of a grant. For any other descriptor, zero and `Access::none`.
  [[nodiscard]] std::uint64_t size() const noexcept;
  [[nodiscard]] Access access() const noexcept;

  bool operator==(const Descriptor& other) const;

 private:
  friend detail::Internals;

  explicit Descriptor(detail::DescriptorData data);
  [[nodiscard]] const detail::DescriptorData& internals() const noexcept { return *data_; }

  std::shared_ptr<const detail::DescriptorData> data_;
};

}  // namespace verbline
