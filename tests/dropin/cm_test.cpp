#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <optional>
#include <stdexcept>

#include "dropin/fixture.hpp"

// The system's librdmacm, on the shim's rdma_cm device.

#if defined(VERBLINE_TEST_TSAN)
// ThreadSanitizer sees no lock that is taken within its own `write`, and the shim runs each rdma_cm
// command within `write`. So this program calls the shim's function directly.
extern "C" ssize_t write(int fd, const void* data, std::size_t size) {
  static const auto next = reinterpret_cast<decltype(&write)>(::dlsym(RTLD_NEXT, "write"));
  return next(fd, data, size);
}
#endif

namespace verbline::test {
namespace {

/// A copy of an event, which has been acknowledged.
struct CmEvent : rdma_cm_event {
  Buffer private_data;
};

sockaddr* loopback(std::uint16_t port) {
  static sockaddr_in address;
  address = {.sin_family = AF_INET, .sin_port = port, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  return reinterpret_cast<sockaddr*>(&address);
}

rdma_conn_param carrying(const Buffer& data) {
  return {.private_data = data.data(), .private_data_len = static_cast<std::uint8_t>(data.size())};
}

/// An event channel and its ids. Ports are in network byte order.
struct CmSide {
  CmSide() = default;
  CmSide(const CmSide&) = delete;
  CmSide& operator=(const CmSide&) = delete;
  ~CmSide() {
    destroy_ids();
    rdma_destroy_event_channel(channel);
  }

  void destroy_ids() {
    for (rdma_cm_id* id : std::exchange(ids, {})) {
      rdma_destroy_ep(id);
    }
  }

  rdma_cm_id* make_id(rdma_port_space space = RDMA_PS_TCP) {
    must(rdma_create_id(channel, &ids.emplace_back(), this, space));
    return ids.back();
  }

  static rdma_cm_id* with_qp(rdma_cm_id* id) {
    ibv_qp_init_attr wanted{.cap = {4, 4, 1, 1, 64}, .qp_type = id->qp_type, .sq_sig_all = 1};
    must(rdma_create_qp(id, nullptr, &wanted));
    return id;
  }

  /// Waits for the next event. Throws if that has another type.
  CmEvent take(rdma_cm_event_type type) {
    rdma_cm_event* event = nullptr;
    must(is_readable(channel->fd, patience()) ? rdma_get_cm_event(channel, &event) : ETIMEDOUT);
    const auto* data = static_cast<const std::byte*>(event->param.conn.private_data);
    CmEvent copy{*event, {data, data + event->param.conn.private_data_len}};
    must(rdma_ack_cm_event(event));
    if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      ids.push_back(with_qp(copy.id));
    }
    if (copy.event != type) {
      throw std::runtime_error(std::string("the event is ") + rdma_event_str(copy.event));
    }
    return copy;
  }

  std::uint16_t listen(rdma_port_space space = RDMA_PS_TCP, std::uint16_t port = 0) {
    must(rdma_bind_addr(make_id(space), loopback(port)));
    must(rdma_listen(ids.back(), 4));
    return rdma_get_src_port(ids.back());
  }

  /// Returns an id that is ready to connect.
  rdma_cm_id* resolve(std::uint16_t port, rdma_port_space space = RDMA_PS_TCP) {
    must(rdma_resolve_addr(make_id(space), nullptr, loopback(port), 1000));
    must(rdma_resolve_route(take(RDMA_CM_EVENT_ADDR_RESOLVED).id, 1000));
    return with_qp(take(RDMA_CM_EVENT_ROUTE_RESOLVED).id);
  }

  rdma_cm_id* accept() {
    must(rdma_accept(take(RDMA_CM_EVENT_CONNECT_REQUEST).id, nullptr));
    return ids.back();
  }

  rdma_event_channel* channel = made(rdma_create_event_channel());
  std::vector<rdma_cm_id*> ids;
};

class DropInCm : public testing::Test {
 protected:
  /// Connects a new id of the client, and returns the server's id.
  rdma_cm_id* establish() {
    must(rdma_connect(client.resolve(port), nullptr));
    server.accept();
    client.take(RDMA_CM_EVENT_ESTABLISHED);
    return server.take(RDMA_CM_EVENT_ESTABLISHED).id;
  }

  CmSide server;
  CmSide client;
  std::uint16_t port = server.listen();
};

TEST_F(DropInCm, RequestAndReplyCarryTheirParametersAndTheMostPrivateData) {
  const Buffer request = pattern(56, 1);
  const Buffer reply = pattern(196, 2);
  rdma_cm_id* active = client.resolve(port);
  rdma_conn_param parameters = carrying(reply);
  parameters.private_data_len = 57;
  EXPECT_EQ(error_of(rdma_connect(active, &parameters)), EINVAL);
  parameters = carrying(request);
  parameters.responder_resources = 2;
  parameters.initiator_depth = 3;
  must(rdma_connect(active, &parameters));
  const CmEvent asked = server.take(RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_TRUE(same(asked.private_data, request));
  EXPECT_TRUE(asked.listen_id == server.ids[0] && asked.id->context == &server);
  EXPECT_TRUE(asked.param.conn.responder_resources == 3 && asked.param.conn.initiator_depth == 2);
  EXPECT_EQ(asked.param.conn.qp_num, active->qp->qp_num);
  EXPECT_EQ(rdma_get_dst_port(asked.id), rdma_get_src_port(active));
  parameters = carrying(reply);
  must(rdma_accept(asked.id, &parameters));
  EXPECT_TRUE(same(client.take(RDMA_CM_EVENT_ESTABLISHED).private_data, reply));
  EXPECT_EQ(server.take(RDMA_CM_EVENT_ESTABLISHED).id, asked.id);
}

TEST_F(DropInCm, RejectionCarriesTheMostPrivateDataAfterTheIdIsDestroyed) {
  const Buffer data = pattern(197);
  rdma_conn_param parameters = carrying(data);
  parameters.private_data_len = 1;
  must(rdma_connect(client.resolve(port), &parameters));
  const CmEvent asked = server.take(RDMA_CM_EVENT_CONNECT_REQUEST);
  Buffer padded(56);
  padded[0] = data[0];
  EXPECT_TRUE(same(asked.private_data, padded));
  parameters = carrying(data);
  EXPECT_EQ(error_of(rdma_accept(asked.id, &parameters)), EINVAL);
  EXPECT_EQ(error_of(rdma_reject(asked.id, data.data(), 149)), EINVAL);
  must(rdma_reject(asked.id, data.data(), 148));
  server.destroy_ids();
  const CmEvent rejected = client.take(RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rejected.status, 28);
  EXPECT_TRUE(same(rejected.private_data, Bytes(data).first(148)));
}

TEST_F(DropInCm, PortWithoutAListenerRejectsWithAnInvalidServiceId) {
  must(rdma_bind_addr(server.make_id(), loopback(0)));
  must(rdma_connect(client.resolve(rdma_get_src_port(server.ids.back())), nullptr));
  EXPECT_EQ(client.take(RDMA_CM_EVENT_REJECTED).status, 8);
}

TEST_F(DropInCm, RequestReachesTheListenerThatReplacesAnother) {
  must(rdma_connect(client.resolve(port), nullptr));
  ASSERT_TRUE(is_readable(server.channel->fd, patience()));
  server.destroy_ids();
  server.listen(RDMA_PS_TCP, port);
  server.accept();
  client.take(RDMA_CM_EVENT_ESTABLISHED);
}

TEST_F(DropInCm, DestroyingTheIdOfARequestRejectsIt) {
  must(rdma_connect(client.resolve(port), nullptr));
  rdma_destroy_ep(server.take(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  server.ids.pop_back();
  EXPECT_EQ(client.take(RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST_F(DropInCm, DestroyedListenerRejectsTheRequestsThatItHasNotTaken) {
  must(rdma_connect(client.resolve(port), nullptr));
  ASSERT_TRUE(is_readable(server.channel->fd, patience()));
  server.destroy_ids();
  EXPECT_FALSE(is_readable(server.channel->fd));
  client.take(RDMA_CM_EVENT_REJECTED);
}

TEST_F(DropInCm, ClientThatGivesUpRejectsTheAcceptedId) {
  must(rdma_connect(client.resolve(port), nullptr));
  rdma_cm_id* passive = server.take(RDMA_CM_EVENT_CONNECT_REQUEST).id;
  client.destroy_ids();
  must(rdma_accept(passive, nullptr));
  EXPECT_EQ(server.take(RDMA_CM_EVENT_REJECTED).id, passive);
}

TEST_F(DropInCm, DisconnectReachesBothSidesAndFlushesTheReceives) {
  rdma_cm_id* passive = establish();
  must(rdma_post_recvv(passive, nullptr, nullptr, 0));
  must(rdma_disconnect(client.ids[0]));
  EXPECT_EQ(server.take(RDMA_CM_EVENT_DISCONNECTED).id, passive);
  must(rdma_disconnect(passive));
  client.take(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ((Side{.cq = passive->recv_cq}.next().status), IBV_WC_WR_FLUSH_ERR);
}

TEST_F(DropInCm, PeersDisconnectionIsReportedAfterTheCompletionsBeforeIt) {
  for (const bool polls : {true, false}) {
    rdma_cm_id* passive = establish();
    rdma_cm_id* active = client.ids.back();
    must(rdma_post_recvv(passive, nullptr, nullptr, 0));
    must(rdma_post_sendv(active, nullptr, nullptr, 0, 0));
    must(Side{.cq = active->send_cq}.next().status);
    const auto start = std::chrono::steady_clock::now();
    must(rdma_disconnect(active));
    client.take(RDMA_CM_EVENT_DISCONNECTED);
    if (polls) {
      must(Side{.cq = passive->recv_cq}.next().status);
    }
    EXPECT_EQ(server.take(RDMA_CM_EVENT_DISCONNECTED).id, passive);
    EXPECT_TRUE(polls ||
                std::chrono::steady_clock::now() - start >= std::chrono::milliseconds(250));
  }
}

TEST_F(DropInCm, OwnDisconnectDoesNotWaitForCompletionsToBePolled) {
  rdma_cm_id* passive = establish();
  must(rdma_post_recvv(passive, nullptr, nullptr, 0));
  must(rdma_post_sendv(client.ids[0], nullptr, nullptr, 0, 0));
  must(Side{.cq = client.ids[0]->send_cq}.next().status);
  must(rdma_disconnect(client.ids[0]));
  client.take(RDMA_CM_EVENT_DISCONNECTED);
  must(rdma_disconnect(passive));
  EXPECT_TRUE(is_readable(server.channel->fd));
}

TEST_F(DropInCm, ForkedClientConnectsAndItsDeathDisconnects) {
  PeerProcess peer(
      [&](Channel& test) {
        CmSide own;
        must(rdma_connect(own.resolve(port), nullptr));
        own.take(RDMA_CM_EVENT_ESTABLISHED);
        test.hear_without_progress();
      },
      PeerProcess::Files::inherited);
  rdma_cm_id* passive = server.accept();
  server.take(RDMA_CM_EVENT_ESTABLISHED);
  peer.kill();
  EXPECT_EQ(server.take(RDMA_CM_EVENT_DISCONNECTED).id, passive);
}

TEST_F(DropInCm, PortIsInUseOnlyInItsSpaceAndUntilItsIdIsDestroyed) {
  EXPECT_EQ(error_of(rdma_bind_addr(client.make_id(), loopback(port))), EADDRINUSE);
  PeerProcess child(
      [&](Channel& test) {
        CmSide own;
        EXPECT_EQ(error_of(rdma_bind_addr(own.make_id(), loopback(port))), EADDRINUSE);
        test.tell();
        test.hear_without_progress();
      },
      PeerProcess::Files::inherited);
  child.hear_without_progress();
  EXPECT_EQ(client.listen(RDMA_PS_UDP, port), port);
  // The child, which is still alive, does not keep the port.
  server.destroy_ids();
  EXPECT_EQ(server.listen(RDMA_PS_TCP, port), port);
  establish();
}

TEST_F(DropInCm, MigrationTakesWaitingAndLaterEventsAlong) {
  must(rdma_connect(client.resolve(port), nullptr));
  ASSERT_TRUE(is_readable(server.channel->fd, patience()));
  CmSide other;
  std::swap(other.ids, server.ids);
  must(rdma_migrate_id(other.ids[0], other.channel));
  other.accept();
  client.take(RDMA_CM_EVENT_ESTABLISHED);
  other.take(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_FALSE(is_readable(server.channel->fd));
}

TEST_F(DropInCm, UdpPortSpaceResolvesAQpForDatagrams) {
  const Buffer request = pattern(180, 1);
  Buffer reply = pattern(136, 2);
  rdma_cm_id* active = client.resolve(server.listen(RDMA_PS_UDP), RDMA_PS_UDP);
  rdma_conn_param parameters = carrying(request);
  must(rdma_connect(active, &parameters));
  const CmEvent asked = server.take(RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_TRUE(same(asked.private_data, request));
  parameters = carrying(reply);
  must(rdma_accept(asked.id, &parameters));
  CmEvent resolved = client.take(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_TRUE(same(resolved.private_data, reply));
  EXPECT_EQ(resolved.param.ud.qkey, std::uint32_t{RDMA_UDP_QKEY});
  ibv_mr* mr = made(rdma_reg_msgs(asked.id, reply.data(), reply.size()));
  ibv_ah* ah = made(ibv_create_ah(active->pd, &resolved.param.ud.ah_attr));
  must(rdma_post_recv(asked.id, nullptr, reply.data(), reply.size(), mr));
  must(rdma_post_ud_send(active, nullptr, &port, 2, nullptr, IBV_SEND_INLINE, ah,
                         resolved.param.ud.qp_num));
  EXPECT_EQ((Side{.cq = asked.id->recv_cq}.next().byte_len), 42U);
  must(ibv_destroy_ah(ah));
  must(ibv_dereg_mr(mr));
  must(rdma_connect(client.resolve(rdma_get_src_port(active), RDMA_PS_UDP), nullptr));
  client.take(RDMA_CM_EVENT_UNREACHABLE);
}

TEST_F(DropInCm, NonBlockingChannelGivesEagain) {
  make_non_blocking(server.channel->fd);
  rdma_cm_event* event = nullptr;
  EXPECT_EQ(error_of(rdma_get_cm_event(server.channel, &event)), EAGAIN);
  establish();
  EXPECT_EQ(error_of(rdma_get_cm_event(server.channel, &event)), EAGAIN);
}

TEST_F(DropInCm, WaiterKeepsWaitingIfItsChannelIsDestroyed) {
  std::optional<CmSide> side(std::in_place);
  rdma_cm_id* id = side->make_id();
  const int error = wait_while_closing(
      [channel = side->channel] {
        rdma_cm_event* event = nullptr;
        const int result = error_of(rdma_get_cm_event(channel, &event));
        return result != 0 ? result : rdma_ack_cm_event(event);
      },
      [&] { must(rdma_resolve_addr(id, nullptr, loopback(port), 1000)); }, [&] { side.reset(); });
  EXPECT_TRUE(error == EINTR || error == 0) << error;
}

/// The thread of the test destroys a connection, and another thread takes the events, as in rping.
class DropInCmEventThread : public DropInCm {
 protected:
  /// In the event thread: connects the client, and returns when its DISCONNECTED event is queued.
  void connect_and_lose_the_peer() {
    must(rdma_disconnect(establish()));
    must(is_readable(client.channel->fd, patience()) ? 0 : ETIMEDOUT);
  }

  /// In the event thread: lets `destroy` begin, and returns when that sleeps or has ended.
  void fall_behind() {
    is_behind_ = true;
    spin_until([&] { return has_destroyed_ || is_in_system_call(tester_, SYS_clock_nanosleep); });
  }

  void destroy(const std::function<void()>& steps) {
    spin_until([&] { return is_behind_.load(); });
    steps();
    has_destroyed_ = true;
  }

  void wait_until_destroyed() {
    spin_until([&] { return has_destroyed_.load(); });
  }

 private:
  pid_t tester_ = ::gettid();
  std::atomic<bool> is_behind_ = false;
  std::atomic<bool> has_destroyed_ = false;
};

TEST_F(DropInCmEventThread, GetsTheDisconnectionThatPollShowedWhileTheIdIsDestroyed) {
  std::future<void> event_thread = std::async(std::launch::async, [&] {
    connect_and_lose_the_peer();
    fall_behind();
    client.take(RDMA_CM_EVENT_DISCONNECTED);
  });
  destroy([&] { client.destroy_ids(); });
  EXPECT_NO_THROW(event_thread.get());
}

TEST_F(DropInCmEventThread, FindsTheChannelOpenJustAfterADisconnection) {
  const int fd = client.channel->fd;
  std::future<void> event_thread = std::async(std::launch::async, [&] {
    connect_and_lose_the_peer();
    client.take(RDMA_CM_EVENT_DISCONNECTED);
    fall_behind();
    EXPECT_NE(::fcntl(fd, F_GETFD), -1);
  });
  rdma_event_channel* spare = made(rdma_create_event_channel());
  destroy([&] {
    client.destroy_ids();
    rdma_destroy_event_channel(std::exchange(client.channel, spare));
  });
  event_thread.get();
}

TEST_F(DropInCmEventThread, IsNotAwaitedForEver) {
  std::future<void> event_thread = std::async(std::launch::async, [&] {
    connect_and_lose_the_peer();
    fall_behind();
    wait_until_destroyed();
  });
  destroy([&] { client.destroy_ids(); });
  event_thread.get();
  EXPECT_FALSE(is_readable(client.channel->fd));
}

TEST_F(DropInCm, ChannelLivesUntilItsLastFdIsClosed) {
  int& fd = server.channel->fd;
  must(::close(std::exchange(fd, ::dup(fd))));
  must(::close(std::exchange(fd, ::fcntl(fd, F_DUPFD_CLOEXEC, 100))));
  struct stat status{};
  EXPECT_TRUE(::fstat(fd, &status) == 0 && S_ISCHR(status.st_mode));
  PeerProcess([&](Channel& /*test*/) { must(::close(fd)); }, PeerProcess::Files::inherited).join();
  establish();
  rdma_event_channel* channel = made(rdma_create_event_channel());
  rdma_cm_id* id = nullptr;
  must(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
  must(rdma_bind_addr(id, loopback(0)));
  // This closes the channel, which frees the port. The number is then that of a plain file.
  const int file = checked(::open("/dev/null", O_WRONLY | O_CLOEXEC), "open");
  EXPECT_EQ(::dup2(file, channel->fd), channel->fd);
  EXPECT_EQ(::write(channel->fd, "x", 1), 1);
  EXPECT_EQ(error_of(rdma_bind_addr(client.make_id(), loopback(rdma_get_src_port(id)))), 0);
  must(::close(file));
  rdma_destroy_event_channel(channel);
  // librdmacm cannot free the id without its channel.
  [[maybe_unused]] static rdma_cm_id* volatile abandoned = nullptr;
  abandoned = id;
}

}  // namespace
}  // namespace verbline::test
