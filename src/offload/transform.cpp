#include <cstring>
#include <verbline/transform.hpp>

#include "offload/pipeline.hpp"
#include "util/errors.hpp"

namespace verbline {
namespace {

using detail::make_error;
using detail::MkeyStatus;
using detail::TransformAttrs;
using detail::TransformDirection;

std::optional<SignatureError> convert(const TransformAttrs& attrs, TransformDirection direction,
                                      Bytes from, MutableBytes to, std::uint64_t offset) {
  const bool is_to_wire = direction == TransformDirection::to_wire;
  const char* operation = is_to_wire ? "to_wire" : "to_memory";
  const std::size_t wire_size = is_to_wire ? to.size() : from.size();
  const std::size_t memory_size = is_to_wire ? from.size() : to.size();
  const auto refusal = [&](MkeyStatus mkey_status) {
    return make_error(Errc::invalid_argument, "{} of {} wire bytes at the offset {}: {}", operation,
                      wire_size, offset, explain(mkey_status));
  };
  detail::Extent extent;
  if (const MkeyStatus mkey_status = attrs.locate({.offset = offset, .length = wire_size}, extent);
      mkey_status != MkeyStatus::none) {
    throw refusal(mkey_status);
  }
  if (memory_size != extent.memory.length) {
    throw make_error(Errc::invalid_argument, "{}: {} bytes on the wire are {} in memory, not {}",
                     operation, wire_size, extent.memory.length, memory_size);
  }
  if (detail::overlap(from, to) && (attrs.signature || from.data() != to.data())) {
    throw make_error(Errc::invalid_argument, "{}: the buffers overlap", operation);
  }
  if (from.empty()) {
    return std::nullopt;
  }
  if (attrs.is_plain()) {
    std::memmove(to.data(), from.data(), from.size());
    return std::nullopt;
  }
  // A pipeline is too large for the small stacks that some programs use.
  const auto pipeline = std::make_unique<detail::Pipeline>(attrs, direction, extent);
  if (!pipeline->run(from, to.data())) {
    throw refusal(MkeyStatus::no_key);
  }
  return pipeline->error();
}

}  // namespace

Transform::Transform(const TransformOptions& options) {
  TransformAttrs attrs{.signature = options.signature,
                       .cipher = std::optional<detail::Cipher>(options.crypto)};
  attrs.check();
  attrs_ = std::make_shared<const TransformAttrs>(std::move(attrs));
}

std::uint64_t Transform::wire_size(std::uint64_t memory_size) const noexcept {
  return attrs_->wire_size(memory_size);
}

std::uint64_t Transform::memory_size(std::uint64_t wire_size) const noexcept {
  return attrs_->memory_size(wire_size);
}

std::optional<SignatureError> Transform::to_wire(Bytes memory, MutableBytes wire,
                                                 std::uint64_t offset) const {
  return convert(*attrs_, TransformDirection::to_wire, memory, wire, offset);
}

std::optional<SignatureError> Transform::to_memory(Bytes wire, MutableBytes memory,
                                                   std::uint64_t offset) const {
  return convert(*attrs_, TransformDirection::to_memory, wire, memory, offset);
}

}  // namespace verbline
