"""The API for programs without an event loop.

Each coroutine of `verbline` is a blocking call here. A call releases the GIL while it waits, and
Ctrl-C cancels it. `submit` starts a call without waiting, and returns a `Handle`.
"""

from __future__ import annotations

from typing import Self

from . import _objects
from . import _operations as operations
from ._errors import ClosedError
from ._handle import Handle, blocking, submit

__all__ = [
    "ActiveMessage",
    "ConnectionRequest",
    "Endpoint",
    "Grant",
    "Handle",
    "Lease",
    "Listener",
    "Worker",
    "submit",
]


class ActiveMessage(_objects.MessageBase):
    """A message from `am_recv` or `Endpoint.call`.

    A long payload stays with the sender, whose send waits until the payload is fetched or declined.
    Closing or dropping the message declines it.
    """

    __slots__ = ()

    fetch = blocking(operations.fetch)
    fetch_bytes = blocking(operations.fetch_bytes)
    reply = blocking(operations.reply)
    respond = blocking(operations.respond)


class Endpoint(_objects.EndpointBase):
    """A connection to one peer. Any number of operations may be in flight.

    Leaving `with` closes the connection, or aborts it if an exception ends the block. An
    endpoint that is dropped while it is open is flushed in the background, and then aborted.
    """

    __slots__ = ()

    tag_send = blocking(operations.tag_send)
    tag_recv = blocking(operations.tag_recv)
    tag_probe = blocking(operations.tag_probe)
    am_send = blocking(operations.am_send)
    am_recv = blocking(operations.am_recv, ActiveMessage)
    call = blocking(operations.call, ActiveMessage)
    stream_send = blocking(operations.stream_send)
    stream_shutdown = blocking(operations.stream_shutdown)
    stream_recv_some = blocking(operations.stream_recv_some)
    stream_recv_exactly = blocking(operations.stream_recv_exactly)
    write = blocking(operations.write)
    read = blocking(operations.read)
    write_batch = blocking(operations.write_batch)
    read_batch = blocking(operations.read_batch)
    fetch_add = blocking(operations.fetch_add)
    compare_swap = blocking(operations.compare_swap)
    confirm_cancelled = blocking(operations.confirm_cancelled)
    flush = blocking(operations.flush)
    close = blocking(operations.close)
    until_closed = blocking(operations.until_closed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        with self._leaving():
            if kind is None:
                self.close()


class ConnectionRequest(_objects.RequestBase):
    """A peer that waits to be accepted or rejected. Closing or dropping the request rejects it."""

    __slots__ = ()

    accept = blocking(operations.accept_request, Endpoint)


class Listener(_objects.ListenerBase):
    """A listening socket, from `Worker.listen`. `for` accepts peers until it is closed."""

    __slots__ = ()

    accept = blocking(operations.accept, Endpoint)
    next_request = blocking(operations.next_request, ConnectionRequest)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Endpoint:
        try:
            return self.accept()
        except ClosedError:
            raise StopIteration from None


class Lease(_objects.LeaseBase):
    """Some ranges of a grant, for one peer. Closing or dropping the lease revokes it."""

    __slots__ = ()

    next_notice = blocking(operations.next_notice)


class Grant(_objects.GrantBase[Lease]):
    """Revocable access to this process's memory, from `Worker.grant`."""

    __slots__ = ()
    _lease_type = Lease

    next_notice = blocking(operations.next_notice)
    revoke = blocking(operations.revoke)


class Worker(_objects.WorkerBase[Endpoint, Listener, Grant]):
    """Makes connections and grants, and moves their data. Any number of threads may share it.

    While no thread is in a call, a background thread moves the data and serves the peers. Leaving
    `with` calls `close`, or `abort` if an exception ends the block.
    """

    __slots__ = ()
    _is_blocking = True
    _endpoint_type = Endpoint
    _listener_type = Listener
    _grant_type = Grant

    connect = blocking(operations.connect, Endpoint)
    accept = blocking(operations.accept, Endpoint)
    tag_recv = blocking(operations.tag_recv)
    tag_probe = blocking(operations.tag_probe)
    am_recv = blocking(operations.am_recv_any, ActiveMessage)
    flush = blocking(operations.flush)
    _close_endpoints = blocking(operations.close_endpoints)

    def close(self, *, timeout: float | None = 5.0) -> None:
        """Close every connection, waiting at most `timeout` seconds for the peers, and `abort`."""
        with self._closing():
            if self.is_open:
                self._close_endpoints(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()
