"""The objects for asyncio. The package exports them."""

from __future__ import annotations

from typing import Self

from . import _objects
from . import _operations as operations
from ._errors import ClosedError
from ._loop import LoopDriver, awaited


class ActiveMessage(_objects.MessageBase):
    """A message from `am_recv` or `Endpoint.call`.

    A long payload stays with the sender, whose send waits until the payload is fetched or declined.
    Closing or dropping the message declines it.
    """

    __slots__ = ()

    fetch = awaited(operations.fetch)
    fetch_bytes = awaited(operations.fetch_bytes)
    reply = awaited(operations.reply)
    respond = awaited(operations.respond)


class Endpoint(_objects.EndpointBase):
    """A connection to one peer. Any number of operations may be in flight.

    Leaving `async with` closes the connection, or aborts it if an exception ends the block. An
    endpoint that is dropped while it is open is flushed in the background, and then aborted.
    """

    __slots__ = ()

    tag_send = awaited(operations.tag_send)
    tag_recv = awaited(operations.tag_recv)
    tag_probe = awaited(operations.tag_probe)
    am_send = awaited(operations.am_send)
    am_recv = awaited(operations.am_recv, ActiveMessage)
    call = awaited(operations.call, ActiveMessage)
    stream_send = awaited(operations.stream_send)
    stream_shutdown = awaited(operations.stream_shutdown)
    stream_recv_some = awaited(operations.stream_recv_some)
    stream_recv_exactly = awaited(operations.stream_recv_exactly)
    write = awaited(operations.write)
    read = awaited(operations.read)
    write_batch = awaited(operations.write_batch)
    read_batch = awaited(operations.read_batch)
    fetch_add = awaited(operations.fetch_add)
    compare_swap = awaited(operations.compare_swap)
    confirm_cancelled = awaited(operations.confirm_cancelled)
    flush = awaited(operations.flush)
    close = awaited(operations.close)
    until_closed = awaited(operations.until_closed)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        with self._leaving():
            if kind is None:
                await self.close()


class ConnectionRequest(_objects.RequestBase):
    """A peer that waits to be accepted or rejected. Closing or dropping the request rejects it."""

    __slots__ = ()

    accept = awaited(operations.accept_request, Endpoint)


class Listener(_objects.ListenerBase):
    """A listening socket, from `Worker.listen`. `async for` accepts peers until it is closed."""

    __slots__ = ()

    accept = awaited(operations.accept, Endpoint)
    next_request = awaited(operations.next_request, ConnectionRequest)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Endpoint:
        try:
            return await self.accept()
        except ClosedError:
            raise StopAsyncIteration from None


class Lease(_objects.LeaseBase):
    """Some ranges of a grant, for one peer. Closing or dropping the lease revokes it."""

    __slots__ = ()

    next_notice = awaited(operations.next_notice)


class Grant(_objects.GrantBase[Lease]):
    """Revocable access to this process's memory, from `Worker.grant`."""

    __slots__ = ()
    _lease_type = Lease

    next_notice = awaited(operations.next_notice)
    revoke = awaited(operations.revoke)


class Worker(_objects.WorkerBase[Endpoint, Listener, Grant]):
    """Makes connections and grants, and moves their data on the running event loop.

    Make it in a coroutine, and await its operations on the same loop. It lives until it is closed,
    or until the loop is. Leaving `async with` calls `close`, or `abort` if an exception ends the
    block.
    """

    __slots__ = ()
    _is_blocking = False
    _endpoint_type = Endpoint
    _listener_type = Listener
    _grant_type = Grant

    connect = awaited(operations.connect, Endpoint)
    accept = awaited(operations.accept, Endpoint)
    tag_recv = awaited(operations.tag_recv)
    tag_probe = awaited(operations.tag_probe)
    am_recv = awaited(operations.am_recv_any, ActiveMessage)
    flush = awaited(operations.flush)
    _close_endpoints = awaited(operations.close_endpoints)

    def _start(self) -> LoopDriver:
        return LoopDriver(self._native)

    async def close(self, *, timeout: float | None = 5.0) -> None:
        """Close every connection, waiting at most `timeout` seconds for the peers, and `abort`."""
        with self._closing():
            if self.is_open:
                await self._close_endpoints(timeout)

    def abort(self) -> None:
        """End the connections and revoke the grants at once. Operations raise `ClosedError`."""
        self._driver.abort()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        if kind is None:
            await self.close()
        else:
            self.abort()
