"""Carries the frames of one Dask message over an endpoint.

The endpoint's stream has the number of frames and the size of each, as 64-bit little-endian words,
and then the short frames. Each long frame is a tagged message, which moves straight from the
sender's buffer into the receiver's.
"""

import asyncio
import struct
from collections.abc import Coroutine, Sequence
from typing import Any

import numpy

from .. import Endpoint

_LONG_FRAME = 64 << 10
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


async def send_frames(endpoint: Endpoint, frames: Sequence[memoryview]) -> None:
    """Send one message. Only one task at a time may send."""
    sizes = [frame.nbytes for frame in frames]
    head = struct.pack(f"<{len(sizes) + 1}Q", len(sizes), *sizes)
    short = [frame for frame in frames if frame.nbytes < _LONG_FRAME]
    await endpoint.stream_send(b"".join([head, *short]))
    if len(short) < len(frames):
        await _run_all([endpoint.tag_send(_TAG, f) for f in frames if f.nbytes >= _LONG_FRAME])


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
    for frame in frames:
        if 0 < frame.nbytes < _LONG_FRAME:
            await endpoint.stream_recv_exactly(frame)
    if long := [frame for frame in frames if frame.nbytes >= _LONG_FRAME]:
        await _run_all([_receive_long(endpoint, frame) for frame in long])
    return frames


async def _receive_long(endpoint: Endpoint, frame: memoryview) -> None:
    info = await endpoint.tag_recv(_TAG, frame)
    if info.length != frame.nbytes:
        raise ValueError(f"a frame has {info.length} bytes instead of {frame.nbytes}")
