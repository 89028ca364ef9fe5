"""Verbline moves memory between processes, over shared memory, TCP and RDMA.

`Worker` and the objects that it returns are for asyncio. `verbline.blocking` has the same API for
programs without an event loop.
"""

from . import _buffers, _errors, _log, _native, blocking
from ._aio import ActiveMessage, ConnectionRequest, Endpoint, Grant, Lease, Listener, Worker
from ._buffers import Buffer, Buffers, Integers
from ._context import Context, Region
from ._descriptor import Descriptor
from ._errors import (
    AbortedError,
    AccessError,
    CancelledError,
    ClosedError,
    ConnectionError,
    Error,
    InvalidArgumentError,
    PeerLostError,
    TimeoutError,
    TruncatedError,
    UnsupportedError,
)
from ._objects import RemoteMemory
from ._values import ANY_TAG, Access, Notice, TagInfo

__all__ = [
    "ANY_TAG",
    "AbortedError",
    "Access",
    "AccessError",
    "ActiveMessage",
    "Buffer",
    "Buffers",
    "CancelledError",
    "ClosedError",
    "ConnectionError",
    "ConnectionRequest",
    "Context",
    "Descriptor",
    "Endpoint",
    "Error",
    "Grant",
    "Integers",
    "InvalidArgumentError",
    "Lease",
    "Listener",
    "Notice",
    "PeerLostError",
    "Region",
    "RemoteMemory",
    "TagInfo",
    "TimeoutError",
    "TruncatedError",
    "UnsupportedError",
    "Worker",
    "blocking",
]

__version__: str = _native.version()

_native.set_package(_errors.make_error, _buffers.export_memory, TagInfo, Notice, _log.pipe.writer)

# Tracebacks and pickles then use the public names.
for _name in __all__:
    if isinstance(_public := globals()[_name], type):
        _public.__module__ = __name__
