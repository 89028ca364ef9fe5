#include "dropin/cm/commands.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "dropin/cm/cm_id.hpp"

namespace verbline::detail::dropin {
namespace {

using verbline::dropin::CmChannelId;
using ChannelOfFd = CmChannelId (*)(int);

const SharedEventQueue<CmEvent>& channel_of(CmChannelId number) {
  const auto& channels = CmTable::get().channels;
  const auto found = channels.find(number);
  if (found == channels.end()) {
    refuse(EBADF, "the event channel is closed, or belongs to the parent process");
  }
  return found->second.events;
}

CmId& id_in(const CmChannel& channel, std::uint32_t handle) {
  const auto& ids = CmTable::get().ids;
  const auto found = ids.find(handle);
  if (found == ids.end() || &found->second->channel() != &channel) {
    refuse(ENOENT, "the event channel has no id {}", handle);
  }
  return *found->second;
}

/// Nothing for the family `AF_UNSPEC`.
std::optional<IpAddress> address_in(const sockaddr_in6& given) {
  if (given.sin6_family == AF_UNSPEC) {
    return std::nullopt;
  }
  if (given.sin6_family != AF_INET && given.sin6_family != AF_INET6) {
    refuse(EAFNOSUPPORT, "the address is neither IPv4 nor IPv6");
  }
  return IpAddress::from(reinterpret_cast<const sockaddr&>(given));
}

IpAddress required(const std::optional<IpAddress>& address) {
  if (!address) {
    refuse(EINVAL, "the address is missing");
  }
  return *address;
}

/// One command. Structures grow from release to release, so both may be shorter than this side's.
class Command {
 public:
  /// `data` has at least a header.
  explicit Command(Bytes data) noexcept : body_(data.subspan(sizeof header_)) {
    std::memcpy(&header_, data.data(), sizeof header_);
  }

  [[nodiscard]] std::uint32_t code() const noexcept { return header_.cmd; }

  template <class Body>
  [[nodiscard]] Body body() const noexcept {
    Body body{};
    std::memcpy(&body, body_.data(), std::min(sizeof body, body_.size()));
    return body;
  }

  template <class Response>
  void respond(std::uint64_t address, const Response& response) const noexcept {
    std::memcpy(reinterpret_cast<void*>(address), &response,
                std::min<std::size_t>(sizeof response, header_.out));
  }

 private:
  rdma_ucm_cmd_hdr header_{};
  Bytes body_;
};

void create_id(CmChannel& channel, const Command& command) {
  constexpr std::array spaces{RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB, RDMA_PS_IPOIB};
  const auto wanted = command.body<rdma_ucm_create_id>();
  const auto* space = std::ranges::find(spaces, wanted.ps);
  if (space == spaces.end()) {
    refuse(EINVAL, "the port space {:#x} is not known", wanted.ps);
  }
  CmId& id = CmTable::get().add(channel, static_cast<std::uint32_t>(space - spaces.begin()),
                                wanted.qp_type == IBV_QPT_UD);
  id.uid = wanted.uid;
  command.respond(wanted.response, rdma_ucm_create_id_resp{id.handle()});
}

void destroy_id(std::uint32_t handle) {
  // Extracting keeps the table valid while the destructor removes other ids.
  CmTable::get().ids.extract(handle);
}

void set_option(CmId& id, const rdma_ucm_set_option& option) {
  if (option.level != RDMA_OPTION_ID || option.optname > RDMA_OPTION_ID_ACK_TIMEOUT) {
    refuse(ENOSYS, "the device does not have the option {} of level {}", option.optname,
           option.level);
  }
  const bool is_byte =
      option.optname == RDMA_OPTION_ID_TOS || option.optname == RDMA_OPTION_ID_ACK_TIMEOUT;
  if (option.optlen != (is_byte ? 1 : sizeof(int))) {
    refuse(EINVAL, "the value of the option {} has {} bytes", option.optname, option.optlen);
  }
  const int value = is_byte ? *reinterpret_cast<const std::uint8_t*>(option.optval)
                            : *reinterpret_cast<const int*>(option.optval);
  if (option.optname == RDMA_OPTION_ID_TOS) {
    id.options.traffic_class = static_cast<std::uint8_t>(value);
  } else if (option.optname == RDMA_OPTION_ID_ACK_TIMEOUT) {
    id.options.ack_timeout = static_cast<std::uint8_t>(value);
  } else if (option.optname == RDMA_OPTION_ID_REUSEADDR) {
    id.options.reuses_address = value != 0;
  } else {
    id.options.is_one_family = value != 0;
  }
}

void dispatch(CmChannel& channel, const Command& command, ChannelOfFd channel_of_fd) {
  // Calls `run` with the command's id and its body.
  const auto with_id = [&]<class Body>(Body /*type*/, const auto& run) {
    const auto body = command.body<Body>();
    run(id_in(channel, body.id), body);
  };
  switch (command.code()) {
    case RDMA_USER_CM_CMD_CREATE_ID:
      create_id(channel, command);
      break;
    case RDMA_USER_CM_CMD_DESTROY_ID:
      with_id(rdma_ucm_destroy_id{}, [&](CmId& id, const auto& body) {
        command.respond(body.response, rdma_ucm_destroy_id_resp{id.events_reported});
        id.reject_if_unanswered();
        destroy_id(id.handle());
      });
      break;
    case RDMA_USER_CM_CMD_BIND_IP:
      with_id(rdma_ucm_bind_ip{},
              [](CmId& id, const auto& body) { id.bind(required(address_in(body.addr))); });
      break;
    case RDMA_USER_CM_CMD_RESOLVE_IP:
      with_id(rdma_ucm_resolve_ip{}, [](CmId& id, const auto& body) {
        id.resolve_address(address_in(body.src_addr), required(address_in(body.dst_addr)));
      });
      break;
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE:
      id_in(channel, command.body<rdma_ucm_resolve_route>().id).resolve_route();
      break;
    case RDMA_USER_CM_CMD_QUERY_ROUTE:
      with_id(rdma_ucm_query{}, [&](const CmId& id, const auto& body) {
        command.respond(body.response, id.route());
      });
      break;
    case RDMA_USER_CM_CMD_CONNECT:
      with_id(rdma_ucm_connect{}, [](CmId& id, const auto& body) { id.connect(body.conn_param); });
      break;
    case RDMA_USER_CM_CMD_LISTEN:
      id_in(channel, command.body<rdma_ucm_listen>().id).listen();
      break;
    case RDMA_USER_CM_CMD_ACCEPT:
      with_id(rdma_ucm_accept{}, [](CmId& id, const auto& body) {
        id.uid = body.conn_param.valid != 0 ? body.uid : id.uid;
        id.accept(body.conn_param);
      });
      break;
    case RDMA_USER_CM_CMD_REJECT:
      with_id(rdma_ucm_reject{}, [](CmId& id, const auto& body) {
        id.reject(bytes_of(body.private_data).first(body.private_data_len), body.reason);
      });
      break;
    case RDMA_USER_CM_CMD_DISCONNECT:
      id_in(channel, command.body<rdma_ucm_disconnect>().id).disconnect();
      break;
    case RDMA_USER_CM_CMD_INIT_QP_ATTR:
      with_id(rdma_ucm_init_qp_attr{}, [&](const CmId& id, const auto& body) {
        command.respond(body.response, id.qp_attributes(body.qp_state));
      });
      break;
    case RDMA_USER_CM_CMD_SET_OPTION:
      with_id(rdma_ucm_set_option{}, set_option);
      break;
    case RDMA_USER_CM_CMD_NOTIFY:
      id_in(channel, command.body<rdma_ucm_notify>().id).notify_established();
      break;
    case RDMA_USER_CM_CMD_MIGRATE_ID: {
      const auto body = command.body<rdma_ucm_migrate_id>();
      CmId& id = id_in(*channel_of(channel_of_fd(static_cast<int>(body.fd))), body.id);
      id.migrate(channel);
      command.respond(body.response, rdma_ucm_migrate_resp{id.events_reported});
      break;
    }
    default:
      refuse(EOPNOTSUPP, "the device has neither multicast nor AF_IB, which command {} is for",
             command.code());
  }
}

int execute(CmChannelId channel, const Command* command, ChannelOfFd channel_of_fd) {
  if (command->code() == RDMA_USER_CM_CMD_DESTROY_ID) {
    wait_before_destroying_id(channel, command->body<rdma_ucm_destroy_id>().id);
  }
  dispatch(*channel_of(channel), *command, channel_of_fd);
  Runtime::get().loop().flush_outside_tasks();
  return 0;
}

void deliver_cm_event(CmEvent& event, CmChannelId channel, const Command* command) {
  CmTable::get().channels.at(channel).thread = EventThread::taking(event);
  ++event.id->events_reported;
  event.response.uid = event.id->uid;
  command->respond(command->body<rdma_ucm_get_event>().response, event.response);
}

ssize_t write_command(CmChannelId channel, const void* data, std::size_t size,
                      ChannelOfFd channel_of_fd) {
  using enum OnFailure;
  if (size < sizeof(rdma_ucm_cmd_hdr)) {
    errno = EINVAL;
    return -1;
  }
  const Command command({static_cast<const std::byte*>(data), size});
  // librdmacm tries this when it starts, to learn whether the device has AF_IB.
  if (command.code() == RDMA_USER_CM_CMD_BIND) {
    errno = EAFNOSUPPORT;
    return -1;
  }
  const int result =
      command.code() != RDMA_USER_CM_CMD_GET_EVENT
          ? entry<"an rdma_cm command", execute, minus_one>(channel, &command, channel_of_fd)
          : await_event<"rdma_get_cm_event">(channel_of, deliver_cm_event, channel, channel,
                                             &command);
  return result == 0 ? static_cast<ssize_t>(size) : -1;
}

int open_channel(CmChannelId* number) {
  // A forked child goes on with this count, so that it never mistakes a channel of its parent's.
  static CmChannelId last_number = 0;
  auto& channels = CmTable::get().channels;
  const CmChannel& channel =
      *channels.emplace(++last_number, OpenChannel{make_event_queue<CmEvent>()})
           .first->second.events;
  const int fd = ::fcntl(channel.fd(), F_DUPFD_CLOEXEC, 0);
  if (fd < 0) {
    const Error error = system_error("opening the rdma_cm device");
    channels.erase(last_number);
    throw Error(error);
  }
  *number = last_number;
  return fd;
}

void prepare_to_close(CmChannelId number) {
  if (const Call call; !call.is_nested()) {
    wait_before_closing(number);
  }
}

void close_channel(CmChannelId number) {
  const Call call;
  if (call.is_nested()) {
    return;
  }
  CmTable& table = CmTable::get();
  const auto channel = table.channels.extract(number);
  std::vector<std::uint32_t> handles;
  for (const auto& [handle, id] : table.ids) {
    if (channel && &id->channel() == channel.mapped().events.get()) {
      handles.push_back(handle);
    }
  }
  std::ranges::for_each(handles, destroy_id);
}

}  // namespace

void add_cm_functions(verbline::dropin::CoreApi& api) noexcept {
  api.cm_open = entry<"rdma_create_event_channel", open_channel, OnFailure::minus_one>;
  api.cm_write = write_command;
  api.cm_prepare_to_close = prepare_to_close;
  api.cm_close = close_channel;
}

}  // namespace verbline::detail::dropin
