"""Timeouts and cancelled tasks keep the promises of the C++ API."""

import asyncio
import contextlib
import random
import time

import pytest
from support import LONG, PATIENCE, pattern, started

import verbline


async def cancel_after_success(coroutine, trigger):
    """Cancels a task after its operation has succeeded, and before the task has the result.

    It drives the coroutine as a task would, so that it can stop at that point.
    """
    future = coroutine.send(None)
    future._asyncio_future_blocking = False
    result = await trigger()
    await asyncio.wait([future], timeout=PATIENCE)
    assert future.done()
    with pytest.raises(asyncio.CancelledError):
        coroutine.throw(asyncio.CancelledError())
    return result


async def test_both_kinds_of_timeout_consume_nothing(pair):
    async with pair:
        buffer = bytearray(4)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await pair.far.tag_recv(1, buffer)
        with pytest.raises(TimeoutError) as caught:
            await pair.far.tag_recv(1, buffer, timeout=0.01)
        assert isinstance(caught.value, verbline.Error)
        await pair.client.tag_send(1, b"late")
        await pair.far.tag_probe(1)
        assert buffer == bytes(4)
        buffer.clear()  # It is no longer exported, although the traceback is alive.


@pytest.mark.parametrize("size", [8, LONG])
async def test_tagged_message_is_put_back(pair, size):
    async with pair:
        data, buffer = pattern(size), bytearray(size)
        await cancel_after_success(
            pair.far.tag_recv(1, bytearray(size)), lambda: pair.client.tag_send(1, data)
        )
        await pair.client.tag_send(1, b"later")
        await pair.far.tag_recv(1, buffer)
        assert buffer == data.tobytes()


async def test_active_message_and_its_payload_are_put_back(pair):
    async with pair:
        data = pattern(LONG)
        send = await cancel_after_success(
            pair.far.am_recv(1), lambda: started(pair.client.am_send(1, b"head", data))
        )
        message = await pair.far.am_recv(1)
        with pytest.raises(verbline.TruncatedError):
            await message.fetch(bytearray(1))
        time.sleep(0.002)  # A task that has run for this long waits even if it has its result.
        await cancel_after_success(message.fetch(bytearray(LONG)), lambda: send)
        assert (message.header, await message.fetch_bytes()) == (b"head", data.tobytes())


async def test_stream_bytes_are_put_back(pair):
    async with pair:
        await cancel_after_success(
            pair.server.stream_recv_exactly(bytearray(2)), lambda: pair.client.stream_send(b"abcd")
        )
        buffer = bytearray(4)
        await pair.server.stream_recv_exactly(buffer)
        assert buffer == b"abcd"


async def test_notice_is_put_back(pair):
    async with pair:
        grant = pair.far.grant(bytearray(8), verbline.Access.WRITE)
        memory = pair.client.import_grant(grant.descriptor)
        await cancel_after_success(
            grant.next_notice(), lambda: pair.client.write(memory, 0, b"x", notify=7)
        )
        assert (await grant.next_notice()).value == 7


@pytest.mark.parametrize("by_listener", [False, True])
async def test_accepted_peer_goes_to_an_accept_that_already_waits(pair, by_listener):
    async def connect_and_wait_again():
        second = await started(source.accept())
        return await pair.near.connect(source.address), second

    async with pair:
        source = pair.far.listen("127.0.0.1:0") if by_listener else pair.far
        client, second = await cancel_after_success(source.accept(), connect_and_wait_again)
        server = await second
        await client.tag_send(1, b"x")
        assert (await server.tag_recv(1, bytearray(1))).length == 1


async def test_connection_request_is_put_back(pair):
    async with pair:
        listener = pair.far.listen("127.0.0.1:0")
        call = await cancel_after_success(
            listener.next_request(), lambda: started(pair.near.connect(listener.address))
        )
        server = await (await listener.next_request()).accept()
        assert server.is_open and (await call).is_open


async def test_random_timeouts_lose_and_reorder_nothing(pair):
    chance = random.Random(1)
    sizes = [chance.choice([8, 5000, 40_000, 400_000]) for _ in range(300)]

    async def send_all():
        for index, size in enumerate(sizes):
            await pair.client.tag_send(1, pattern(size, index))
            await asyncio.sleep(chance.choice([0, 0, 0.001]))

    async with pair:
        sender = await started(send_all())
        buffer, index = bytearray(max(sizes)), 0
        while index < len(sizes):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(chance.choice([0, 0, 0.0002, 0.002])):
                    info = await pair.far.tag_recv(1, buffer)
                assert buffer[: info.length] == pattern(sizes[index], index).tobytes()
                index += 1
        await sender


async def test_cancelled_send_frees_its_buffer_at_once(pair):
    async with pair:
        data = bytearray(LONG)
        send = await started(pair.client.tag_send(1, data))
        with pytest.raises(BufferError):
            data.clear()
        send.cancel()
        await asyncio.wait([send])
        data.clear()
        await pair.client.tag_send(1, b"next")
        await pair.client.flush()
        assert (await pair.far.tag_recv(1, bytearray(LONG))).length == 4


async def test_cancelled_write_can_be_confirmed(pair):
    async with pair:
        target = bytearray(8 * LONG)
        grant = pair.far.grant(target, verbline.Access.WRITE, strict=True)
        memory = pair.client.import_grant(grant.descriptor)
        write = await started(pair.client.write(memory, 0, b"\1" * len(target)))
        write.cancel()
        await asyncio.wait([write])
        await pair.client.confirm_cancelled()
        landed = target.count(1)
        await pair.client.flush()
        assert target.count(1) == landed < len(target)


async def test_call_times_out_and_its_response_is_dropped(pair):
    async with pair:
        with pytest.raises(verbline.TimeoutError):
            await pair.client.call(1, b"first", timeout=0.01)
        second = await started(pair.client.call(1, b"second", timeout=None))
        for _ in range(2):
            request = await pair.far.am_recv(1)
            await request.respond(request.header)
        assert (await second).header == b"second"
