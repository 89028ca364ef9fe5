#include <string>
#include <verbline/descriptor.hpp>
#include <verbline/error.hpp>

#include "descriptor/payload.hpp"
#include "descriptor/token.hpp"
#include "fuzz/input.hpp"

// Any text, any edit of a good token, and any payload under a good checksum.

namespace verbline::test {
namespace {

Buffer good_payload(Descriptor::Kind kind) {
  return detail::encode_payload(
      {.kind = kind,
       .worker = {.worker_id = 1,
                  .transports = Transport::tcp,
                  .addresses = {detail::IpAddress::loopback(detail::IpAddress::Family::v6)}},
       .size = kind == Descriptor::Kind::grant ? kib : 0});
}

/// Replaces a few stretches of `bytes`.
Buffer edited(Buffer bytes, Input& input) {
  while (input.has_more()) {
    const auto at = static_cast<std::ptrdiff_t>(input.below(bytes.size() + 1));
    const auto cut = std::min(static_cast<std::ptrdiff_t>(input.below(4)), std::ssize(bytes) - at);
    const Bytes added = input.up_to(input.below(40));
    bytes.insert(bytes.erase(bytes.begin() + at, bytes.begin() + at + cut), added.begin(),
                 added.end());
  }
  return bytes;
}

/// A descriptor must survive its own text form, and a refusal must be one clean line.
std::optional<Descriptor> parse(std::string_view text) {
  std::optional<Descriptor> found;
  try {
    found = Descriptor::parse(text);
  } catch (const Error& error) {
    require(error.code() == Errc::bad_descriptor || error.code() == Errc::version_mismatch,
            error.what());
    require(is_printable(error.what()), "the message is printable");
    return std::nullopt;
  }
  require(Descriptor::parse(found->token()) == *found, "it reads its own token");
  require(!found->describe().empty(), "it can be described");
  return found;
}

void run(Input input) {
  const std::size_t mode = input.below(3);
  const Buffer payload = good_payload(static_cast<Descriptor::Kind>(input.below(4)));
  if (mode == 0) {
    parse(text_of(input.rest()));
  } else if (mode == 1) {
    parse(detail::make_token(edited(payload, input)));
  } else {
    const std::string token = detail::make_token(payload);
    const Bytes text = bytes_of(token);
    const auto found = parse(text_of(edited({text.begin(), text.end()}, input)));
    require(!found || found->token() == token, "an edit gives no other descriptor");
  }
}

}  // namespace
}  // namespace verbline::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbline::test::run({data, size});
  return 0;
}
