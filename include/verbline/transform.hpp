#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <verbline/bytes.hpp>
#include <verbline/crypto.hpp>
#include <verbline/signature.hpp>

namespace verbline {

namespace detail {
struct TransformAttrs;
}  // namespace detail

struct TransformOptions {
  std::optional<Signature> signature{};
  std::optional<Crypto> crypto{};
};
static_assert(std::is_trivially_copyable_v<TransformOptions>);

/// What an mkey does to bytes, on plain buffers and with no connection. A plain value, safe to copy
/// and to share between threads.
class Transform {
 public:
  /// Throws `invalid_argument`, naming the field.
  explicit Transform(const TransformOptions& options);
  // Moving copies, so that no transform is ever empty.
  Transform(const Transform&) = default;
  Transform& operator=(const Transform&) = default;
  ~Transform() = default;

  /// The size of the same data on the other side.
  [[nodiscard]] std::uint64_t wire_size(std::uint64_t memory_size) const noexcept;
  [[nodiscard]] std::uint64_t memory_size(std::uint64_t wire_size) const noexcept;

  /// These convert all of one buffer into the other, and give the first wrong field, if any.
  /// `offset` says where in a longer stream `wire` lies, which sets the tags and tweaks.
  ///
  /// `memory` has `memory_size(wire.size())` bytes. The two lie apart, or are the same if there is
  /// no signature. What an mkey would refuse throws `invalid_argument`, and changes nothing. The
  /// cipher works in the target buffer, so no one else may be able to see that meanwhile.
  [[nodiscard]] std::optional<SignatureError> to_wire(Bytes memory, MutableBytes wire,
                                                      std::uint64_t offset = 0) const;
  [[nodiscard]] std::optional<SignatureError> to_memory(Bytes wire, MutableBytes memory,
                                                        std::uint64_t offset = 0) const;

 private:
  std::shared_ptr<const detail::TransformAttrs> attrs_;
};

}  // namespace verbline
