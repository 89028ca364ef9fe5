#pragma once

#include <bitset>
#include <concepts>
#include <cstdint>
#include <verbline/bytes.hpp>

#include "util/codec.hpp"

// Tagged records, of which descriptors and handshake messages are made. A record is a tag byte, a
// length of the type `Length`, and a body of that length. A reader skips a record whose tag it does
// not know, and ignores bytes after the fields that it knows, so a format can grow.

namespace verbline::detail {

/// A record whose tag has this bit must be understood by the reader, and may occur only once.
inline constexpr std::uint8_t essential_record = 0x80;

template <std::unsigned_integral Length>
void put_record(Encoder& out, std::uint8_t tag, Bytes body) {
  out.number(tag);
  out.number(static_cast<Length>(body.size()));
  out.bytes(body);
}

/// The outcome of `read_records`.
struct RecordsRead {
  enum class Fault : std::uint8_t { none, too_short, repeated, unknown };

  /// The tags that were read.
  std::bitset<UINT8_MAX + 1> seen;
  Fault fault = Fault::none;
  /// The tag of the last record, which is the faulty record if there is a fault.
  std::uint8_t last_tag = 0;
};

/// Reads records up to the end of `in`, or up to the first fault. `read(tag, body)` decodes the
/// body of one record, and returns false if it does not know the tag.
template <std::unsigned_integral Length, class Read>
RecordsRead read_records(Decoder& in, const Read& read) {
  RecordsRead result;
  while (!in.rest().empty() && result.fault == RecordsRead::Fault::none) {
    const auto tag = in.number<std::uint8_t>();
    Decoder body(in.bytes(in.number<Length>()));
    const bool is_essential = (tag & essential_record) != 0;
    if (!read(tag, body) && is_essential) {
      result.fault = RecordsRead::Fault::unknown;
    } else if (!in.ok() || !body.ok()) {
      result.fault = RecordsRead::Fault::too_short;
    } else if (result.seen[tag] && is_essential) {
      result.fault = RecordsRead::Fault::repeated;
    }
    result.seen.set(tag);
    result.last_tag = tag;
  }
  return result;
}

}  // namespace verbline::detail
