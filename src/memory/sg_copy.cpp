#include "memory/sg_copy.hpp"

#include <algorithm>
#include <memory>
#include <vector>

#include "memory/sg_sink.hpp"
#include "memory/sg_source.hpp"
#include "util/units.hpp"

namespace verbline::detail {
namespace {

constexpr std::size_t max_bounce = 64 * kib;

/// The `KeyScope` of a PD's local keys, on any device.
struct DomainScope {
  using Entry = LocalBuffer;
  static constexpr auto on_bad_signature = MkeyTransfer::OnBadSignature::record;

  [[nodiscard]] PinnedSpan pin(const Entry& entry) const noexcept {
    return keys->pin({entry.key, entry.address, entry.length}, wanted);
  }
  [[nodiscard]] bool needs_check(const PinnedSpan& span, CopyStep step) const noexcept {
    return keys->needs_check(span, step);
  }
  [[nodiscard]] std::shared_ptr<MkeyState> find_mkey(const Entry& entry) const noexcept {
    return keys->find_mkey(entry.key);
  }

  const DomainKeys* keys = nullptr;
  MemoryAccess wanted = MemoryAccess::none;
};

DomainScope scope_for(const DomainKeys& keys, TransformDirection direction) noexcept {
  return {.keys = &keys, .wanted = local_access_for(direction)};
}

template <class SourceOrSink>
KeyedCopyResult result_of(const SourceOrSink& cursor) noexcept {
  return {.status = cursor.status(), .has_signature_error = cursor.has_signature_error()};
}

}  // namespace

MkeyStatus check_buffers(const DomainKeys& keys, std::span<const LocalBuffer> buffers,
                         TransformDirection direction, std::uint64_t length) noexcept {
  return check_entries(scope_for(keys, direction), buffers, direction, length);
}

KeyedCopyResult copy_buffers(const DomainKeys& keys, std::span<const LocalBuffer> buffers,
                             TransformDirection direction, MutableBytes wire) {
  if (direction == TransformDirection::to_wire) {
    SgSource<DomainScope> source;
    source.start(scope_for(keys, direction), buffers, wire.size());
    source.read(wire);
    return result_of(source);
  }
  SgSink<DomainScope> sink;
  sink.start(scope_for(keys, direction), buffers, wire.size());
  sink.write(wire);
  return result_of(sink);
}

KeyedCopyResult copy_range(const DomainKeys& keys, LocalBuffer from, LocalBuffer to) {
  SgSource<DomainScope> source;
  SgSink<DomainScope> sink;
  source.start(scope_for(keys, TransformDirection::to_wire), from);
  sink.start(scope_for(keys, TransformDirection::to_memory), to);
  if (!source.validate() || !sink.validate()) {
    return source.ok() ? result_of(sink) : result_of(source);
  }
  std::vector<std::byte> bounce;
  for (MutableBytes room = sink.space(); !room.empty(); room = sink.space()) {
    // The source writes with the CPU, so room that might fault is filled from a bounce buffer.
    const bool bounces = sink.is_room_checked();
    if (bounces) {
      bounce.resize(std::min(room.size(), max_bounce));
    }
    if (!source.read(bounces ? MutableBytes(bounce) : room)) {
      return result_of(source);
    }
    bounces ? sink.fill(room, bounce) : sink.placed(room.size());
  }
  return {.status = sink.status(),
          .has_signature_error = source.has_signature_error() || sink.has_signature_error()};
}

}  // namespace verbline::detail
