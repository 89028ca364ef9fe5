#include "ucx/ucp_worker.hpp"

#include <fmt/ranges.h>
#include <poll.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "ucx/ucp_link.hpp"

namespace verbline::detail::ucx {
namespace {

/// How long a stopping worker waits for UCX to close its endpoints.
constexpr std::chrono::milliseconds close_timeout(200);

}  // namespace

std::unique_ptr<UcpWorker> UcpWorker::open(WorkerTables& tables,
                                           std::span<const std::string> interfaces) {
  return std::make_unique<UcpWorkerImpl>(tables, interfaces);
}

UcpWorkerImpl::UcpWorkerImpl(WorkerTables& tables, std::span<const std::string> interfaces)
    : tables_(&tables), slots_(UINT16_MAX + 1, this) {
  poll_cost_ = 16;
  session_.peer_worker_id = UINT64_MAX;
  session_.peer = {.protocol_name = "UCX",
                   .names_sender = false,
                   .grants = false,
                   .notices = false,
                   .calls = false,
                   .half_close = false,
                   .limits_am_size = false,
                   .flow_control = false};
  start_context(interfaces);
  start_worker();
  watch(loop().events(), event_fd_, EPOLLIN, WatchKind::link);
  auto anonymous = std::make_unique<UcpLink>(*this, nullptr, UcpLink::LinkFlags());
  links_[nullptr] = anonymous.get();
  tables.endpoints().add_anonymous({.link = std::move(anonymous),
                                    .process = nullptr,
                                    .peer_name = "a UCX peer",
                                    .reason = "UCX does not name every sender"},
                                   session_);
  wake();
}

void UcpWorkerImpl::start_context(std::span<const std::string> interfaces) {
  ucp_config_t* config = nullptr;
  check(ucp().config_read(nullptr, nullptr, &config), Errc::invalid_argument, "reading UCX_*");
  // NOLINTNEXTLINE(concurrency-mt-unsafe): as UCX itself has just done.
  if (!interfaces.empty() && std::getenv("UCX_NET_DEVICES") == nullptr) {
    ucp().config_modify(config, "NET_DEVICES",
                        fmt::format("{}", fmt::join(interfaces, ",")).c_str());
  }
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_AM | UCP_FEATURE_RMA |
                    UCP_FEATURE_AMO64 | UCP_FEATURE_WAKEUP;
  ucp_context_h context = nullptr;
  const ucs_status_t status =
      ucp().init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, config, &context);
  ucp().config_release(config);
  check(status, Errc::unsupported, "ucp_init");
  context_.reset(context);
}

void UcpWorkerImpl::start_worker() {
  ucp_worker_params_t params{};
  params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
  ucp_worker_h created = nullptr;
  check(ucp().worker_create(context_.get(), &params, &created), Errc::unsupported,
        "ucp_worker_create");
  worker_.reset(created);
  check(ucp().worker_get_efd(created, &event_fd_), Errc::unsupported, "ucp_worker_get_efd");

  ucp_worker_attr_t attributes{};
  attributes.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER;
  check(ucp().worker_query(created, &attributes), Errc::unsupported, "ucp_worker_query");
  session_.peer.max_am_header = std::min(session_.peer.max_am_header, attributes.max_am_header);

  // UCP drops an active message whose id has no handler, so every id gets a handler now. The
  // highest id comes first, so that UCP sizes its table once.
  for (std::size_t id = slots_.size(); id-- > 0;) {
    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                         UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id = static_cast<unsigned>(id);
    handler.flags = UCP_AM_FLAG_WHOLE_MSG;
    handler.cb = on_active_message;
    handler.arg = &slots_[id];
    check(ucp().worker_set_am_recv_handler(created, &handler), Errc::unsupported,
          "setting handlers");
  }
}

UcpWorkerImpl::~UcpWorkerImpl() {
  unwatch();
  if (is_inherited()) {
    std::ignore = worker_.release();
    std::ignore = context_.release();
    return;
  }
  finish_operations();
  for (ucp_mem_h memory : mapped_) {
    ucp().mem_unmap(context_.get(), memory);
  }
  // An operation's rkey must be destroyed before the UCP worker, and its buffer after the worker.
  running_.for_each([](UcpOperation& operation) { operation.key.reset(); });
  worker_.reset();
  while (UcpOperation* operation = running_.pop_front()) {
    operation->abandon();
  }
}

void UcpWorkerImpl::finish_operations() noexcept {
  const Clock::time_point deadline = Clock::now() + close_timeout;
  while (Clock::now() < deadline) {
    // Discard the unreceived tagged messages too, which would otherwise stay in UCX's memory pools.
    if (ucp().worker_progress(worker()) + probe_tags() != 0) {
      continue;
    }
    if (running_.empty()) {
      return;
    }
    pollfd events{.fd = event_fd_, .events = POLLIN, .revents = 0};
    if (ucp().worker_arm(worker()) == UCS_OK) {
      ::poll(&events, 1, 10);
    }
  }
}

UcxAddress UcpWorkerImpl::address() {
  ucp_address_t* address = nullptr;
  std::size_t size = 0;
  check(ucp().worker_get_address(worker(), &address, &size), Errc::unsupported, "ucx_address");
  UcxAddress copy({reinterpret_cast<const std::byte*>(address), size});
  ucp().worker_release_address(worker(), address);
  return copy;
}

UcxKey UcpWorkerImpl::map_memory(MutableBytes memory) {
  ucp_mem_map_params_t params{};
  params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
  params.address = memory.data();
  params.length = memory.size();
  mapped_.reserve(mapped_.size() + 1);
  ucp_mem_h mapped = nullptr;
  check(ucp().mem_map(context_.get(), &params, &mapped), Errc::unsupported, "ucp_mem_map");
  void* packed = nullptr;
  std::size_t size = 0;
  if (const ucs_status_t status = ucp().rkey_pack(context_.get(), mapped, &packed, &size)) {
    ucp().mem_unmap(context_.get(), mapped);
    check(status, Errc::unsupported, "ucp_rkey_pack");
  }
  mapped_.push_back(mapped);
  UcxKey key({static_cast<const std::byte*>(packed), size}, address_of(memory.data()),
             memory.size());
  ucp().rkey_buffer_release(packed);
  return key;
}

Ref<Connection> UcpWorkerImpl::connect(const IpAddress& listener, const UcxOptions& options) {
  sockaddr_storage storage{};
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
  params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
  params.sockaddr.addrlen = listener.store(storage);
  params.sockaddr.addr = reinterpret_cast<const sockaddr*>(&storage);
  return create_endpoint(params, options, to_string(listener));
}

Ref<Connection> UcpWorkerImpl::connect(const UcxAddress& worker, const UcxOptions& options) {
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
  params.address = reinterpret_cast<const ucp_address_t*>(worker.bytes().data());
  return create_endpoint(params, options, "a UCP worker");
}

Ref<Connection> UcpWorkerImpl::create_endpoint(ucp_ep_params_t params, const UcxOptions& options,
                                               std::string peer_name) {
  const bool is_server = (params.field_mask & UCP_EP_PARAM_FIELD_CONN_REQUEST) != 0;
  params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
  params.err_mode =
      options.handle_peer_failure ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE;
  params.err_handler = {.cb = on_error, .arg = this};
  ucp_ep_h endpoint = nullptr;
  wake();
  check(ucp().ep_create(worker(), &params, &endpoint), Errc::unreachable, "ucp_ep_create");
  auto link = std::make_unique<UcpLink>(
      *this, endpoint,
      UcpLink::LinkFlags{.is_client = !is_server, .skips_greeting = is_server && options.greeting});
  links_[endpoint] = link.get();
  Ref<Connection> connection =
      tables_->endpoints().add({.link = std::move(link),
                                .process = nullptr,
                                .peer_name = std::move(peer_name),
                                .reason = fmt::format("the peer speaks UCP; this side has UCX {}",
                                                      ucp().get_version_string())},
                               session_);
  if (!is_server) {
    // Count the connect as something sent, so that the first flush waits for the peer.
    connection->stats().note_sent();
  }
  return connection;
}

UcpLink* UcpWorkerImpl::link_of(ucp_ep_h endpoint) const noexcept {
  const auto found = links_.find(endpoint);
  return found != links_.end() ? found->second : nullptr;
}

ucs_status_t UcpWorkerImpl::on_active_message(void* slot, const void* header,
                                              std::size_t header_size, void* data, std::size_t size,
                                              const ucp_am_recv_param_t* param) noexcept {
  auto** entry = static_cast<UcpWorkerImpl**>(slot);
  const UcpWorkerImpl& self = **entry;
  // Only an endpoint that has a link counts as the sender. UCX may also create endpoints by itself,
  // and destroy them at any time. Messages from those go to the anonymous link.
  const bool has_sender = (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0;
  UcpLink* link = has_sender ? self.link_of(param->reply_ep) : nullptr;
  link = link != nullptr ? link : self.link_of(nullptr);
  if (link == nullptr || header_size > UINT16_MAX) {
    return UCS_OK;
  }
  const auto id = static_cast<AmId>(entry - self.slots_.data());
  const Bytes head(static_cast<const std::byte*>(header), header_size);
  try {
    if ((param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
      link->on_am_rendezvous(id, head, data, size);
      return UCS_INPROGRESS;
    }
    link->on_am_eager(id, head, {static_cast<const std::byte*>(data), size});
  } catch (const std::exception& error) {
    self.loop().log().write(LogLevel::warning, "an active message from UCX is lost: {}",
                            error.what());
  }
  return UCS_OK;
}

void UcpWorkerImpl::on_error(void* ucp_worker, ucp_ep_h endpoint, ucs_status_t status) noexcept {
  if (UcpLink* link = static_cast<UcpWorkerImpl*>(ucp_worker)->link_of(endpoint)) {
    link->fail(status);
  }
}

std::size_t UcpWorkerImpl::poll() {
  const std::size_t events = ucp().worker_progress(worker());
  const std::size_t taken = probe_tags() + poll_streams();
  has_more_ = taken != 0;
  return events + taken;
}

std::size_t UcpWorkerImpl::probe_tags() {
  constexpr std::size_t max_per_poll = 256;
  std::size_t count = 0;
  for (ucp_tag_recv_info_t info{}; count < max_per_poll; ++count) {
    ucp_tag_message_h message = ucp().tag_probe_nb(worker(), 0, 0, 1, &info);
    if (message == nullptr) {
      break;
    }
    if (UcpLink* link = link_of(nullptr)) {
      link->on_tagged_message(message, info);
    } else {
      discard(*this, {.tagged = message});
    }
  }
  return count;
}

std::size_t UcpWorkerImpl::poll_streams() {
  std::array<ucp_stream_poll_ep_t, 16> ready{};
  const auto count = static_cast<std::size_t>(
      std::max<ssize_t>(ucp().stream_worker_poll(worker(), ready.data(), ready.size(), 0), 0));
  for (const ucp_stream_poll_ep_t& each : std::span(ready).first(count)) {
    if (UcpLink* link = link_of(each.ep)) {
      link->receive_stream();
    }
  }
  return count;
}

bool UcpWorkerImpl::on_event(std::uint32_t /*events*/) {
  const bool was_idle = !is_active();
  wake();
  return was_idle;
}

}  // namespace verbline::detail::ucx
