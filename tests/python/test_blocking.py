"""Blocking calls, handles and threads."""

import concurrent.futures
import inspect
import signal
import threading
import time

import pytest
from support import LONG, PATIENCE, finish, pattern, run_program, start_program, wait_until

import verbline
from verbline import Access, blocking
from verbline.blocking import submit


@pytest.mark.parametrize("name", sorted(set(blocking.__all__) - {"Handle", "submit"}))
def test_each_class_has_the_documented_functions_of_its_asyncio_twin(name):
    def public(module):
        members = inspect.getmembers(getattr(module, name))
        assert all(inspect.getdoc(value) for key, value in members if key[0] != "_")
        return {
            key: inspect.signature(value) if callable(value) else None
            for key, value in members
            if key[0] != "_"
        }

    assert public(blocking) == public(verbline) != {}


def test_help_shows_the_public_name_and_result():
    assert blocking.Worker.am_recv.__qualname__ == "Worker.am_recv"
    assert inspect.signature(verbline.Worker.am_recv).return_annotation == "ActiveMessage"


def test_results_are_blocking_objects(threads):
    with threads.far.listen("127.0.0.1:0") as listener:
        connecting = submit(threads.near.connect, listener.address)
        server = listener.next_request().accept()
    with connecting.result() as client:
        call = submit(client.call, 1, b"ask")
        server.am_recv(1).respond(b"answer", b"payload")
        assert call.result().fetch_bytes() == b"payload"
    server.until_closed()


def test_handles_advance_while_no_thread_is_in_a_call(threads):
    data, buffer = pattern(8 * LONG), bytearray(8 * LONG)
    handles = [submit(threads.client.tag_send, 1, data), submit(threads.far.tag_recv, 1, buffer)]
    wait_until(lambda: all(handle.test() for handle in handles))  # `test` makes no progress.
    assert buffer == data.tobytes()
    assert handles[1].result().length == handles[1].result().length == len(data)
    assert not handles[1].cancel()


def test_wait_that_times_out_leaves_the_operation_in_flight(threads):
    handle = submit(threads.far.tag_recv, 1, bytearray(1))
    assert not handle.test() and not handle.wait(0) and not handle.wait(0.01)
    with pytest.raises(TimeoutError, match="still in flight"):
        handle.result(0.01)
    threads.client.tag_send(1, b"x")
    assert handle.result().length == 1


def test_cancel_ends_a_wait_in_another_thread_and_consumes_nothing(threads):
    handle = submit(threads.far.tag_recv, 1, bytearray(1))
    timer = threading.Timer(0.05, handle.cancel)
    timer.start()
    with pytest.raises(verbline.CancelledError):
        handle.result()
    timer.join()
    threads.client.tag_send(1, b"x")
    assert threads.far.tag_recv(1, bytearray(1), timeout=PATIENCE).length == 1


def test_dropped_send_goes_on_and_dropped_receive_consumes_nothing(threads):
    submit(threads.client.tag_send, 1, pattern(LONG))
    unseen = submit(threads.far.tag_recv, 1, bytearray(LONG))
    threads.client.flush()
    del unseen
    buffer = bytearray(LONG)
    threads.far.tag_recv(1, buffer, timeout=PATIENCE)
    assert buffer == pattern(LONG).tobytes()


def test_dropped_send_releases_its_buffer_after_a_flush(threads):
    data = bytearray(LONG)
    submit(threads.client.tag_send, 1, data)
    flush = submit(threads.client.flush)
    threads.far.tag_recv(1, bytearray(LONG))
    flush.result()
    data.clear()


def test_results_that_are_never_taken_are_released_safely(threads):
    for _ in range(300):
        threads.client.am_send(1, b"head")
        assert submit(threads.far.am_recv, 1).wait()
        assert submit(threads.near.connect, threads.far.address).wait()
        assert submit(threads.far.accept).wait()
    wait_until(lambda: threads.far.metrics().count("verbline_peer_sent_bytes_total{") == 1)


def test_failure_of_a_dropped_send_is_logged(threads, caplog):
    submit(threads.client.tag_send, 1, pattern(LONG))
    threads.server.abort()
    wait_until(lambda: "whose handle was dropped has failed" in caplog.text)


def test_submit_takes_only_operations(threads):
    for function in (print, threads.far.listen, blocking.Endpoint.flush):
        with pytest.raises(TypeError, match="is not an operation"):
            submit(function)


def test_threads_share_a_worker(threads):
    def ping(tag):
        buffer = bytearray(8)
        for index in range(500):
            threads.client.tag_send(tag, index.to_bytes(8))
            threads.client.tag_recv(tag, buffer, timeout=PATIENCE)
            assert int.from_bytes(buffer) == index

    def pong(tag):
        buffer = bytearray(8)
        for _ in range(500):
            submit(threads.far.tag_recv, tag, buffer).result(PATIENCE)
            threads.server.tag_send(tag, buffer)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for job in [pool.submit(role, tag) for tag in range(4) for role in (ping, pong)]:
            job.result()


def test_closing_a_worker_ends_the_calls_of_other_threads(threads):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(threads.far.tag_recv, 1, bytearray(1)) for _ in range(3)]
        time.sleep(0.05)
        threads.far.close()
        assert [type(job.exception(PATIENCE)) for job in jobs] == [verbline.ClosedError] * 3


def test_idle_workers_sleep(threads):
    handle = submit(threads.far.tag_recv, 1, bytearray(1))
    before = time.process_time()
    assert not handle.wait(0.3)
    assert time.process_time() - before < 0.1


def test_grant_is_served_while_its_owner_holds_the_gil(threads):
    grant = threads.far.grant(bytearray(8), Access.WRITE, strict=True)
    peer = start_program(
        """
        import sys, verbline
        descriptor = verbline.Descriptor(sys.argv[1])
        with verbline.blocking.Worker() as worker:
            owner = worker.connect(descriptor)
            owner.write(owner.import_grant(descriptor), 0, b"x", notify=1)
        """,
        grant.descriptor,
    )
    deadline = time.monotonic() + PATIENCE
    while grant.try_next_notice() is None:
        assert time.monotonic() < deadline
    finish(peer)


@pytest.mark.parametrize("other_threads", [0, 2])
def test_ctrl_c_cancels_a_blocking_call(other_threads):
    program = start_program(
        """
        import signal, sys, threading, time, verbline
        signal.signal(signal.SIGINT, signal.default_int_handler)
        worker = verbline.blocking.Worker()
        peer = worker.connect(worker.address)
        for _ in range(int(sys.argv[1])):
            threading.Thread(target=worker.am_recv, daemon=True).start()
        time.sleep(0.05)
        try:
            print("waiting", flush=True)
            worker.tag_recv(1, bytearray(1))
        except KeyboardInterrupt:
            peer.tag_send(1, b"x")
            print(worker.tag_recv(1, bytearray(1), timeout=10).length)
        """,
        other_threads,
    )
    assert program.stdout.readline() == "waiting\n"
    time.sleep(0.05)
    program.send_signal(signal.SIGINT)
    assert finish(program) == "1\n"


def test_ctrl_c_just_before_the_message_loses_nothing():
    output = run_program(
        """
        import signal, threading, time, verbline
        signal.signal(signal.SIGINT, signal.default_int_handler)
        worker = verbline.blocking.Worker()
        peer = worker.connect(worker.address)
        threading.Thread(target=worker.am_recv, daemon=True).start()

        def interrupt_and_send():
            signal.raise_signal(signal.SIGINT)
            peer.tag_send(1, b"x")

        time.sleep(0.05)
        try:
            threading.Timer(0.02, interrupt_and_send).start()
            worker.tag_recv(1, bytearray(1))
        except KeyboardInterrupt:
            print(worker.tag_recv(1, bytearray(1), timeout=10).length)
        """
    )
    assert output == "1\n"


def test_result_can_be_asked_for_again_after_an_interrupt(threads):
    def interrupt(*_):
        raise KeyboardInterrupt

    threads.client.am_send(1, b"head")
    handle = submit(threads.far.am_recv, 1)
    wrap, handle._wrap = handle._wrap, interrupt
    with pytest.raises(KeyboardInterrupt):
        handle.result()
    handle._wrap = wrap
    assert handle.result().header == b"head"
