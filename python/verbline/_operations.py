"""The functions that may wait. Each starts an operation of the extension module, and returns it.

`_aio` makes coroutines of them, and `blocking` makes blocking calls. A `timeout` is in seconds.
When it passes, the operation is cancelled and raises `TimeoutError`, unless it has succeeded first.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _native
from ._context import comma_list
from ._descriptor import Descriptor
from ._objects import (
    EndpointBase,
    GrantBase,
    LeaseBase,
    ListenerBase,
    MessageBase,
    RemoteMemory,
    RequestBase,
    WorkerBase,
    key_bytes,
)

if TYPE_CHECKING:
    from ._buffers import Buffer, Buffers, Integers
    from ._native import Operation
    from ._values import Notice, TagInfo

    AnyWorker: TypeAlias = WorkerBase[Any, Any, Any]

# Connections


def connect(
    self: AnyWorker,
    target: Descriptor | str,
    *,
    key: str | bytes | None = None,
    private_data: Buffer = b"",
    transports: str | Iterable[str] | None = None,
    timeout: float | None = None,
) -> Operation[_native.Endpoint]:
    """Connect to a listener's "HOST:PORT", or to the worker or grant that a descriptor names.

    Args:
        target: A listener must accept before this returns. A descriptor needs no `accept`.
        key: The listener's key, if it has one.
        private_data: Up to 1 KiB for the peer's program, which is sent encrypted.
        transports: Restricts this connection to some of the context's transports.
        timeout: In seconds.
    """
    options = (comma_list(transports), key_bytes(key), private_data, timeout)
    if isinstance(target, Descriptor):
        return self._native.connect_by_descriptor(target._native, *options)
    if not isinstance(target, str):
        raise TypeError(f'target must be a Descriptor or "HOST:PORT", not {type(target).__name__}')
    if ":" not in target and len(target) > 64:
        # The error for a wrong address would show the secret.
        raise TypeError("target looks like a token; pass Descriptor(token)")
    return self._native.connect(target, *options)


def accept(
    self: AnyWorker | ListenerBase, *, timeout: float | None = None
) -> Operation[_native.Endpoint]:
    """Return the oldest peer that has not been accepted yet. Cancelling loses no peer.

    A worker returns the peers that connected by descriptor, which it serves even without `accept`.
    """
    return self._native.accept(timeout)


def next_request(
    self: ListenerBase, *, timeout: float | None = None
) -> Operation[_native.ConnectionRequest]:
    """Return the oldest request, to accept or reject. Cancelling loses no request."""
    return self._native.next_request(timeout)


def accept_request(
    self: RequestBase, private_data: Buffer = b"", *, timeout: float | None = None
) -> Operation[_native.Endpoint]:
    """Complete the handshake, and send the peer up to 1 KiB of `private_data`.

    This answers the request, so cancelling it makes the peer's connection fail.
    """
    return self._native.accept(private_data, timeout)


def flush(self: AnyWorker | EndpointBase, *, timeout: float | None = None) -> Operation[None]:
    """Wait until earlier sends and transfers have ended, and the peer holds all their data."""
    return self._native.flush(timeout)


def close(self: EndpointBase, *, timeout: float | None = None) -> Operation[None]:
    """Deliver everything that was sent, and end the connection. Cancelling aborts it."""
    return self._native.close(timeout)


def until_closed(self: EndpointBase, *, timeout: float | None = None) -> Operation[None]:
    """Wait for the connection to end. It raises unless one side has closed it."""
    return self._native.until_closed(timeout)


def close_endpoints(self: AnyWorker, timeout: float | None) -> Operation[None]:
    """Close every open connection, and ignore every failure but the timeout."""
    return self._native.close_endpoints(timeout)


# Tagged messages


def tag_send(
    self: EndpointBase, tag: int, data: Buffers, *, sync: bool = False, timeout: float | None = None
) -> Operation[None]:
    """Send one message with a 64-bit tag. A list of buffers is gathered into one message.

    The send of a short message ends when the message has left this process. The send of a long
    message, or any send with `sync`, ends when a receive has taken it. If the send is cancelled,
    the receiver gets the whole message, or nothing, or `AbortedError`.
    """
    return self._native.tag_send(tag, data, bool(sync), timeout)


def tag_recv(
    self: AnyWorker | EndpointBase,
    tag: int,
    buffer: Buffers,
    *,
    mask: int | None = None,
    timeout: float | None = None,
) -> Operation[TagInfo]:
    """Receive the oldest message whose tag equals `tag` in the bits of `mask`, by default all.

    A worker receives from any peer, and an endpoint only from its own. A message that is longer
    than `buffer` is consumed, and raises `TruncatedError`. Cancelling consumes nothing.
    """
    return self._native.tag_recv(tag, mask, buffer, timeout)


def tag_probe(
    self: AnyWorker | EndpointBase,
    tag: int,
    *,
    mask: int | None = None,
    timeout: float | None = None,
) -> Operation[TagInfo]:
    """Wait for a message that `tag_recv` would get, and describe it without consuming it."""
    return self._native.tag_probe(tag, mask, timeout)


# Active messages


def am_send(
    self: EndpointBase,
    id: int,
    header: Buffer = b"",
    payload: Buffer = b"",
    *,
    timeout: float | None = None,
) -> Operation[None]:
    """Send an active message to the peer's queue `id`, from 0 to 65,535.

    The header has up to 4 KiB. If the header and the payload do not fit in 8 KiB, the send waits
    until the peer fetches or declines the payload.
    """
    return self._native.am_send(id, header, payload, timeout)


def am_recv(
    self: EndpointBase, id: int, *, timeout: float | None = None
) -> Operation[_native.Message]:
    """Receive this peer's oldest active message with this id. Cancelling consumes nothing."""
    return self._native.am_recv(id, timeout)


def am_recv_any(
    self: AnyWorker, id: int | None = None, *, timeout: float | None = None
) -> Operation[_native.Message]:
    """Receive the oldest active message with this id, or with any. Cancelling consumes nothing."""
    return self._native.am_recv(id, timeout)


def call(
    self: EndpointBase,
    id: int,
    header: Buffer = b"",
    payload: Buffer = b"",
    *,
    timeout: float | None = 30.0,
) -> Operation[_native.Message]:
    """Send an active message, and return the message with which the peer's `respond` answers it.

    The peer may still carry out a call that timed out or was cancelled. Its response is dropped.
    """
    return self._native.call(id, header, payload, timeout)


def fetch(self: MessageBase, buffer: Buffer, *, timeout: float | None = None) -> Operation[None]:
    """Copy the payload, short or long, to the start of `buffer`.

    If the buffer is too small, or the fetch is cancelled, it can be tried again.
    """
    return self._native.fetch(buffer, timeout)


def fetch_bytes(self: MessageBase, *, timeout: float | None = None) -> Operation[bytes]:
    """Fetch the payload into a new `bytes`. If you distrust the peer, check `payload_size`."""
    return self._native.fetch_bytes(timeout)


def reply(
    self: MessageBase,
    id: int,
    header: Buffer = b"",
    payload: Buffer = b"",
    *,
    timeout: float | None = None,
) -> Operation[None]:
    """Send an active message to this message's sender, as `Endpoint.am_send` does."""
    return self._native.reply(False, id, header, payload, timeout)


def respond(
    self: MessageBase, header: Buffer = b"", payload: Buffer = b"", *, timeout: float | None = None
) -> Operation[None]:
    """Answer a call. Fetch a long payload of the call first.

    A long response waits until the caller fetches it, so give it a timeout.
    """
    return self._native.reply(True, 0, header, payload, timeout)


# Streams


def stream_send(
    self: EndpointBase, data: Buffer, *, timeout: float | None = None
) -> Operation[None]:
    """Append `data` to the connection's byte stream. It waits while the peer has 4 MiB unread.

    Cancelling after a part of `data` has left breaks the stream: both sides get `AbortedError`.
    """
    return self._native.stream_send(data, timeout)


def stream_shutdown(self: EndpointBase, *, timeout: float | None = None) -> Operation[None]:
    """End this side's stream after the earlier sends."""
    return self._native.stream_shutdown(timeout)


def stream_recv_some(
    self: EndpointBase, buffer: Buffer, *, timeout: float | None = None
) -> Operation[int]:
    """Receive at least one byte, and return their number, or 0 at the end of the stream.

    Cancelling consumes nothing.
    """
    return self._native.stream_recv_some(buffer, timeout)


def stream_recv_exactly(
    self: EndpointBase, buffer: Buffer, *, timeout: float | None = None
) -> Operation[None]:
    """Fill `buffer`, or raise `ClosedError` if the stream ends. Cancelling consumes nothing."""
    return self._native.stream_recv_exactly(buffer, timeout)


# A peer's memory


def _remote(memory: RemoteMemory) -> _native.RemoteMemory:
    if not isinstance(memory, RemoteMemory):
        raise TypeError(
            f"memory must come from import_grant or leased_memory, not be a {type(memory).__name__}"
        )
    return memory._native


def write(
    self: EndpointBase,
    memory: RemoteMemory,
    offset: int,
    data: Buffer,
    *,
    notify: int | None = None,
    notice_data: Buffer = b"",
    timeout: float | None = None,
) -> Operation[None]:
    """Write `data` at the byte `offset` of `memory`. It ends when the peer's memory has the data.

    With `notify` or `notice_data` (up to 4 KiB), the owner then gets a `Notice`. A refused write
    raises `AccessError` and changes nothing. A cancelled write may still take effect, until
    `confirm_cancelled` returns.
    """
    return self._native.access_range(
        True, _remote(memory), offset, data, notify, notice_data, timeout
    )


def read(
    self: EndpointBase,
    memory: RemoteMemory,
    offset: int,
    buffer: Buffer,
    *,
    notify: int | None = None,
    notice_data: Buffer = b"",
    timeout: float | None = None,
) -> Operation[None]:
    """Fill `buffer` from the byte `offset` of `memory`. The options are those of `write`."""
    return self._native.access_range(
        False, _remote(memory), offset, buffer, notify, notice_data, timeout
    )


def write_batch(
    self: EndpointBase,
    memory: RemoteMemory,
    offsets: Integers,
    data: Buffers,
    size: int | Integers,
    *,
    local_offsets: Integers | None = None,
    notify: int | None = None,
    notice_data: Buffer = b"",
    timeout: float | None = None,
) -> Operation[None]:
    """Write many pieces as one transfer. If any piece is refused, no piece is written.

    Args:
        memory: The peer's memory.
        offsets: The byte offset of each piece in `memory`.
        data: One buffer, or a list that counts as laid end to end. Each piece lies in one buffer.
        size: The bytes of every piece, or an array with the size of each.
        local_offsets: The byte offset of each piece in `data`. By default they follow each other.
        notify: As for `write`. The whole batch gives one notice.
        notice_data: As for `write`.
        timeout: In seconds.
    """
    return self._native.access_batch(
        True, _remote(memory), offsets, data, local_offsets, size, notify, notice_data, timeout
    )


def read_batch(
    self: EndpointBase,
    memory: RemoteMemory,
    offsets: Integers,
    buffer: Buffers,
    size: int | Integers,
    *,
    local_offsets: Integers | None = None,
    notify: int | None = None,
    notice_data: Buffer = b"",
    timeout: float | None = None,
) -> Operation[None]:
    """Read many pieces as one transfer. The arguments are those of `write_batch`."""
    return self._native.access_batch(
        False, _remote(memory), offsets, buffer, local_offsets, size, notify, notice_data, timeout
    )


def fetch_add(
    self: EndpointBase,
    memory: RemoteMemory,
    offset: int,
    addend: int,
    *,
    timeout: float | None = None,
) -> Operation[int]:
    """Atomically add to the unsigned 64-bit word at `offset`, and return its old value.

    `offset` is a multiple of 8. The sum wraps around, so `-n % 2**64` subtracts `n`.
    """
    return self._native.atomic(_remote(memory), offset, addend, 0, False, timeout)


def compare_swap(
    self: EndpointBase,
    memory: RemoteMemory,
    offset: int,
    expected: int,
    desired: int,
    *,
    timeout: float | None = None,
) -> Operation[int]:
    """Atomically replace `expected` by `desired` at `offset`, and return the word's old value."""
    return self._native.atomic(_remote(memory), offset, desired, expected, True, timeout)


def confirm_cancelled(self: EndpointBase, *, timeout: float | None = None) -> Operation[None]:
    """Wait until the writes and atomics that were cancelled can change nothing more."""
    return self._native.confirm_cancelled(timeout)


# This side's memory


def next_notice(
    self: GrantBase[Any] | LeaseBase, *, timeout: float | None = None
) -> Operation[Notice]:
    """Wait for the oldest notice. The transfer that it reports is complete.

    After `revoke`, the remaining notices are returned, and then it raises `AccessError`. The wait
    for a lease also ends with its duration or its connection. Cancelling consumes nothing.
    """
    return self._native.next_notice(timeout)


def revoke(self: GrantBase[Any]) -> Operation[None]:
    """Revoke the grant, without waiting for any peer. Its notices can still be read."""
    return self._native.revoke()
