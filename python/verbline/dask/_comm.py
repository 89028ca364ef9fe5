"""One connection between two of Dask's processes."""

import asyncio
import collections
import contextlib
import sys
from collections.abc import Coroutine
from typing import Any

import dask
from dask.utils import parse_bytes
from distributed.comm.core import Comm, CommClosedError
from distributed.comm.utils import from_frames, to_frames
from distributed.utils import ensure_memoryview

from .. import ANY_TAG, Endpoint, Error
from ._frames import receive_frames, send_frames

# How long `close` waits for the peer's answer, in seconds. It then goes on in the background.
_CLOSE_WAIT = 0.1

# The loop keeps only weak references to its tasks.
_tasks: set[asyncio.Task[None]] = set()


def spawn(coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Run a task that lives even if nothing else refers to it."""
    task = asyncio.create_task(coroutine)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


class VerblineComm(Comm):
    """A Dask comm over an endpoint.

    As with Dask's TCP comm, `write` never waits for the peer: it queues the frames without copying
    them, and `close` waits until they have left.
    """

    def __init__(
        self,
        endpoint: "Endpoint | asyncio.Task[Endpoint]",
        local_address: str,
        peer_address: str,
        deserialize: bool = True,
    ) -> None:
        """With a task, the first `read` or `write` waits for the task's endpoint."""
        super().__init__(deserialize=deserialize)
        self._connecting = endpoint if isinstance(endpoint, asyncio.Task) else None
        # Dask's `connect` reads these two attributes.
        self._local_addr, self._peer_addr = local_address, peer_address
        self._info: dict[str, Any] = {}
        self._shard_size = parse_bytes(dask.config.get("distributed.comm.shard"))
        self._is_closed = False
        self._outbox: collections.deque[list[memoryview]] = collections.deque()
        self._sender: asyncio.Task[None] | None = None
        self._reading: asyncio.Timeout | None = None
        if isinstance(endpoint, Endpoint):
            self._adopt(endpoint)

    def _adopt(self, endpoint: Endpoint) -> None:
        self._connecting = None
        self._endpoint = endpoint
        self._info = {"transport": endpoint.transport, "encrypted": endpoint.is_encrypted}

    async def _finish_connecting(self) -> None:
        if self._connecting is not None:
            try:
                self._adopt(await self._connecting)
            except BaseException:
                self.abort()
                raise

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def same_host(self) -> bool:
        return self._info.get("transport") == "shm" or super().same_host

    @property
    def extra_info(self) -> dict[str, Any]:
        """The connection's "transport", and whether it is "encrypted"."""
        return self._info

    def closed(self) -> bool:
        has_ended = self._connecting is None and not self._endpoint.is_open
        return self._is_closed or has_ended

    async def read(self, deserializers: object = None) -> object:
        if self._is_closed:
            raise CommClosedError(f"in {self}: the comm is closed")
        await self._finish_connecting()
        if self._reading is not None:
            raise RuntimeError(f"in {self}: another task is already reading")
        try:
            # `close` ends a read by giving it a deadline.
            async with asyncio.timeout(None) as self._reading:
                frames = await receive_frames(self._endpoint)
        except (Error, TimeoutError, ValueError, MemoryError) as error:
            if not self._is_closed:
                self.abort()
            raise CommClosedError(f"in {self}: {str(error) or 'the comm is closed'}") from error
        except BaseException:
            # A part of a message may have been read.
            self.abort()
            raise
        finally:
            self._reading = None
        try:
            return await from_frames(
                frames,
                deserialize=self.deserialize,
                deserializers=deserializers,
                allow_offload=self.allow_offload,
            )
        except EOFError as error:
            self.abort()
            raise CommClosedError(f"in {self}: the message is truncated") from error

    async def write(
        self, msg: object, serializers: object = None, on_error: str = "message"
    ) -> int:
        self._check_open()
        await self._finish_connecting()
        # Only the compressors limit the size of a frame, and the receiver copies to join shards.
        compresses = self.handshake_options.get("compression")
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context={
                "sender": self.local_info,
                "recipient": self.remote_info,
                **self.handshake_options,
            },
            frame_split_size=self._shard_size if compresses else sys.maxsize,
        )
        self._check_open()
        views = [ensure_memoryview(frame) for frame in frames]
        self._outbox.append(views)
        if self._sender is None:
            self._sender = spawn(self._send_all())
            # The message then starts to leave before the caller goes on.
            await asyncio.sleep(0)
        return sum(view.nbytes for view in views)

    def _check_open(self) -> None:
        if self.closed():
            raise CommClosedError(f"in {self}: the comm is closed")

    async def _send_all(self) -> None:
        try:
            while self._outbox:
                await send_frames(self._endpoint, self._outbox.popleft())
        except Error:
            # The connection has ended. What the peer sent before that can still be read.
            pass
        except BaseException:
            self.abort()
            raise
        finally:
            self._outbox.clear()
            self._sender = None

    async def close(self) -> None:
        if self._connecting is not None:
            self.abort()
        if self._is_closed:
            return
        self._is_closed = True
        if self._reading is not None and not self._reading.expired():
            self._reading.reschedule(0)
        closing = spawn(self._close_endpoint())
        if self._sender is not None:
            await asyncio.wait([self._sender])
        await asyncio.wait([closing], timeout=_CLOSE_WAIT)

    async def _close_endpoint(self) -> None:
        # Without this, two sides that close could each wait for the other to read.
        discarding = [spawn(self._discard_stream()), spawn(self._discard_long_frames())]
        try:
            if self._sender is not None:
                await asyncio.wait([self._sender])
            with contextlib.suppress(Error):
                await self._endpoint.close()
        finally:
            for task in discarding:
                task.cancel()
            self.abort()

    async def _discard_stream(self) -> None:
        buffer = bytearray(1 << 14)
        with contextlib.suppress(Error):
            while await self._endpoint.stream_recv_some(buffer):
                pass

    async def _discard_long_frames(self) -> None:
        with contextlib.suppress(Error):
            while True:
                await self._endpoint.tag_probe(0, mask=ANY_TAG)
                self._endpoint.tag_discard(0, mask=ANY_TAG)

    def abort(self) -> None:
        self._is_closed = True
        if self._connecting is not None:
            self._connecting.cancel()
            return
        self._endpoint.abort()
        # The unread messages of a connection that was closed would stay with the worker. In a
        # forked child there is nothing to drop.
        with contextlib.suppress(RuntimeError):
            self._endpoint.tag_discard(0, mask=ANY_TAG)
