"""Listens and connects for Dask."""

import asyncio
import inspect
import ipaddress
import logging
import weakref
from collections.abc import Callable
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed.comm.addressing import get_address_host, parse_host_port, unparse_host_port
from distributed.comm.core import (
    BaseListener,
    Comm,
    CommClosedError,
    Connector,
    FatalCommClosedError,
)
from distributed.comm.tcp import BaseTCPBackend
from distributed.comm.utils import ensure_concrete_host
from distributed.utils import get_ip

from .. import (
    AccessError,
    ClosedError,
    ConnectionRequest,
    Context,
    Endpoint,
    Error,
    Listener,
    Worker,
)
from ._comm import VerblineComm, spawn

logger = logging.getLogger("verbline.dask")

_PREFIX = "verbline://"
_KEY_SETTING = "distributed.comm.verbline.key"

# A handshake that takes longer than this many seconds goes on after `connect` has returned.
_QUICK_HANDSHAKE = 0.5

# An open worker lives as long as its loop is open.
_workers: weakref.WeakValueDictionary[tuple[asyncio.AbstractEventLoop, bool], Worker] = (
    weakref.WeakValueDictionary()
)


class _Security:
    """The key in Dask's configuration, and what Dask's security settings require."""

    def __init__(self, address: str, connection_args: dict[str, Any]) -> None:
        key = dask.config.get(_KEY_SETTING, None)
        # Dask's configuration turns digits into a number.
        self.key = key if isinstance(key, bytes | None) else str(key)
        self._must_encrypt = bool(connection_args.get("require_encryption"))
        if self._must_encrypt and not self.key:
            raise RuntimeError(
                f"encryption required by Dask configuration, refusing communication from/to "
                f"{_PREFIX + address!r}: Verbline authenticates peers by a key instead of "
                f"certificates, and {_KEY_SETTING} is not set"
            )

    def worker(self) -> Worker:
        """The running loop's worker for these settings."""
        index = (asyncio.get_running_loop(), self._must_encrypt)
        worker = _workers.get(index)
        if worker is None or not worker.is_open:
            context = Context(encryption="required" if self._must_encrypt else None)
            silence = parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
            worker = _workers[index] = Worker(context, keep_alive=max(silence, 2))
        return worker


class VerblineConnector(Connector):
    """Connects to a `VerblineListener`."""

    async def connect(
        self, address: str, deserialize: bool = True, **connection_args: object
    ) -> VerblineComm:
        security = _Security(address, connection_args)
        host, port = parse_host_port(address)
        handshake = asyncio.create_task(_handshake(security, unparse_host_port(host, port)))
        # If `_reach` fails too, nobody takes the task's failure.
        handshake.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            await asyncio.wait([handshake], timeout=_QUICK_HANDSHAKE)
            if not handshake.done():
                # Dask limits the time to reach a peer's socket, but not the time for the peer to
                # answer, since a task may hold the peer's GIL for minutes.
                local = await _reach(host, port)
                return VerblineComm(handshake, local, _PREFIX + address, deserialize)
        except BaseException:
            handshake.cancel()
            raise
        endpoint = handshake.result()
        return VerblineComm(endpoint, _local_address(endpoint), _PREFIX + address, deserialize)


async def _handshake(security: _Security, target: str) -> Endpoint:
    try:
        endpoint = await security.worker().connect(target, key=security.key)
    except AccessError as error:
        raise FatalCommClosedError(f"{error}; check {_KEY_SETTING} on both sides") from error
    except Error as error:
        kind = FatalCommClosedError if error.code == "version_mismatch" else CommClosedError
        raise kind(str(error)) from error
    try:
        _local_address(endpoint)
    except ValueError:
        endpoint.abort()
        raise FatalCommClosedError(f"{_PREFIX + target} is not a listener of Dask") from None
    return endpoint


def _local_address(endpoint: Endpoint) -> str:
    """The listener answers with the address from which it saw this side connect."""
    host, port = parse_host_port(endpoint.private_data.decode())
    return _PREFIX + unparse_host_port(str(ipaddress.ip_address(host)), port)


async def _reach(host: str, port: int) -> str:
    """Check that the peer's kernel takes a connection, and return this side's address."""
    transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, host, port)
    address = transport.get_extra_info("sockname")
    transport.close()
    return _PREFIX + unparse_host_port(*address[:2])


class VerblineListener(BaseListener):
    """Accepts comms, and runs `handle_comm` for each."""

    prefix = _PREFIX

    def __init__(
        self,
        address: str,
        handle_comm: Callable[[Comm], object],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **connection_args: object,
    ) -> None:
        super().__init__()
        self._security = _Security(address, connection_args)
        self._host, self._port = parse_host_port(address, default_port)
        self._handle_comm = handle_comm
        self._deserialize = deserialize
        self._allow_offload = allow_offload
        self._default_host = default_host
        self._listener: Listener | None = None
        self._contact_address: str | None = None

    async def start(self) -> None:
        address = unparse_host_port(self._host or "0.0.0.0", self._port)
        self._listener = self._security.worker().listen(address, key=self._security.key)
        self._host, self._port = parse_host_port(self._listener.address)
        self._contact_address = None
        spawn(self._accept_all(self._listener))

    def stop(self) -> None:
        listener, self._listener = self._listener, None
        if listener is not None:
            listener.close()

    def get_host_port(self) -> tuple[str, int]:
        """The host and the port on which this listens."""
        return self._host, self._port

    @property
    def listen_address(self) -> str:
        return _PREFIX + unparse_host_port(self._host, self._port)

    @property
    def contact_address(self) -> str:
        if self._contact_address is None:
            host = self._host
            if host in ("0.0.0.0", "::"):
                host = ensure_concrete_host(host, self._default_host or self._host_for_scheduler())
            self._contact_address = _PREFIX + unparse_host_port(host, self._port)
        return self._contact_address

    def _host_for_scheduler(self) -> str | None:
        """A Dask worker's address on the way to its scheduler. Dask passes it only for TCP."""
        server = getattr(self._handle_comm, "__self__", None)
        address = getattr(getattr(server, "scheduler", None), "address", None)
        return None if address is None else str(get_ip(get_address_host(address)))

    async def _accept_all(self, listener: Listener) -> None:
        try:
            while True:
                spawn(self._serve(await listener.next_request()))
        except ClosedError:
            pass

    async def _serve(self, request: ConnectionRequest) -> None:
        peer = request.remote_address
        try:
            endpoint = await request.accept(peer.encode())
            comm = VerblineComm(endpoint, self.contact_address, _PREFIX + peer, self._deserialize)
            if self._listener is None:
                comm.abort()
                return
            comm.allow_offload = self._allow_offload
            await self.on_connection(comm)
        except (Error, CommClosedError) as error:
            logger.info("Connection from %s closed before handshake completed: %s", peer, error)
            return
        try:
            if inspect.isawaitable(handling := self._handle_comm(comm)):
                await handling
        except Exception:
            logger.exception("The handler of the connection from %s has failed", peer)


class VerblineBackend(BaseTCPBackend):
    """The scheme `verbline://`. Its addresses are a host and a port, as those of TCP."""

    _connector_class = VerblineConnector
    _listener_class = VerblineListener
