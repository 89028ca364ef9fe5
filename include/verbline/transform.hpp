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

/// Applies the signature and crypto steps of an mkey to plain buffers, without a connection. A
/// plain value, safe to copy and to share between threads.
class Transform {
 public:
  /// Throws `invalid_argument` if an option is invalid, and names that option.
  explicit Transform(const TransformOptions& options);
  // There is no move constructor, so that a transform is never empty.
  Transform(const Transform&) = default;
  Transform& operator=(const Transform&) = default;
  ~Transform() = default;

  /// Convert between the size of data in memory and the size of the same data on the wire.
  [[nodiscard]] std::uint64_t wire_size(std::uint64_t memory_size) const noexcept;
  [[nodiscard]] std::uint64_t memory_size(std::uint64_t wire_size) const noexcept;

  /// Convert the whole source buffer into the destination buffer, and return the first signature
  /// error, if any. `offset` is the position of `wire` in a longer stream, and determines the
  /// reference tags and tweaks.
  ///
  /// `memory` must have `memory_size(wire.size())` bytes. The buffers must not overlap, except that
  /// they may be the same buffer if there is no signature. A transfer that an mkey would refuse
  /// throws `invalid_argument`, and changes nothing. The cipher keeps secret intermediate values in
  /// the destination buffer, so nobody else must be able to read that buffer during the call.
  [[nodiscard]] std::optional<SignatureError> to_wire(Bytes memory, MutableBytes wire,
                                                      std::uint64_t offset = 0) const;
  [[nodiscard]] std::optional<SignatureError> to_memory(Bytes wire, MutableBytes memory,
                                                        std::uint64_t offset = 0) const;

 private:
  std::shared_ptr<const detail::TransformAttrs> attrs_;
};

}  // namespace verbline
