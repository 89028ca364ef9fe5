"""Connections, tagged messages, active messages and streams, with asyncio."""

import asyncio
import errno
import time

import numpy
import pytest
from support import LONG, PATIENCE, pattern, started

import verbline


@pytest.mark.parametrize("size", [0, 8, 100_000, LONG])
async def test_tagged_message_arrives_whole(pair, size):
    async with pair:
        data, buffer = pattern(size), numpy.zeros(size + 1, "uint8")
        tag = 2**64 - 1
        _, info = await asyncio.gather(
            pair.client.tag_send(tag, data), pair.far.tag_recv(tag, buffer)
        )
        assert info == verbline.TagInfo(tag=tag, length=size, sender=pair.server.id)
        assert (buffer[:size] == data).all()


async def test_lists_of_buffers_are_gathered_and_scattered(pair):
    async with pair:
        await pair.client.tag_send(1, [b"abc", bytearray(b"de"), memoryview(b"f")])
        parts = (bytearray(2), bytearray(4))
        await pair.server.tag_recv(1, parts)
        assert parts == (b"ab", b"cdef")


async def test_mask_probe_and_discard(pair):
    async with pair:
        assert pair.far.try_tag_probe(0, mask=verbline.ANY_TAG) is None
        for tag in (0x101, 0x201, 0x202):
            await pair.client.tag_send(tag, b"12345")
        assert (await pair.server.tag_probe(0x202)).length == 5
        assert pair.far.try_tag_probe(0x200, mask=0xF00).tag == 0x201
        assert pair.far.tag_discard(0x200, mask=0xF00) == 2
        assert (await pair.far.tag_recv(0, bytearray(5), mask=verbline.ANY_TAG)).tag == 0x101


async def test_truncation_gives_the_real_length(pair):
    async with pair:
        await pair.client.tag_send(1, bytes(10))
        with pytest.raises(verbline.TruncatedError) as caught:
            await pair.far.tag_recv(1, bytearray(9))
        assert (caught.value.length, caught.value.code) == (10, "truncated")


async def test_synchronous_send_waits_for_its_receive(pair):
    async with pair:
        send = await started(pair.client.tag_send(1, b"x", sync=True))
        await pair.far.tag_probe(1)
        assert not send.done()
        await pair.far.tag_recv(1, bytearray(1))
        await send


async def test_calls_are_answered_in_any_order(pair):
    async with pair:
        calls = [await started(pair.client.call(3, bytes([n]), pattern(LONG, n))) for n in range(3)]
        requests = [await pair.far.am_recv(3) for _ in calls]
        for n, request in reversed(list(enumerate(requests))):
            assert (request.is_call, request.payload, request.payload_size) == (True, None, LONG)
            assert await request.fetch_bytes() == pattern(LONG, n).tobytes()
            await request.respond(request.header, b"done")
        responses = await asyncio.gather(*calls)
        assert [(r.header, r.payload) for r in responses] == [
            (bytes([n]), b"done") for n in range(3)
        ]


async def test_active_message_can_be_replied_to_and_declined(pair):
    async with pair:
        send = await started(pair.client.am_send(9, b"head", pattern(LONG)))
        with await pair.far.am_recv() as message:
            assert (message.id, message.header, message.is_call) == (9, b"head", False)
            await message.reply(4, b"no")
        await send
        assert (await pair.client.am_recv(4)).header == b"no"
        with pytest.raises(verbline.ClosedError, match="message is closed"):
            await message.fetch(bytearray(LONG))
        assert {pair.far.endpoint(message.sender)} == {pair.server} != {pair.client}
        await pair.far.endpoint(message.sender).am_send(5)
        assert (await pair.client.am_recv(5)).payload == b""


async def test_stream_carries_bytes_until_its_end(pair):
    async with pair:
        data, buffer = pattern(3 * LONG), bytearray(3 * LONG - 2)
        await asyncio.gather(pair.client.stream_send(data), pair.server.stream_recv_exactly(buffer))
        await pair.client.stream_shutdown()
        assert buffer == data[:-2].tobytes()
        assert await pair.server.stream_recv_some(buffer) == 2
        assert await pair.server.stream_recv_some(buffer) == 0


async def test_listener_checks_its_key_and_passes_private_data(pair):
    async with pair, pair.far.listen("127.0.0.1:0", key="secret") as listener:
        with pytest.raises(verbline.AccessError):
            await pair.near.connect(listener.address, key="guess")
        call = await started(pair.near.connect(listener.address, key=b"secret", private_data=b"hi"))
        request = await listener.next_request()
        assert request.private_data == b"hi"
        assert request.remote_address.startswith("127.0.0.1:")
        server = await request.accept(b"welcome")
        assert (await call).private_data == b"welcome"
        assert server.transport == pair.context.transports[0]

        call = await started(pair.near.connect(listener.address, key="secret"))
        (await listener.next_request()).reject("too busy")
        with pytest.raises(ConnectionError, match="too busy") as caught:
            await call
        assert caught.value.code == "rejected"


async def test_iterating_a_listener_ends_when_it_is_closed(pair):
    async def greet_all():
        return [await peer.am_send(1) async for peer in listener]

    async with pair:
        listener = pair.far.listen("127.0.0.1:0")
        peers = await started(greet_all())
        for _ in range(2):
            await (await pair.near.connect(listener.address)).am_recv(1)
        listener.close()
        assert len(await peers) == 2


async def test_failures_of_the_system_are_os_errors(pair):
    async with pair:
        with pair.far.listen("127.0.0.1:0") as listener, pytest.raises(OSError) as caught:
            address = listener.address
            pair.near.listen(address)
        assert caught.value.errno == errno.EADDRINUSE
        with pytest.raises(ConnectionError) as caught:
            await pair.near.connect(address)
        assert caught.value.code == "unreachable"


async def test_leaving_a_block_closes_and_an_exception_aborts(pair):
    async with pair:
        async with pair.client:
            await pair.client.tag_send(1, b"last")
        await pair.server.until_closed()
        assert (await pair.server.tag_recv(1, bytearray(4))).length == 4

        client, server = await pair.near.connect(pair.far.address), await pair.far.accept()
        with pytest.raises(KeyError):
            async with client:
                raise KeyError
        with pytest.raises(verbline.PeerLostError) as caught:
            await server.tag_recv(1, bytearray(1))
        assert caught.value.peer == server.id
        async with server:
            assert not server.is_open


async def test_dropping_an_endpoint_or_closing_its_worker_loses_nothing(pair):
    async with pair:
        async with verbline.Worker(pair.context) as worker:
            await (await worker.connect(pair.far.address)).tag_send(1, b"dropped")
            kept = await worker.connect(pair.far.address)
            await kept.tag_send(2, b"kept")
        assert not worker.is_open
        for tag, length in ((1, 7), (2, 4)):
            assert (await pair.far.tag_recv(tag, bytearray(8), timeout=PATIENCE)).length == length


async def test_aborting_a_worker_fails_its_operations(pair):
    async with pair:
        listener = pair.far.listen("127.0.0.1:0")
        waits = [
            await started(wait)
            for wait in (
                pair.far.tag_recv(1, bytearray(1), timeout=PATIENCE),
                pair.server.am_recv(1),
                pair.far.accept(),
                listener.accept(),
                pair.server.tag_send(1, pattern(LONG)),
            )
        ]
        pair.far.abort()
        results = await asyncio.gather(*waits, return_exceptions=True)
        assert [type(result) for result in results] == [verbline.ClosedError] * len(waits)
        with pytest.raises(verbline.ClosedError, match="worker is closed"):
            await pair.server.tag_send(1, b"")
        await pair.far.close()


async def test_operations_that_never_wait_let_other_tasks_run(pair):
    async with pair:
        grant = pair.far.grant(pair.context.allocate(8), verbline.Access.WRITE)
        memory = pair.client.import_grant(grant.descriptor)
        timer = asyncio.create_task(asyncio.sleep(0.01))
        deadline = time.monotonic() + PATIENCE
        while not timer.done():
            assert time.monotonic() < deadline
            await pair.client.write(memory, 0, b"x")


async def test_idle_worker_sleeps_and_wakes(pair):
    async with pair:
        receive = await started(pair.far.tag_recv(1, bytearray(1)))
        await asyncio.sleep(0.05)
        before = time.process_time()
        await asyncio.sleep(0.3)
        assert time.process_time() - before < 0.1
        await pair.client.tag_send(1, b"x")
        await receive


async def test_counters_and_metrics(pair):
    async with pair:
        await pair.client.tag_send(1, b"abc")
        await pair.near.flush()
        assert pair.client.counters()["bytes_sent"] == 3
        assert "verbline_open_connections{" in pair.far.metrics()
        assert pair.client.transport in pair.near.info()
        assert pair.client.transport in repr(pair.client)
