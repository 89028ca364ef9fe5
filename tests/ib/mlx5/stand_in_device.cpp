#include <net/if.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>
#include <utility>

#include "ib/mlx5/stand_in.hpp"
#include "support/system.hpp"

// The stand-in's functions of libibverbs, except those for QPs.

namespace verbline::test::mlx5 {
namespace {

Card* card = nullptr;

struct CompChannel : ibv_comp_channel {
  Events<ibv_cq*> events;
};

struct Cq : ibv_cq {
  std::deque<ibv_wc> completions;
  bool is_armed = false;
};

ibv_device* the_device() {
  static ibv_device device{};
  device.transport_type = IBV_TRANSPORT_IB;
  return &device;
}

int poll(ibv_cq* queue, int most, ibv_wc* into) {
  std::deque<ibv_wc>& completions = static_cast<Cq*>(queue)->completions;
  int count = 0;
  for (; count < most && !completions.empty(); completions.pop_front()) {
    into[count++] = completions.front();
  }
  return count;
}

}  // namespace

template <class Event>
Events<Event>::Events()
    : descriptor_(checked(::eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC), "eventfd")) {}

template <class Event>
Events<Event>::~Events() {
  ::close(descriptor_);
}

template <class Event>
void Events<Event>::push(const Event& event) {
  events_.push_back(event);
  ::eventfd_write(descriptor_, 1);
}

template <class Event>
bool Events<Event>::pop(Event& event) {
  eventfd_t one = 0;
  if (::eventfd_read(descriptor_, &one) != 0) {
    return false;
  }
  event = events_.front();
  events_.pop_front();
  return true;
}

template class Events<ibv_async_event>;

Card::Card() {
  card = this;
  facts.sig_caps = {.block_size = 0x1f, .block_prot = 3, .t10dif_bg = 3, .crc_type = 7};
  facts.dci_streams_caps = {.max_log_num_concurent = 3, .max_log_num_errored = 3};
  facts.max_wr_memcpy_length = 64 * kib;
  facts.crypto_caps.flags = MLX5DV_CRYPTO_CAPS_CRYPTO;
  facts.crypto_caps.crypto_engines = MLX5DV_CRYPTO_ENGINES_CAP_AES_XTS_MULTI_BLOCK;
}

Card::~Card() {
  demand(objects == 0, "every object is destroyed in the end");
  card = nullptr;
}

Card& Card::present() { return card != nullptr ? *card : throw std::logic_error("no card"); }

bool Card::demand(bool holds, const char* rule) {
  EXPECT_TRUE(holds) << "A rule of mlx5 is broken: " << rule;
  return holds;
}

ibv_context* open_card(bool devx) {
  auto* context = create<DeviceContext>();
  context->device = the_device();
  context->is_devx = devx;
  context->async_fd = context->events.descriptor();
  context->ops.poll_cq = poll;
  context->ops.req_notify_cq = [](ibv_cq* queue, int /*solicited*/) {
    static_cast<Cq*>(queue)->is_armed = true;
    return 0;
  };
  context->ops.post_send = [](ibv_qp* /*qp*/, ibv_send_wr* first, ibv_send_wr** refused) {
    Card::demand(false, "the stand-in takes requests through ibv_qp_ex alone");
    *refused = first;
    return EINVAL;
  };
  return context;
}

void complete(ibv_cq* queue, const ibv_wc& completion) {
  auto& own = *static_cast<Cq*>(queue);
  Card::demand(std::ssize(own.completions) < own.cqe, "no completion queue overruns");
  own.completions.push_back(completion);
  if (std::exchange(own.is_armed, false)) {
    static_cast<CompChannel*>(own.channel)->events.push(queue);
  }
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, misc-use-internal-linkage)
extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  static ibv_device* list = the_device();
  *count = 1;
  return &list;
}
void ibv_free_device_list(ibv_device** /*list*/) {}
const char* ibv_get_device_name(ibv_device* /*device*/) { return "mlx5_stand_in"; }
ibv_context* ibv_open_device(ibv_device* /*device*/) { return open_card(false); }
int ibv_close_device(ibv_context* context) { return destroy<DeviceContext>(context); }

int ibv_query_device(ibv_context* /*context*/, ibv_device_attr* facts) {
  *facts = {};
  facts->vendor_id = 0x02c9;
  facts->phys_port_cnt = 1;
  facts->max_qp_wr = facts->max_srq_wr = facts->max_srq = 32'768;
  facts->max_sge = facts->max_srq_sge = 30;
  facts->max_cqe = 1 << 22;
  facts->max_qp_rd_atom = facts->max_qp_init_rd_atom = 16;
  facts->atomic_cap = IBV_ATOMIC_HCA;
  return 0;
}

int(ibv_query_port)(ibv_context* /*context*/, std::uint8_t /*port*/, _compat_ibv_port_attr* out) {
  auto& facts = *reinterpret_cast<ibv_port_attr*>(out);
  facts.state = IBV_PORT_ACTIVE;
  facts.active_mtu = IBV_MTU_4096;
  facts.gid_tbl_len = 1;
  facts.max_msg_sz = 1U << 30U;
  facts.lid = Card::lid;
  return 0;
}

int _ibv_query_gid_ex(ibv_context* /*context*/, std::uint32_t /*port*/, std::uint32_t /*index*/,
                      ibv_gid_entry* entry, std::uint32_t /*flags*/, std::size_t /*size*/) {
  entry->gid_type = IBV_GID_TYPE_ROCE_V2;
  entry->ndev_ifindex = ::if_nametoindex("lo");
  entry->gid.raw[0] = 0xfe;
  return 0;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  auto* domain = create<ibv_pd>();
  domain->context = context;
  return domain;
}

int ibv_dealloc_pd(ibv_pd* domain) {
  for (const auto& [dek, made] : Card::present().deks) {
    Card::demand(made.pd != domain, "a domain outlives its DEKs");
  }
  for (const auto& [number, mkey] : Card::present().mkeys) {
    Card::demand(mkey->made.pd != domain, "a domain outlives its mkeys");
  }
  return destroy<ibv_pd>(domain);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* memory, std::size_t size, std::uint64_t /*address*/,
                         unsigned /*access*/) {
  auto* region = create<ibv_mr>();
  const std::uint32_t key = ++Card::present().last_number << 8U;
  *region = {domain->context, domain, memory, size, 0, key, key};
  return region;
}
int ibv_dereg_mr(ibv_mr* region) { return destroy<ibv_mr>(region); }

ibv_comp_channel* ibv_create_comp_channel(ibv_context* /*context*/) {
  auto* channel = create<CompChannel>();
  channel->fd = channel->events.descriptor();
  return channel;
}
int ibv_destroy_comp_channel(ibv_comp_channel* channel) { return destroy<CompChannel>(channel); }

ibv_cq* ibv_create_cq(ibv_context* context, int size, void* owner, ibv_comp_channel* channel,
                      int /*vector*/) {
  auto* queue = create<Cq>();
  queue->context = context;
  queue->channel = channel;
  queue->cq_context = owner;
  queue->cqe = size;
  return queue;
}

int ibv_resize_cq(ibv_cq* queue, int size) {
  queue->cqe = size;
  return 0;
}

int ibv_destroy_cq(ibv_cq* queue) {
  // The kernel drops the events of a queue that goes.
  if (auto* channel = static_cast<CompChannel*>(queue->channel)) {
    channel->events.push(nullptr);
    for (ibv_cq* each = nullptr; channel->events.pop(each) && each != nullptr;) {
      if (each != queue) {
        channel->events.push(each);
      }
    }
  }
  return destroy<Cq>(queue);
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** queue, void** owner) {
  if (!static_cast<CompChannel*>(channel)->events.pop(*queue)) {
    return -1;
  }
  *owner = (*queue)->cq_context;
  return 0;
}
void ibv_ack_cq_events(ibv_cq* /*queue*/, unsigned /*count*/) {}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  return static_cast<DeviceContext*>(context)->events.pop(*event) ? 0 : -1;
}
void ibv_ack_async_event(ibv_async_event* /*event*/) {}

ibv_srq* ibv_create_srq(ibv_pd* /*domain*/, ibv_srq_init_attr* /*init_attrs*/) {
  return create<ibv_srq>();
}
int ibv_destroy_srq(ibv_srq* queue) { return destroy<ibv_srq>(queue); }

ibv_ah* ibv_create_ah(ibv_pd* /*domain*/, ibv_ah_attr* path) {
  auto* ah = create<AddressHandle>();
  ah->lid = path->dlid;
  ah->vector.rlid = htobe16(path->dlid);
  return ah;
}
int ibv_destroy_ah(ibv_ah* ah) { return destroy<AddressHandle>(ah); }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, misc-use-internal-linkage)

}  // namespace verbline::test::mlx5
