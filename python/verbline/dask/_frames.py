"""Carries the frames of one Dask message over an endpoint.

The endpoint's stream has the number of frames and the size of each, as 64-bit little-endian words.
Then it has the short frames, and then the medium ones. Like a socket, the stream takes some data
before the peer reads. Each long frame is a tagged message instead, which moves straight from the
sender's buffer into the receiver's.
"""

import asyncio
import struct
from collections.abc import Coroutine, Sequence
from typing import Any

import numpy

from .. import Endpoint

_MEDIUM_FRAME = 64 << 10
_LONG_FRAME = 1 << 20
_TAG = 0
_MAX_FRAMES = 1 << 26


async def _run_all(operations: Sequence[Coroutine[Any, Any, object]]) -> None:
    """Start the operations in order, and wait for all, so that none waits for a round trip."""
    if len(operations) == 1:
        await operations[0]
        return
    tasks = [asyncio.create_task(operation) for operation in operations]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _by_size(frames: Sequence[memoryview]) -> list[list[memoryview]]:
    """The short, the medium and the long frames, without the empty ones."""
    groups: list[list[memoryview]] = [[], [], []]
    for frame in filter(len, frames):
        groups[(frame.nbytes >= _MEDIUM_FRAME) + (frame.nbytes >= _LONG_FRAME)].append(frame)
    return groups


async def send_frames(endpoint: Endpoint, frames: Sequence[memoryview]) -> None:
    """Send one message. Only one task at a time may send."""
    sizes = [frame.nbytes for frame in frames]
    head = struct.pack(f"<{len(sizes) + 1}Q", len(sizes), *sizes)
    short, medium, long = _by_size(frames)
    await endpoint.stream_send(b"".join([head, *short]))
    for frame in medium:
        await endpoint.stream_send(frame)
    if long:
        await _run_all([endpoint.tag_send(_TAG, frame) for frame in long])


async def receive_frames(endpoint: Endpoint) -> list[memoryview]:
    """Receive one message. Raises `ValueError` or `MemoryError` if it cannot be a real one."""
    word = bytearray(8)
    await endpoint.stream_recv_exactly(word)
    count = int.from_bytes(word, "little")
    if count > _MAX_FRAMES:
        raise ValueError(f"the message has {count} frames, and the limit is {_MAX_FRAMES}")
    sizes = numpy.empty(count, "<u8")
    await endpoint.stream_recv_exactly(sizes)
    # A frame that shared a buffer would keep the other frames' memory for as long as it lives.
    frames = [numpy.empty(size, "u1").data for size in sizes.tolist()]
    short, medium, long = _by_size(frames)
    for frame in short + medium:
        await endpoint.stream_recv_exactly(frame)
    if long:
        await _run_all([_receive_long(endpoint, frame) for frame in long])
    return frames


async def _receive_long(endpoint: Endpoint, frame: memoryview) -> None:
    info = await endpoint.tag_recv(_TAG, frame)
    if info.length != frame.nbytes:
        raise ValueError(f"a frame has {info.length} bytes instead of {frame.nbytes}")
