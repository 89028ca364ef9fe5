#include "dropin/verbs/send_batch.hpp"

#include <algorithm>
#include <utility>

#include "dropin/verbs/verbs_qp.hpp"
#include "util/iovec.hpp"

// The extended posting calls, `ibv_wr_*`.

namespace verbline::detail::dropin {
namespace {

template <Opcode opcode>
void wr_access(VerbsQp& qp, std::uint32_t key, std::uint64_t address) {
  begin_request(qp, opcode).request.fields.remote = {address, key};
}

template <Opcode opcode>
void wr_invalidate(VerbsQp& qp, std::uint32_t key) {
  wr_access<opcode>(qp, key, 0);
}

void wr_send(VerbsQp& qp) { begin_request(qp, Opcode::send); }

void wr_send_imm(VerbsQp& qp, __be32 immediate) {
  begin_request(qp, Opcode::send_with_immediate).request.fields.immediate = be32toh(immediate);
}

void wr_write_imm(VerbsQp& qp, std::uint32_t key, std::uint64_t address, __be32 immediate) {
  wr_access<Opcode::write_with_immediate>(qp, key, address);
  qp.batch.last().request.fields.immediate = be32toh(immediate);
}

void wr_fetch_add(VerbsQp& qp, std::uint32_t key, std::uint64_t address, std::uint64_t addend) {
  wr_access<Opcode::fetch_add>(qp, key, address);
  qp.batch.last().request.fields.operand = addend;
}

void wr_compare_swap(VerbsQp& qp, std::uint32_t key, std::uint64_t address, std::uint64_t expected,
                     std::uint64_t desired) {
  wr_access<Opcode::compare_swap>(qp, key, address);
  RequestFields& fields = qp.batch.last().request.fields;
  fields.expected = expected;
  fields.operand = desired;
}

void wr_bind_mw(VerbsQp& qp, ibv_mw* window, std::uint32_t key, const ibv_mw_bind_info* bind) {
  begin_request(qp, Opcode::bind_window).request.set_bind(*window, key, *bind);
}

void wr_set_sge_list(VerbsQp& qp, std::size_t count, const ibv_sge* list) {
  SendBatch::Item& item = qp.batch.last();
  const auto given =
      buffers_of(list, static_cast<std::int64_t>(count), qp.attributes.cap.max_send_sge);
  item.request.fields.options.inline_data = false;
  item.first = qp.batch.buffers.size();
  item.count = count;
  qp.batch.buffers.insert(qp.batch.buffers.end(), given.begin(), given.end());
}

void wr_set_sge(VerbsQp& qp, std::uint32_t key, std::uint64_t address, std::uint32_t length) {
  const ibv_sge only{address, length, key};
  wr_set_sge_list(qp, 1, &only);
}

void wr_set_inline_list(VerbsQp& qp, std::size_t count, const ibv_data_buf* list) {
  SendBatch::Item& item = qp.batch.last();
  item.request.fields.options.inline_data = true;
  item.count = 0;
  for (const ibv_data_buf& part : std::span(list, count)) {
    if (part.length > qp.attributes.cap.max_inline_data - item.count) {
      refuse(ENOMEM, "the inline data has more than the {} bytes of max_inline_data",
             qp.attributes.cap.max_inline_data);
    }
    qp.batch.add_bytes({static_cast<const std::byte*>(part.addr), part.length});
  }
}

void wr_set_inline(VerbsQp& qp, void* data, std::size_t length) {
  const ibv_data_buf only{data, length};
  wr_set_inline_list(qp, 1, &only);
}

void wr_atomic_write(VerbsQp& qp, std::uint32_t key, std::uint64_t address, const void* word) {
  wr_access<atomic_write>(qp, key, address);
  wr_set_inline(qp, const_cast<void*>(word), sizeof(std::uint64_t));
}

void wr_set_ud_addr(VerbsQp& qp, ibv_ah* address, std::uint32_t number, std::uint32_t qkey) {
  VerbsRequest& request = qp.batch.last().request;
  request.address = address;
  request.remote_qp = number;
  request.remote_key = qkey;
}

/// Points the request at the batch's copies, which no longer move.
void attach_data(const SendBatch& batch, SendBatch::Item& item) {
  RequestFields& fields = item.request.fields;
  if (item.mkey != nullptr) {
    if (item.mkey->setters_left != 0) {
      refuse(EINVAL, "an mkey's configuration lacks {} of its setters", item.mkey->setters_left);
    }
    fields.attachment = &item.mkey->config;
  } else if (item.count == 0) {
    return;
  } else if (fields.opcode == Opcode::raw_wqe) {
    fields.attachment = Bytes(batch.bytes).subspan(item.first, item.count);
  } else if (fields.options.inline_data) {
    fields.local = LocalBuffer::unregistered(Bytes(batch.bytes).subspan(item.first, item.count));
  } else {
    fields.local = std::span(batch.buffers).subspan(item.first, item.count);
  }
}

void post_batch(ibv_qp_ex* handle) {
  VerbsQp& qp = usable(cast(handle));
  SendBatch& batch = qp.batch;
  if (batch.failure) {
    std::rethrow_exception(batch.failure);
  }
  check_can_post(qp);
  WqeList posted;
  for (SendBatch::Item& item : batch.items) {
    attach_data(batch, item);
    posted.add(make_verbs_wqe(qp, item.request));
  }
  qp.engine().post(posted, batch.items.size());
  qp.engine().loop().flush_outside_tasks();
  qp.finish_posting();
}

void wr_start(ibv_qp_ex* handle) { cast(handle)->batch.mutex.lock(); }

void wr_abort(ibv_qp_ex* handle) {
  SendBatch& batch = cast(handle)->batch;
  batch.items.clear();
  batch.buffers.clear();
  batch.bytes.clear();
  batch.failure = nullptr;
  batch.mutex.unlock();
}

int wr_complete(ibv_qp_ex* handle) {
  const int result = entry<"ibv_wr_complete", post_batch>(handle);
  wr_abort(handle);
  return result;
}

}  // namespace

SendBatch::Item& SendBatch::last() {
  if (items.empty()) {
    refuse(EINVAL, "a setter came before the first request");
  }
  return items.back();
}

void SendBatch::add_bytes(Bytes more) {
  Item& item = last();
  item.first = item.count == 0 ? bytes.size() : item.first;
  item.count += more.size();
  bytes.insert(bytes.end(), more.begin(), more.end());
}

SendBatch::Item& begin_request(VerbsQp& qp, Opcode opcode) {
  std::vector<SendBatch::Item>& items = qp.batch.items;
  if (items.size() == qp.attributes.cap.max_send_wr) {
    refuse(ENOMEM, "the batch has more requests than the {} of max_send_wr", items.size());
  }
  items.push_back({VerbsRequest(opcode, qp.wr_id, qp.wr_flags)});
  return items.back();
}

void add_batch_functions(ibv_qp_ex& table) noexcept {
  table.wr_start = wr_start;
  table.wr_complete = wr_complete;
  table.wr_abort = wr_abort;
  set_recorder<wr_send>(table.wr_send);
  set_recorder<wr_send_imm>(table.wr_send_imm);
  set_recorder<wr_invalidate<Opcode::send_with_invalidate>>(table.wr_send_inv);
  set_recorder<wr_invalidate<Opcode::local_invalidate>>(table.wr_local_inv);
  set_recorder<wr_access<Opcode::read>>(table.wr_rdma_read);
  set_recorder<wr_access<Opcode::write>>(table.wr_rdma_write);
  set_recorder<wr_write_imm>(table.wr_rdma_write_imm);
  set_recorder<wr_fetch_add>(table.wr_atomic_fetch_add);
  set_recorder<wr_compare_swap>(table.wr_atomic_cmp_swp);
  set_recorder<wr_atomic_write>(table.wr_atomic_write);
  set_recorder<wr_bind_mw>(table.wr_bind_mw);
  set_recorder<wr_set_sge>(table.wr_set_sge);
  set_recorder<wr_set_sge_list>(table.wr_set_sge_list);
  set_recorder<wr_set_inline>(table.wr_set_inline_data);
  set_recorder<wr_set_inline_list>(table.wr_set_inline_data_list);
  set_recorder<wr_set_ud_addr>(table.wr_set_ud_addr);
}

}  // namespace verbline::detail::dropin
