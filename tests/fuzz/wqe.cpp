#include "fuzz/input.hpp"
#include "qp/raw_wqe.hpp"

// Any bytes as a raw WQE, under any rules.

namespace verbline::test {
namespace {

void run(Input input) {
  const detail::WqeRules rules{.queue_pair = static_cast<std::uint32_t>(input.below(2)),
                               .max_buffers = static_cast<std::uint32_t>(input.below(33)),
                               .max_inline = 4U * input.byte(),
                               .is_dc = input.below(2) == 1};
  const Bytes wqe = input.rest();
  const detail::DecodedWqe decoded = detail::decode_wqe(wqe, rules);
  require(decoded.bytes.size() <= wqe.size(), "it keeps to its bytes");
  require(is_printable(decoded.fault), "the fault is printable");
  require(decoded.fault.empty() || decoded.buffers.empty(), "a malformed one moves nothing");
  if (!decoded.request.options.inline_data) {
    require(decoded.buffers.size() <= rules.max_buffers, "it keeps to max_buffers");
    return;
  }
  const auto start = reinterpret_cast<std::uintptr_t>(wqe.data());
  std::uint64_t total = 0;
  for (const LocalBuffer& buffer : decoded.buffers) {
    require(buffer.address >= start && buffer.address + buffer.length <= start + wqe.size(),
            "inline data lies in the WQE");
    total += buffer.length;
  }
  require(total <= rules.max_inline, "it keeps to max_inline");
}

}  // namespace
}  // namespace verbline::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbline::test::run({data, size});
  return 0;
}
