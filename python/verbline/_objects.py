"""The functions of a worker's objects that never wait.

They are the same with and without asyncio, and any thread may call them. `_operations` has the
functions that may wait, and `_aio` and `blocking` put the two together.
"""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _log, _native
from ._closing import Closing
from ._context import Context, Region
from ._descriptor import Descriptor
from ._errors import ClosedError, ConnectionError, InvalidArgumentError, TimeoutError
from ._values import Access, Notice, TagInfo

if TYPE_CHECKING:
    from ._buffers import Buffer, Buffers, Integers

NativeT = TypeVar("NativeT")
EndpointT = TypeVar("EndpointT", bound="EndpointBase")
ListenerT = TypeVar("ListenerT", bound="ListenerBase")
GrantT = TypeVar("GrantT", bound="GrantBase[Any]")
LeaseT = TypeVar("LeaseT", bound="LeaseBase")


def key_bytes(key: str | bytes | None) -> bytes:
    """Check a listener's key, and return its bytes. The library takes no bytes to mean no key."""
    if not isinstance(key, str | bytes | None):
        raise TypeError(f"key must be a str or bytes, not {type(key).__name__}")
    if key in ("", b""):
        raise InvalidArgumentError("the key is empty; pass None to do without one")
    return key.encode() if isinstance(key, str) else key or b""


def _result_of(member: object) -> str:
    return member.__annotations__.get("return", "") if inspect.isfunction(member) else ""


class Wrapper(Generic[NativeT]):
    """Holds an object of the extension module. Only the package makes these."""

    __slots__ = ("__weakref__", "_driver", "_native")

    def __init__(self, native: NativeT, driver: Any) -> None:  # noqa: ANN401
        self._native = native
        self._driver = driver

    def __init_subclass__(cls) -> None:
        """Make `help` show each method of `_operations` under its own name, with its result."""
        super().__init_subclass__()
        for name, method in vars(cls).items():
            if result := re.search(r"^Operation\[(.*)\]$", _result_of(method)):
                public = result[1].replace("_native.Message", "ActiveMessage")
                method.__name__, method.__qualname__ = name, f"{cls.__name__}.{name}"
                method.__signature__ = inspect.signature(method).replace(
                    return_annotation=public.removeprefix("_native.")
                )

    def __reduce__(self) -> str:
        raise TypeError(
            f"a {type(self).__name__} belongs to this process and cannot be pickled or copied; "
            "send a Descriptor or an address instead"
        )


class RemoteMemory(Wrapper[_native.RemoteMemory], Closing):
    """A peer's grant or lease, from `Endpoint.import_grant` or `Endpoint.leased_memory`."""

    __slots__ = ()

    @property
    def size(self) -> int:
        """The size in bytes."""
        return self._native.size()

    @property
    def access(self) -> Access:
        """What this side may do."""
        return Access(self._native.access())

    @property
    def path(self) -> str:
        """How the data moves: "mapped", "kernel", "device" or "framed".

        It is "unknown" until the first transfer has succeeded.
        """
        return self._native.path()

    def close(self) -> None:
        """Release the import, and with it any mapping of the peer's memory."""
        self._native.close()


class EndpointBase(Wrapper[_native.Endpoint]):
    __slots__ = ()

    @property
    def id(self) -> int:
        """Identifies the connection within its worker. Messages and notices have it as `sender`."""
        return self._native.id()

    @property
    def is_open(self) -> bool:
        """False once either side has begun to close, or the peer is known to be lost."""
        return self._native.is_open()

    @property
    def transport(self) -> str:
        """The transport that the handshake chose: "shm", "verbs", "tcp" or "ucx"."""
        return self._native.transport()

    @property
    def transport_reason(self) -> str:
        """A sentence that explains the choice, and names any faster path that is unavailable."""
        return self._native.transport_reason()

    @property
    def is_encrypted(self) -> bool:
        """Whether the connection's data is encrypted."""
        return self._native.is_encrypted()

    @property
    def private_data(self) -> bytes:
        """The `private_data` of the peer's `connect` or `accept`."""
        return self._native.private_data()

    def counters(self) -> dict[str, int]:
        """The connection's statistics, under the names of `verbline::EndpointCounters`."""
        return self._native.counters()

    def import_grant(self, descriptor: Descriptor) -> RemoteMemory:
        """Open one of the peer's grants. If the peer refuses it, transfers raise `AccessError`."""
        if not isinstance(descriptor, Descriptor):
            raise TypeError(f"descriptor must be a Descriptor, not {type(descriptor).__name__}")
        return RemoteMemory(self._native.import_grant(descriptor._native), self._driver)

    def leased_memory(self, key: Buffer) -> RemoteMemory:
        """The memory of a lease that the peer has made for this connection, from `Lease.key`."""
        return RemoteMemory(self._native.leased_memory(key), self._driver)

    def tag_discard(self, tag: int, *, mask: int | None = None) -> int:
        """Drop this peer's unread messages that match, and return their number."""
        return self._native.tag_discard(tag, mask)

    def abort(self) -> None:
        """End the connection at once. Messages that were sent but not flushed may be lost."""
        self._native.abort()

    @contextlib.contextmanager
    def _leaving(self) -> Iterator[None]:
        """Surrounds the `close` at the end of a `with` block."""
        was_open = self.is_open
        try:
            yield
        except ConnectionError:
            # The operations in the block have already reported an earlier end of the connection.
            if was_open:
                raise
        finally:
            self.abort()

    def __eq__(self, other: object) -> bool:
        """Whether both refer to the same connection."""
        return isinstance(other, EndpointBase) and self._native.is_same(other._native)

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        state = self._native.name() if self.is_open else "closed"
        return f"<verbline.Endpoint: {state}>"


class MessageBase(Wrapper[_native.Message], Closing):
    __slots__ = ()

    @property
    def id(self) -> int:
        """The queue to which the message was sent."""
        return self._native.id

    @property
    def sender(self) -> int:
        """The `Endpoint.id` of the connection; see `Worker.endpoint`."""
        return self._native.sender

    @property
    def header(self) -> bytes:
        """The header."""
        return self._native.header

    @property
    def payload_size(self) -> int:
        """The size of the payload in bytes."""
        return self._native.payload_size

    @property
    def payload(self) -> bytes | None:
        """The payload, if it arrived with the header. Otherwise it must be fetched."""
        return self._native.payload

    @property
    def is_call(self) -> bool:
        """Whether the message is the request of an `Endpoint.call`."""
        return self._native.is_call

    def decline(self) -> None:
        """Complete the send of a long payload, without transferring the payload."""
        self._native.decline()

    def close(self) -> None:
        """Decline a payload that has not been fetched. The message can no longer be answered."""
        self._native.close()

    def __repr__(self) -> str:
        return f"<verbline.ActiveMessage {self.id} with a payload of {self.payload_size} bytes>"


class RequestBase(Wrapper[_native.ConnectionRequest], Closing):
    __slots__ = ()

    @property
    def remote_address(self) -> str:
        """The peer's "HOST:PORT". Read it before you answer the request."""
        return self._native.remote_address()

    @property
    def private_data(self) -> bytes:
        """The `private_data` of the peer's `connect`. Read it before you answer the request."""
        return self._native.private_data()

    def reject(self, reason: str = "") -> None:
        """Make the peer's `connect` raise a `ConnectionError` that includes `reason`."""
        self._native.reject(reason)

    def close(self) -> None:
        """Reject the request, unless it has been answered."""
        self._native.close()


class ListenerBase(Wrapper[_native.Listener], Closing):
    __slots__ = ()

    @property
    def address(self) -> str:
        """The "HOST:PORT" that the listener is bound to, with the real port if 0 was asked for."""
        return self._native.address()

    def close(self) -> None:
        """Stop listening, and reject the waiting peers. Accepted endpoints stay open."""
        self._native.close()


class LeaseBase(Wrapper[_native.Lease], Closing):
    # A lease is revoked with its grant and with its connection, so it keeps both.
    __slots__ = ("_owners",)
    _owners: tuple[object, object]

    @property
    def key(self) -> bytes:
        """The 32 bytes for the peer's `Endpoint.leased_memory`. They are not secret."""
        return self._native.key()

    def try_next_notice(self) -> Notice | None:
        """Take the oldest notice, if one has arrived."""
        return self._native.try_next_notice()

    def revoke(self) -> None:
        """End the peer's access. No byte moves afterwards, and the notices can still be read."""
        self._native.revoke()

    def close(self) -> None:
        """Revoke the lease, and drop its notices."""
        self._native.close()


class GrantBase(Wrapper[_native.Grant], Closing, Generic[LeaseT]):
    __slots__ = ()
    _lease_type: type[LeaseT]

    @property
    def descriptor(self) -> Descriptor:
        """It lets a peer connect to this worker and import this grant, and nothing else."""
        return Descriptor._wrap(self._native.descriptor())

    def try_next_notice(self) -> Notice | None:
        """Take the oldest notice, if one has arrived."""
        return self._native.try_next_notice()

    def lease(
        self,
        peer: EndpointBase,
        offsets: Integers,
        size: int | Integers,
        access: Access,
        *,
        duration: float | None = None,
    ) -> LeaseT:
        """Give `peer` some ranges of this grant. It sees them one after the other, from offset 0.

        Args:
            peer: The connection on which the lease's key works.
            offsets: Where each range starts in the grant.
            size: The size of every range, or an array with the size of each.
            access: Some of the grant's rights.
            duration: The seconds after which the lease revokes itself.
        """
        if not isinstance(peer, EndpointBase):
            raise TypeError(f"peer must be an Endpoint, not {type(peer).__name__}")
        native = self._native.lease(peer._native, offsets, size, access, duration)
        lease = self._lease_type(native, self._driver)
        lease._owners = (self, peer)
        return lease

    def close(self) -> None:
        """Revoke the grant, drop its notices and release its memory. No byte moves afterwards."""
        self._native.close()


class WorkerBase(Wrapper[_native.Worker], Generic[EndpointT, ListenerT, GrantT]):
    __slots__ = ("_context",)
    _is_blocking: bool
    _endpoint_type: type[EndpointT]
    _listener_type: type[ListenerT]
    _grant_type: type[GrantT]

    def __init__(
        self,
        context: Context | None = None,
        *,
        port: int | None = None,
        advertise: str | None = None,
        unmatched_budget: int = 64 << 20,
        spin: float = 100e-6,
        keep_alive: float = 10.0,
        handshake_timeout: float = 10.0,
    ) -> None:
        """Make a worker. The options are those of `verbline::WorkerOptions`, with times in seconds.

        Args:
            context: The settings. By default, a new context with those of the environment.
            port: The TCP port for peers that connect by descriptor. By default, a free port.
            advertise: The addresses to put into descriptors in place of this host's own.
            unmatched_budget: The most bytes of memory for unread messages.
            spin: How long the worker polls without finding work before it sleeps.
            keep_alive: How long a host may be silent before its connections fail.
            handshake_timeout: How long a client may take for each message of its handshake.
        """
        if not isinstance(context, Context | None):
            raise TypeError(f"context must be a Context, not {type(context).__name__}")
        self._context = context or Context()
        _log.pipe.start()
        self._native = _native.Worker(
            self._context._native,
            self._is_blocking,
            unmatched_budget,
            spin,
            keep_alive,
            handshake_timeout,
            port,
            advertise or "",
        )
        self._driver = self._start()

    def _start(self) -> object:
        """Return what the worker's objects need for their operations, as their `_driver`."""
        return None

    @property
    def context(self) -> Context:
        """The context, which also allocates memory."""
        return self._context

    @property
    def address(self) -> Descriptor:
        """A descriptor with which any process can connect to this worker and send it messages."""
        return Descriptor._wrap(self._native.address())

    @property
    def is_open(self) -> bool:
        """False after `close` or `abort`, and in a forked child."""
        return self._native.is_open()

    def listen(
        self, address: str, *, key: str | bytes | None = None, share_port: bool = False
    ) -> ListenerT:
        """Listen on "HOST:PORT", where port 0 picks a free port.

        Resolving a host name blocks, and so does the process's first use of a key, for about 0.1 s.

        Args:
            address: With the prefix "ucx://", the listener is for UCX peers.
            key: If given, only peers that know it can connect.
            share_port: Lets other listeners of this user that also set it use the same port.
        """
        if not isinstance(address, str):
            raise TypeError(f'address must be "HOST:PORT", not {type(address).__name__}')
        native = self._native.listen(address, key_bytes(key), bool(share_port))
        return self._listener_type(native, self._driver)

    def endpoint(self, id: int) -> EndpointT:
        """The endpoint for the `sender` of a message. Dropping it leaves the connection open."""
        return self._endpoint_type(self._native.endpoint(id), self._driver)

    def grant(
        self,
        memory: Buffers,
        access: Access,
        *,
        strict: bool = False,
        allow_messages: bool = False,
        name: str = "",
    ) -> GrantT:
        """Give the holders of the grant's descriptor access to `memory`.

        The grant keeps the memory alive. Closing the grant, or dropping it, revokes it.

        Args:
            memory: A buffer, or a list of up to 4,096, which peers see one after the other.
            access: What peers may do.
            strict: Makes this worker check every access, even from the same user on this host.
            allow_messages: Lets a peer that connects with the grant's descriptor send messages.
            name: The grant's name in `metrics`.
        """
        parts = memory if isinstance(memory, list | tuple) else [memory]
        exported = [part._memory() if isinstance(part, Region) else part for part in parts]
        native = self._native.grant(
            self._context._native, exported, access, bool(strict), bool(allow_messages), name
        )
        for part in parts:
            if isinstance(part, Region):
                part._grants.add(native)
        return self._grant_type(native, self._driver)

    def try_tag_probe(self, tag: int, *, mask: int | None = None) -> TagInfo | None:
        """Like `tag_probe`, but return None unless the message has already arrived."""
        return self._native.try_tag_probe(tag, mask)

    def tag_discard(self, tag: int, *, mask: int | None = None) -> int:
        """Drop the unread messages that match, and return their number. Their sends succeed."""
        return self._native.tag_discard(tag, mask)

    def abort(self) -> None:
        """End the connections and revoke the grants at once. Operations raise `ClosedError`."""
        self._native.abort()

    @contextlib.contextmanager
    def _closing(self) -> Iterator[None]:
        """Surrounds the wait for the peers in `close`."""
        try:
            yield
        except TimeoutError:
            _log.logger.warning(
                "Worker.close timed out, so a peer may not have got all that was sent to it"
            )
        except ClosedError:
            pass
        finally:
            self.abort()

    def metrics(self) -> str:
        """The counters of the worker, its peers and its grants, in the format of Prometheus."""
        return self._native.metrics()

    def info(self) -> str:
        """Describe the transports, the connections and their counters."""
        return self._native.info()
