#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "endpoint/rma/import.hpp"
#include "ucx/ucp_link.hpp"

// The writes, reads and atomics of a `UcpLink`. The connection has already checked their ranges.

namespace verbline::detail::ucx {
namespace {

constexpr Access all_rights = Access::read | Access::write | Access::atomic;

}  // namespace

Ref<Import> import(Connection& connection, const UcxKey& key) {
  const auto user = std::make_shared<char>();
  DescriptorData grant;
  grant.grant_id = static_cast<UcpLink&>(connection.link()).unpack(key, user);
  grant.size = key.size();
  grant.access = all_rights;
  Ref<Import> created = make_ref<Import>(connection, grant);
  created->keep = user;
  return created;
}

std::uint64_t UcpLink::unpack(const UcxKey& key, const std::shared_ptr<void>& user) {
  std::erase_if(keys_, [](const auto& each) { return each.second.user.expired(); });
  ucp_rkey_h handle = nullptr;
  check(ucp().ep_rkey_unpack(endpoint_, key.packed().data(), &handle), Errc::invalid_argument,
        "ucp_ep_rkey_unpack");
  const auto destroy = [generation = ForkGeneration()](ucp_rkey_h used) {
    if (!generation.forked()) {
      ucp().rkey_destroy(used);
    }
  };
  keys_[++last_key_] = {
      .handle = {handle, destroy}, .address = key.address(), .size = key.size(), .user = user};
  return last_key_;
}

void UcpLink::queue_rma_response(const SharedOperation& operation, FrameHeader header) {
  on_completion(*operation, [this](const UcpOperation& completed) {
    if (completed.status() != UCS_OK) {
      fail(completed.status());
    }
    sink_->on_activity();
  });
  rma_responses_.push_back({header, operation, operation->bytes().first(header.size)});
}

void UcpLink::on_import(std::uint64_t id) {
  const Imported body{.size = keys_.at(id).size,
                      .rights = static_cast<std::uint64_t>(all_rights),
                      .memory = {},
                      .region_size = keys_.at(id).size};
  queue_rma_response(make_operation(sizeof body, std::array{bytes_of(body)}),
                     frame(FrameType::imported, 0, sizeof body));
}

void UcpLink::on_put(const FrameHeader& header, Bytes payload) {
  if (!payload.empty()) {
    const Key& key = keys_.at(target_);
    const SharedOperation operation = make_operation(payload.size(), {&payload, 1});
    operation->key = key.handle;
    on_completion(*operation, [this](const UcpOperation& completed) {
      if (completed.status() != UCS_OK) {
        fail(completed.status());
      }
    });
    const ucp_request_param_t param = operation->send_params();
    ucp_worker_->track(*operation,
                       ucp().put_nbx(endpoint_, operation->bytes().data(), payload.size(),
                                     key.address + header.word, key.handle.get(), &param));
  }
  if ((header.flags & flag::last) != 0) {
    // Only a flush confirms that the bytes are in the target's memory.
    const SharedOperation operation = make_operation(0);
    queue_rma_response(
        operation, frame(FrameType::rma_ack, static_cast<std::uint64_t>(AccessStatus::allowed)));
    const ucp_request_param_t param = operation->send_params();
    ucp_worker_->track(*operation, ucp().ep_flush_nbx(endpoint_, &param));
  }
}

void UcpLink::on_read(std::uint64_t id, Bytes ranges) {
  std::vector<Range> list(ranges.size() / sizeof(Range));
  std::ranges::copy(ranges, mutable_bytes_of(list).begin());
  std::size_t total = 0;
  for (const Range& range : list) {
    total += range.size;
  }
  const Key& key = keys_.at(id);
  const SharedOperation operation = make_operation(total);
  operation->key = key.handle;
  queue_rma_response(operation, frame(FrameType::read_response, 0, total));
  const ucp_request_param_t param = operation->send_params();
  std::byte* destination = operation->bytes().data();
  for (const auto& [offset, size] : list) {
    ucp_worker_->track(*operation, ucp().get_nbx(endpoint_, destination, size, key.address + offset,
                                                 key.handle.get(), &param));
    destination += size;
  }
}

void UcpLink::on_atomic(const FrameHeader& header, Bytes payload) {
  const auto body = body_of<AtomicBody>(header, payload);
  const bool compares = (header.flags & flag::compare) != 0;
  // The first word is UCP's reply buffer: it holds the new value of a compare-and-swap, and
  // receives the old value. The second word is UCP's operand: the expected value, or the addend.
  const std::array words{body.operand, compares ? body.expected : body.operand};
  const Key& key = keys_.at(header.word);
  const SharedOperation operation = make_operation(sizeof words, std::array{bytes_of(words)});
  operation->key = key.handle;
  queue_rma_response(operation, frame(FrameType::read_response, 0, sizeof body.operand));
  ucp_request_param_t param = operation->send_params();
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
  param.datatype = (sizeof body.operand << UCP_DATATYPE_SHIFT) | UCP_DATATYPE_CONTIG;
  param.reply_buffer = operation->bytes().data();
  ucp_worker_->track(
      *operation, ucp().atomic_op_nbx(endpoint_, compares ? UCP_ATOMIC_OP_CSWAP : UCP_ATOMIC_OP_ADD,
                                      &operation->bytes()[sizeof body.operand], 1,
                                      key.address + body.offset, key.handle.get(), &param));
}

}  // namespace verbline::detail::ucx
