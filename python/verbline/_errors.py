"""The exceptions, and the codes of the C++ library that they stand for."""

import builtins


class Error(Exception):
    """The base of Verbline's exceptions. A failure of the operating system is an `OSError`."""

    code: str = ""
    """The exact cause, as `verbline::Errc` names it, such as "unreachable"."""
    peer: int | None = None
    """The `Endpoint.id` of the peer that the failure concerns, if any."""


class TimeoutError(Error, builtins.TimeoutError):
    """The `timeout` of an operation, or the `duration` of a lease, has passed."""


class ConnectionError(Error, builtins.ConnectionError):
    """A connection could not be made, or has ended."""


class PeerLostError(ConnectionError):
    """The peer has died or aborted, or can no longer be reached."""


class ClosedError(ConnectionError):
    """The object is closed, or either side has closed the connection."""


class AccessError(Error, PermissionError):
    """A key, a range or a right was refused, or a grant or a lease is revoked."""


class TruncatedError(Error):
    """The message is longer than the buffer."""

    length: int = 0
    """The size of the message in bytes."""


class AbortedError(Error):
    """The sender cancelled this message, or its stream, part-way."""


class CancelledError(Error):
    """`Handle.cancel` has ended the operation. A task gets `asyncio.CancelledError` instead."""


class InvalidArgumentError(Error, ValueError):
    """An argument is wrong, or the call is not allowed in this state."""


class UnsupportedError(Error):
    """This build, this machine or this peer does not support the operation."""


# In the order of `verbline::Errc`, which starts at 1.
_CODES: list[tuple[str, type[Error]]] = [
    ("cancelled", CancelledError),
    ("timed_out", TimeoutError),
    ("truncated", TruncatedError),
    ("access_denied", AccessError),
    ("revoked", AccessError),
    ("peer_lost", PeerLostError),
    ("closed", ClosedError),
    ("aborted", AbortedError),
    ("rejected", ConnectionError),
    ("unreachable", ConnectionError),
    ("bad_descriptor", InvalidArgumentError),
    ("version_mismatch", ConnectionError),
    ("protocol_error", ConnectionError),
    ("invalid_argument", InvalidArgumentError),
    ("unsupported", UnsupportedError),
    ("queue_full", Error),
    ("memory_fault", AccessError),
    ("bad_signature", Error),
]


def make_error(code: int, errno: int, message: str, peer: int, length: int) -> Exception:
    """The exception for a `verbline::Error`, which has either a code or an errno."""
    if code == 0:
        return OSError(errno, message)
    name, kind = _CODES[code - 1]
    error = kind(message)
    error.code = name
    error.peer = peer or None
    if isinstance(error, TruncatedError):
        error.length = length
    return error
