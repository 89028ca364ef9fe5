"""Threads, loops, forks, exits and killed peers."""

import asyncio
import contextlib
import gc
import os
import threading

import pytest
from support import PATIENCE, finish, run_program, start_program, started, wait_until

import verbline


def test_worker_needs_a_running_loop():
    with pytest.raises(RuntimeError, match=r"verbline\.blocking\.Worker"):
        verbline.Worker()


async def test_another_thread_cannot_await_but_can_call_and_drop(pair):
    async with pair:
        with pytest.raises(RuntimeError, match="another thread"):
            await asyncio.to_thread(lambda: asyncio.run(pair.client.tag_send(1, b"x")))
        assert pair.client.counters()["messages_sent"] == 0
        with pytest.raises(RuntimeError, match="another thread"):
            await asyncio.to_thread(pair.near.abort)
        for end in (list.clear, lambda clients: clients[0].abort()):
            clients = [await pair.near.connect(pair.far.address)]
            receive = await started((await pair.far.accept()).am_recv(1))
            await asyncio.sleep(0.01)
            await asyncio.to_thread(end, clients)
            with pytest.raises(verbline.PeerLostError):
                await receive


def test_worker_of_an_earlier_loop_is_refused():
    async def make():
        return verbline.Worker()

    worker = asyncio.run(make())
    with pytest.raises(RuntimeError, match="another event loop"):
        asyncio.run(worker.accept())
    worker.abort()
    assert not worker.is_open


def test_loop_can_go_on_after_an_interrupt_in_a_turn(context):
    class Interrupted:
        """Raises as a signal handler would, once a turn has ended an operation."""

        def __init__(self, driver):
            self.driver, self.native = driver, driver._native

        def turn(self):
            result = self.native.turn()
            if result[0]:
                self.driver._native = self.native
                raise KeyboardInterrupt
            return result

    async def begin():
        worker = verbline.Worker(context)
        peer = await worker.connect(worker.address)
        await worker.flush()
        worker._driver._native = Interrupted(worker._driver)
        receive = await started(worker.tag_recv(1, bytearray(64 << 20)))
        return asyncio.gather(receive, peer.tag_send(1, bytes(64 << 20)))

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        transfer = loop.run_until_complete(begin())
        with pytest.raises(KeyboardInterrupt):
            loop.run_until_complete(transfer)
        assert loop.run_until_complete(asyncio.wait_for(transfer, PATIENCE))[0].length == 64 << 20


def test_dropped_workers_leave_no_thread_and_no_file(context):
    async def use_asyncio():
        worker = verbline.Worker(context)
        worker.grant(bytearray(8), verbline.Access.READ)
        await (await worker.connect(worker.address)).tag_send(1, b"x")
        await started(worker.accept())

    def use_threads():
        worker = verbline.blocking.Worker(context)
        peer = worker.connect(worker.address)
        verbline.blocking.submit(peer.tag_send, 1, b"x")
        verbline.blocking.submit(worker.am_recv)

    def use_and_count():
        asyncio.run(use_asyncio())
        use_threads()
        gc.collect()
        return count()

    def count():
        return len(os.listdir("/proc/self/fd")) + len(os.listdir("/proc/self/task"))  # noqa: PTH208

    before = use_and_count()
    for _ in range(3):
        use_and_count()
    wait_until(lambda: count() <= before)


def test_forked_child_gets_errors_and_leaves_the_parent_alone():
    output = run_program(
        """
        import logging, os, sys, warnings, verbline
        from verbline import blocking
        warnings.simplefilter("ignore", DeprecationWarning)
        worker = blocking.Worker()
        peer = worker.connect(worker.address)
        region = worker.context.allocate(8)
        grant = worker.grant(region, verbline.Access.WRITE)
        descriptor = grant.descriptor
        handle = blocking.submit(worker.tag_recv, 1, bytearray(1))
        if os.fork() == 0:
            for use in (lambda: peer.tag_send(1, b""), handle.wait, handle.test, handle.cancel,
                        lambda: grant.descriptor, worker.metrics):
                try:
                    use()
                except RuntimeError as error:
                    assert "forked child" in str(error)
                else:
                    raise AssertionError(use)
            assert not worker.is_open and not peer.is_open
            with worker, grant, blocking.Worker() as own, own.connect(descriptor) as parent:
                parent.write(parent.import_grant(descriptor), 0, b"child")
            sys.exit()
        assert os.wait()[1] == 0
        peer.tag_send(1, b"x")
        print(handle.result().length, region.view()[:5].tobytes())
        """
    )
    assert output == "1 b'child'\n"


def test_child_that_is_forked_in_a_coroutine_leaves_the_loop_alone():
    output = run_program(
        """
        import asyncio, multiprocessing, warnings, verbline
        warnings.simplefilter("ignore", DeprecationWarning)

        def child(inherited, descriptor):
            inherited.abort()
            async def send():
                async with verbline.Worker() as worker:
                    await (await worker.connect(descriptor)).tag_send(1, b"abc")
            asyncio.run(send())

        async def main():
            async with verbline.Worker() as worker:
                process = multiprocessing.get_context("fork").Process(
                    target=child, args=(worker, worker.address))
                process.start()
                info = await worker.tag_recv(1, bytearray(3))
                await asyncio.to_thread(process.join)
                print(info.length, process.exitcode)
        asyncio.run(main())
        """
    )
    assert output == "3 0\n"


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_exit_with_operations_in_flight_is_clean(transport):
    source = """
        import asyncio, sys, threading, time, verbline
        from verbline import blocking
        context = verbline.Context(transports=sys.argv[1], encryption="required")
        worker = blocking.Worker(context)
        peer = worker.connect(worker.address)
        grant = worker.grant(bytearray(1 << 20), verbline.Access.WRITE, strict=True)
        memory = peer.import_grant(grant.descriptor)
        pending = blocking.submit(worker.tag_recv, 1, bytearray(1))

        def write():
            while True:
                peer.write(memory, 0, bytearray(1 << 20))

        async def talk():
            own = verbline.Worker(context)
            client = await own.connect(own.address)
            while True:
                await asyncio.gather(
                    client.tag_send(1, bytes(1 << 20)), own.tag_recv(1, bytearray(1 << 20)))

        for job in (write, write, worker.am_recv, lambda: asyncio.run(talk())):
            threading.Thread(target=job, daemon=True).start()
        time.sleep(0.05)
        print("end")
    """
    for program in [start_program(source, transport) for _ in range(6)]:
        assert finish(program) == "end\n"


@pytest.mark.parametrize(
    "body",
    [
        "peer = connect(); [peer.tag_send(1, bytes(999)) for _ in R]",
        "peer = connect(); [submit(peer.tag_send, 1, bytes(999)) for _ in R]",
        "asyncio.run(send())",
    ],
)
def test_exit_without_close_delivers_what_was_sent(threads, body):
    source = f"""
        import asyncio, sys, verbline
        from verbline import blocking
        from verbline.blocking import submit
        target, R = verbline.Descriptor(sys.argv[1]), range(5000)
        def connect():
            return blocking.Worker().connect(target)
        async def send():
            peer = await verbline.Worker().connect(target)
            for _ in R:
                await peer.tag_send(1, bytes(999))
        {body}
    """
    run_program(source, threads.far.address)
    for _ in range(5000):
        threads.far.tag_recv(1, bytearray(999), timeout=PATIENCE)


async def test_killed_peer_fails_the_operations_that_depend_on_it(context):
    async with verbline.Worker(context) as worker:
        with start_program(
            """
            import sys, verbline
            peer = verbline.blocking.Worker().connect(verbline.Descriptor(sys.argv[1]))
            sys.stdin.read()
            """,
            worker.address,
        ) as program:
            peer = await worker.accept()
            receive = await started(peer.tag_recv(1, bytearray(1)))
            threading.Timer(0.05, program.kill).start()
            with pytest.raises(ConnectionError):
                await receive


@pytest.mark.parametrize("ending", ["pass", "worker.close()"], ids=["exit", "close"])
async def test_busy_receiver_gets_every_message_whose_send_succeeded(context, ending):
    async with verbline.Worker(context) as worker:
        with start_program(
            f"""
            import contextlib, sys, verbline
            worker = verbline.blocking.Worker()
            peer = worker.connect(verbline.Descriptor(sys.argv[1]))
            peer.tag_send(0, b"")
            sys.stdin.read()
            sent = 0
            with contextlib.suppress(TimeoutError):
                while sent < 300:
                    peer.tag_send(1, bytes(7000), timeout=0.3)
                    sent += 1
            print(sent)
            {ending}
            """,
            worker.address,
        ) as program:
            await worker.tag_recv(0, bytearray())
            sent = int(program.communicate(timeout=PATIENCE)[0])  # It blocks the loop.
        assert sent > 0
        for _ in range(sent):
            await worker.tag_recv(1, bytearray(7000), timeout=PATIENCE)


async def test_exit_reports_what_a_busy_peer_has_not_taken(context):
    async with verbline.Worker(context) as worker:
        with start_program(
            """
            import sys, verbline
            peer = verbline.blocking.Worker().connect(verbline.Descriptor(sys.argv[1]))
            verbline.blocking.submit(peer.tag_send, 1, bytes(3 << 20))
            sys.stdin.read()
            """,
            worker.address,
        ) as program:
            await worker.tag_probe(1)
            _, errors = program.communicate(timeout=PATIENCE)  # It blocks the loop.
    assert "a peer may not have got all that was sent to it" in errors
    assert "whose handle was dropped has failed" in errors


def test_close_reports_that_it_has_timed_out(threads, caplog):
    send = verbline.blocking.submit(threads.client.tag_send, 1, bytes(3 << 20))
    threads.near.close(timeout=0.01)
    assert "a peer may not have got all that was sent to it" in caplog.text
    with pytest.raises(verbline.Error):
        send.result()
