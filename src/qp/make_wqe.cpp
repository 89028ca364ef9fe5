#include "qp/make_wqe.hpp"

#include <utility>

#include "qp/qp.hpp"
#include "qp/raw_wqe.hpp"
#include "qp/wqe_details.hpp"
#include "util/errors.hpp"

namespace verbline::detail {
namespace {

void check_inline(const RequestFields& request, std::uint32_t max_inline) {
  if (!carries_data(request.opcode)) {
    throw make_error(Errc::invalid_argument, "only sends and writes can be inline, not a {}",
                     to_string(request.opcode));
  }
  if (const std::uint64_t length = length_of(request.local.list()); length > max_inline) {
    throw make_error(Errc::invalid_argument, "an inline request has {} bytes, and max_inline is {}",
                     length, max_inline);
  }
}

void check_offloads(const Qp& qp, std::string_view what) {
  if (!qp.options().offloads) {
    throw make_error(Errc::invalid_argument, "{} needs a queue pair with the option offloads",
                     what);
  }
}

MkeyConfig config_of(const RequestFields& request) {
  if (const auto* const* config = std::get_if<const MkeyConfig*>(&request.attachment)) {
    return **config;
  }
  MkeyConfig config{.access = request.access, .list = request.local.list()};
  if (const auto* entries = std::get_if<std::span<const InterleavedEntry>>(&request.attachment)) {
    config.interleaved = *entries;
    config.repeat_count = static_cast<std::uint32_t>(request.operand);
  }
  if (config.list.empty() && config.interleaved.empty()) {
    throw Error(Errc::invalid_argument, "the layout has no entries, or only one of no bytes");
  }
  return config;
}

Wqe::Owner make_configure(const Qp& qp, const RequestFields& request) {
  std::shared_ptr<MkeyState> mkey = qp.domain_keys().find_mkey(request.remote.key);
  if (mkey == nullptr) {
    throw make_error(Errc::invalid_argument, "the key {:#x} is no mkey of this domain",
                     request.remote.key);
  }
  Wqe::Owner wqe =
      Wqe::create({.opcode = request.opcode, .remote = request.remote, .options = request.options});
  WqeDetails& details = details_of(*wqe);
  details.is_from_map_call = !std::holds_alternative<const MkeyConfig*>(request.attachment);
  const Layout& layout =
      details.change.emplace(std::move(mkey), config_of(request)).settings().layout;
  // A card takes the entries as inline data, and an interleaved layout has an extra header entry.
  const std::uint32_t max_inline = qp.options().max_inline;
  const std::size_t needed = layout.entries().size() + (layout.is_interleaved() ? 1 : 0);
  if (needed > (max_inline + 4) / 16) {
    throw make_error(Errc::invalid_argument,
                     "{} has {} entries, which need a max_inline of {}, and that is {}",
                     layout.name(), layout.entries().size(), (16 * needed) - 4, max_inline);
  }
  return wqe;
}

Wqe::Owner make_copy(const RequestFields& request) {
  const std::uint64_t length = length_of(request.local.list());
  if (length == 0 || length > max_message || length != request.operand) {
    throw make_error(Errc::invalid_argument,
                     "from has {} bytes and to has {}; they need one length, of 1 byte to 2 GiB",
                     length, request.operand);
  }
  return Wqe::create(request);
}

Wqe::Owner make_raw(const Qp& qp, const RequestFields& request) {
  DecodedWqe decoded =
      decode_wqe(std::get<Bytes>(request.attachment), {.queue_pair = qp.number(),
                                                       .max_buffers = qp.options().max_buffers,
                                                       .max_inline = qp.options().max_inline,
                                                       .is_dc = qp.dc().has_value()});
  decoded.request.local = decoded.buffers;
  decoded.request.options.id = request.options.id;
  Wqe::Owner wqe = Wqe::create(decoded.request);
  wqe->wc_opcode = Opcode::raw_wqe;
  wqe->stream = decoded.request.stream;
  WqeDetails& details = details_of(*wqe);
  details.wqe.assign(decoded.bytes.begin(), decoded.bytes.end());
  if (!decoded.fault.empty()) {
    details.fault = {.status = Status::local_operation_error, .why = std::move(decoded.fault)};
  }
  if (request.target == nullptr) {
    return wqe;
  }
  details.target.emplace(request.target->descriptor(), decoded.dc_key);
  if (wqe->opcode != no_operation && decoded.dc_number != request.target->number()) {
    wqe->opcode = no_operation;
    details.fault = {.status = Status::retries_exceeded,
                     .why = fmt::format("the WQE names the DC target {:#x}, and its address {:#x}",
                                        decoded.dc_number, request.target->number())};
  }
  return wqe;
}

Wqe::Owner make_offload(const Qp& qp, const RequestFields& request) {
  check_offloads(qp, "it");
  if (request.opcode == Opcode::configure_mkey) {
    return make_configure(qp, request);
  }
  return request.opcode == Opcode::copy ? make_copy(request) : make_raw(qp, request);
}

Wqe::Owner make_plain(const Qp& qp, const RequestFields& request) {
  check_buffer_count(request.local, qp.options().max_buffers);
  Wqe::Owner wqe = Wqe::create(request);
  if (request.opcode == Opcode::local_invalidate) [[unlikely]] {
    if (std::shared_ptr<MkeyState> mkey = qp.domain_keys().find_mkey(request.remote.key)) {
      check_offloads(qp, "invalidating an mkey");
      details_of(*wqe).change.emplace(std::move(mkey));
    }
  }
  return wqe;
}

void set_dc_address(const Qp& qp, const RequestFields& request, Wqe& wqe) {
  if (!qp.dc()) {
    throw Error(Errc::invalid_argument, "only a DC initiator's requests name a target or a stream");
  }
  if (request.opcode == Opcode::bind_window) {
    throw Error(Errc::invalid_argument, "a DC initiator binds no windows");
  }
  if (request.opcode != Opcode::raw_wqe) {
    wqe.stream = request.stream;
  }
  if (wqe.stream != 0 && !qp.dc()->streams) {
    throw make_error(Errc::invalid_argument, "the stream is {}, and its options have no streams",
                     wqe.stream);
  }
  if (request.target == nullptr) {
    if (!is_local(wqe.opcode)) {
      throw make_error(Errc::invalid_argument, "a {} names no target; see WorkRequest::to",
                       to_string(wqe.opcode));
    }
  } else if (std::optional<DcAddress>& target = details_of(wqe).target; !target) {
    target = *request.target;
  }
}

}  // namespace

Wqe::Owner make_wqe(const Qp& qp, const RequestFields& request) {
  if (request.options.inline_data) {
    check_inline(request, qp.options().max_inline);
  }
  Wqe::Owner wqe;
  if (request.opcode < Opcode::configure_mkey) [[likely]] {
    wqe = make_plain(qp, request);
  } else {
    try {
      wqe = make_offload(qp, request);
    } catch (const Error& error) {
      throw in_context(to_string(request.opcode), error);
    }
  }
  if (qp.dc() || request.target != nullptr || request.stream != 0) [[unlikely]] {
    set_dc_address(qp, request, *wqe);
  }
  if (wqe->details != nullptr) [[unlikely]] {
    qp.validate(*wqe);
  }
  return wqe;
}

}  // namespace verbline::detail
