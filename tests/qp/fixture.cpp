#include "qp/fixture.hpp"

#include <array>

namespace verbline::test {

std::vector<Route> back_ends() {
  if (is_verbs_run()) {
    return {verbs_route()};
  }
  return {{.name = "shm", .transport = Transport::shm, .direct = true},
          {.name = "tcp", .transport = Transport::tcp},
          tls_route()};
}

std::chrono::milliseconds never(Departure but_for, std::chrono::milliseconds instead) {
  return unless<std::chrono::milliseconds>(but_for, instead, 1h);
}

Status bad_key_status(Opcode opcode) {
  const Status usual = opcode == Opcode::local_invalidate ? Status::window_bind_error
                                                          : Status::local_protection_error;
  return is_fetch(opcode) ? usual
                          : unless(Departure::bad_key_status, Status::local_operation_error, usual);
}

Conformance::Conformance() { renew(); }

void Conformance::renew(const QueuePairOptions& near, const QueuePairOptions& far) {
  renew_unconnected(near, far);
  connect(requester.qp, responder.qp);
}

void Conformance::renew_unconnected(const QueuePairOptions& near, const QueuePairOptions& far) {
  requester.qp = requester.make(near);
  responder.qp = responder.make(far);
  for (Side* side : {&requester, &responder}) {
    while (side->node.try_next_event()) {
    }
  }
  fill_pattern(source.bytes);
  fill_blank(target.bytes);
  fill_blank(inbox.bytes);
}

void Conformance::renew_for_late_fault() {
  if (departs(Departure::local_fault_stops_retries)) {
    renew({}, {.rnr_delay = 655ms});
  }
}

void Conformance::for_each(std::span<const Opcode> opcodes,
                           const std::function<void(Opcode)>& check, const QueuePairOptions& near,
                           const QueuePairOptions& far) {
  for (const Opcode opcode : opcodes) {
    SCOPED_TRACE(opcode);
    renew(near, far);
    check(opcode);
  }
}

WorkRequest Conformance::request(Opcode opcode, BufferList local, RequestOptions options) {
  RemoteAddress remote = target.remote();
  if (opcode == Opcode::send_with_invalidate) {
    window = responder.domain.create_window();
    remote = responder.bind(window, target.local());
  } else if (opcode == Opcode::local_invalidate) {
    window = requester.domain.create_window();
    return WorkRequest::local_invalidate(requester.bind(window, source.local()).key, options);
  } else if (opcode == Opcode::bind_window) {
    window = requester.domain.create_window();
    remote.key = window.key(1);
  }
  return make_request(opcode, local, remote, options);
}

WorkRequest Conformance::request(Opcode opcode, RequestOptions options) {
  return request(opcode, source.local(0, 8), options);
}

void Conformance::expect_message(Opcode opcode) {
  if (is_message(opcode)) {
    responder.post_receive(inbox.local(), receive_id);
  }
}

void Conformance::expect_fails(const WorkRequest& faulty, Status status) {
  // Where to put a result is checked only once it is back, and by then a later request has left.
  const bool fence = is_fetch(faulty.opcode()) && (status == Status::local_protection_error ||
                                                   status == Status::local_length_error);
  const std::array list{
      faulty, WorkRequest::write(source.local(), target.remote(), {.id = 99, .fence = fence})};
  requester.qp.post(list);
  const Completion failure = requester.next_send();
  EXPECT_EQ(failure.status, status);
  EXPECT_EQ(failure.id, faulty.options().id);
  EXPECT_EQ(failure.opcode, faulty.opcode());
  EXPECT_EQ(failure.queue_pair, requester.qp.number());
  ASSERT_EQ(requester.qp.state(), QueuePairState::error);
  EXPECT_FALSE(requester.qp.error_reason().empty());
  EXPECT_TRUE(requester.sent(99, Status::flushed));
  EXPECT_TRUE(requester.is_quiet());
}

void Conformance::expect_untouched() {
  settle();
  EXPECT_TRUE(is_blank(target.bytes));
  EXPECT_TRUE(is_blank(inbox.bytes));
}

void Conformance::expect_responder_unaware() {
  EXPECT_TRUE(responder.is_quiet());
  EXPECT_EQ(responder.qp.state(), QueuePairState::ready_to_send);
  expect_untouched();
}

void Conformance::expect_access_refused(Opcode opcode, LocalBuffer local, RemoteAddress remote) {
  expect_message(opcode);
  expect_fails(make_request(opcode, local, remote, {.id = 1}), Status::remote_access_error);
  ASSERT_TRUE(responder.has_failed());
  if (departs(Departure::no_access_event)) {
    if (is_message(opcode)) {
      const Status status = responder.next_receive().status;
      EXPECT_TRUE(status == Status::remote_access_error || status == Status::flushed) << status;
    }
    EXPECT_TRUE(responder.is_quiet());
  } else if (is_message(opcode)) {
    const Completion receive = responder.next_receive();
    EXPECT_EQ(receive.id, receive_id);
    EXPECT_TRUE(receive.status == Status::local_access_error ||
                receive.status == Status::local_protection_error)
        << receive.status;
  } else {
    EXPECT_TRUE(responder.reports(AsyncEvent::Kind::access_error));
    EXPECT_TRUE(responder.is_quiet());
  }
  expect_untouched();
  EXPECT_TRUE(same(source.bytes, pattern(page)));
}

void Conformance::expect_works() {
  for (Side* from : {&requester, &responder}) {
    Side& to = from == &requester ? responder : requester;
    Memory out(from->domain, small);
    const Memory in(to.domain, small);
    fill_pattern(out.bytes);
    to.post_receive(in.local(), receive_id);
    ASSERT_EQ(from->run(WorkRequest::send(out.local())), success);
    EXPECT_TRUE(to.received(receive_id));
    EXPECT_TRUE(same(in.bytes, out.bytes));
    EXPECT_EQ(from->qp.state(), QueuePairState::ready_to_send);
    EXPECT_EQ(from->qp.transport(), route().transport);
    EXPECT_EQ(from->qp.is_encrypted(), route().encrypted);
  }
}

}  // namespace verbline::test
