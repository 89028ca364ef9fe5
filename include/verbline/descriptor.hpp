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

/// Names a worker, a grant, a queue pair or a DC target, with all that another process needs to
/// reach it. It holds a secret: whoever has it can connect. A plain value, safe to copy and to
/// share between threads.
class Descriptor {
 public:
  enum class Kind : std::uint8_t { worker, grant, queue_pair, dc_target };

  // Moving copies, so that no descriptor is ever empty.
  Descriptor(const Descriptor&) = default;
  Descriptor& operator=(const Descriptor&) = default;
  ~Descriptor() = default;

  /// Finds the one token in `text`, in any case, among blank lines, prose, quotes, CRLF or a
  /// byte-order mark, hard-wrapped or in UTF-16. Throws `bad_descriptor` saying whether the token
  /// is missing, cut, altered or doubled, or `version_mismatch` if it is of a newer version.
  static Descriptor parse(std::string_view text);

  /// Reads the file and parses it. Errors name the file.
  static Descriptor load(const std::filesystem::path& path);

  /// Writes the token and a newline, with mode 0600. The file appears whole or not at all.
  void save(const std::filesystem::path& path) const;

  /// The text form: one word of letters, digits and hyphens. It contains the secret.
  [[nodiscard]] std::string token() const;

  /// Lines of "name: value" for people, without the secret.
  [[nodiscard]] std::string describe() const;

  [[nodiscard]] Kind kind() const noexcept;

  /// A grant's size and rights. Any other descriptor has zero and none.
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
