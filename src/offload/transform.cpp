#include <cstring>
#include <verbline/transform.hpp>

#include "base/errors.hpp"
#include "offload/pipeline.hpp"

namespace verbline {
namespace {

using detail::make_error;
using detail::Obstacle;
using detail::Recipe;
using detail::Way;

std::optional<SignatureError> convert(const Recipe& recipe, Way way, Bytes from, MutableBytes to,
                                      std::uint64_t offset) {
  const bool outward = way == Way::to_wire;
  const char* operation = outward ? "to_wire" : "to_memory";
  const std::size_t wire_size = outward ? to.size() : from.size();
  const std::size_t memory_size = outward ? from.size() : to.size();
  const auto refusal = [&](Obstacle obstacle) {
    return make_error(Errc::invalid_argument, "{} of {} wire bytes at the offset {}: {}", operation,
                      wire_size, offset, explain(obstacle));
  };
  detail::Extent extent;
  if (const Obstacle obstacle = recipe.locate({.offset = offset, .length = wire_size}, extent);
      obstacle != Obstacle::none) {
    throw refusal(obstacle);
  }
  if (memory_size != extent.memory.length) {
    throw make_error(Errc::invalid_argument, "{}: {} bytes on the wire are {} in memory, not {}",
                     operation, wire_size, extent.memory.length, memory_size);
  }
  if (detail::overlap(from, to) && (recipe.signature || from.data() != to.data())) {
    throw make_error(Errc::invalid_argument, "{}: the buffers overlap", operation);
  }
  if (from.empty()) {
    return std::nullopt;
  }
  if (recipe.is_plain()) {
    std::memmove(to.data(), from.data(), from.size());
    return std::nullopt;
  }
  // It is too large for the small stacks that some programs run on.
  const auto pipeline = std::make_unique<detail::Pipeline>(recipe, way, extent);
  if (!pipeline->run(from, to.data())) {
    throw refusal(Obstacle::no_key);
  }
  return pipeline->error();
}

}  // namespace

Transform::Transform(const TransformOptions& options) {
  Recipe recipe{.signature = options.signature,
                .cipher = std::optional<detail::Cipher>(options.crypto)};
  recipe.check();
  recipe_ = std::make_shared<const Recipe>(std::move(recipe));
}

std::uint64_t Transform::wire_size(std::uint64_t memory_size) const noexcept {
  return recipe_->wire_size(memory_size);
}

std::uint64_t Transform::memory_size(std::uint64_t wire_size) const noexcept {
  return recipe_->memory_size(wire_size);
}

std::optional<SignatureError> Transform::to_wire(Bytes memory, MutableBytes wire,
                                                 std::uint64_t offset) const {
  return convert(*recipe_, Way::to_wire, memory, wire, offset);
}

std::optional<SignatureError> Transform::to_memory(Bytes wire, MutableBytes memory,
                                                   std::uint64_t offset) const {
  return convert(*recipe_, Way::to_memory, wire, memory, offset);
}

}  // namespace verbline
