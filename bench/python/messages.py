"""Round trips on each library. The request is an array, and the reply has 8 bytes.

The job is the request's size in bytes. Buffers are ordinary NumPy arrays, which are used again.
Each library is imported only by its own program.
"""

import asyncio
import os
import tempfile
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy
import uvloop
from numpy.typing import NDArray
from turns import announce, rounds, run_side

Array: TypeAlias = NDArray[numpy.uint8]


def buffers(job: str) -> tuple[Array, Array]:
    return numpy.ones(int(job), "uint8"), numpy.ones(8, "uint8")


def socket_path() -> str:
    return f"{tempfile.gettempdir()}/bench-{os.getpid()}"


def measured(request: Array, reply: Array) -> Iterator[None]:
    """The server replies with the request's last bytes, which the client checks at the end."""
    for count, _ in enumerate(rounds(1)):
        if count % 1024 == 0 or len(request) > len(reply):
            request[-1] = count % 251
        yield
    if reply[-1] != request[-1]:
        raise RuntimeError("the reply is wrong")


def exchange(
    job: str,
    is_client: bool,
    send: Callable[[Array], object],
    receive: Callable[[Array], object],
    memory: Array | None = None,
) -> None:
    request, reply = buffers(job)
    if memory is not None:
        memory[:], request = request, memory
    if is_client:
        for _ in measured(request, reply):
            send(request)
            receive(reply)
        return
    tail = request[-8:]
    while True:
        receive(request)
        send(tail)


async def exchange_async(
    job: str,
    is_client: bool,
    send: Callable[[Array], Awaitable[object]],
    receive: Callable[[Array], Awaitable[object]],
) -> None:
    request, reply = buffers(job)
    if is_client:
        for _ in measured(request, reply):
            await send(request)
            await receive(reply)
        return
    tail = request[-8:]
    while True:
        await receive(request)
        await send(tail)


async def verbline_async(transports: str | None, job: str, address: str | None) -> None:
    import verbline

    worker = verbline.Worker(verbline.Context(transports=transports))
    if address is None:
        listener = worker.listen("127.0.0.1:0")
        announce(listener.address)
    peer = await (worker.connect(address) if address else listener.accept())
    await exchange_async(job, bool(address), partial(peer.tag_send, 1), partial(peer.tag_recv, 1))


def verbline_blocking(allocates: bool, job: str, address: str | None) -> None:
    import verbline

    worker = verbline.blocking.Worker()
    if address is None:
        listener = worker.listen("127.0.0.1:0")
        announce(listener.address)
    peer = worker.connect(address) if address else listener.accept()
    memory = worker.context.allocate(int(job)).array() if allocates else None
    exchange(job, bool(address), partial(peer.tag_send, 1), partial(peer.tag_recv, 1), memory)


def zmq_socket(context: Any, scheme: str, address: str | None) -> Any:  # noqa: ANN401
    import zmq

    socket = context.socket(zmq.PAIR)
    if address:
        socket.connect(address)
    else:
        socket.bind("tcp://127.0.0.1:*" if scheme == "tcp" else f"ipc://{socket_path()}")
        announce(socket.last_endpoint.decode())
    return socket


def zmq_blocking(scheme: str, job: str, address: str | None) -> None:
    import zmq

    socket = zmq_socket(zmq.Context(), scheme, address)

    def receive_in_place(buffer: Array) -> None:
        # The message stays in pyzmq's own buffer, which saves a copy.
        buffer[-8:] = socket.recv(copy=False).buffer[-8:]

    is_long = int(job) > 8
    send = partial(socket.send, copy=not is_long)
    exchange(job, bool(address), send, receive_in_place if is_long else socket.recv_into)


async def streams(scheme: str, job: str, address: str | None) -> None:
    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def send(data: Array) -> None:
            writer.write(data.data)
            await writer.drain()

        async def receive(buffer: Array) -> None:
            buffer.data[-8:] = (await reader.readexactly(len(buffer)))[-8:]

        await exchange_async(job, bool(address), send, receive)

    if address and scheme == "tcp":
        await talk(*await asyncio.open_connection("127.0.0.1", int(address)))
    elif address:
        await talk(*await asyncio.open_unix_connection(address))
    elif scheme == "tcp":
        server = await asyncio.start_server(talk, "127.0.0.1", 0)
        announce(server.sockets[0].getsockname()[1])
        await server.serve_forever()
    else:
        server = await asyncio.start_unix_server(talk, socket_path())
        announce(socket_path())
        await server.serve_forever()


async def ucxx_async(mode: str, job: str, address: str | None) -> None:
    import ucxx

    async def talk(peer: Any) -> None:  # noqa: ANN401
        await exchange_async(job, bool(address), peer.send, peer.recv)

    ucxx.init(progress_mode=mode)
    if address:
        await talk(await ucxx.create_endpoint("127.0.0.1", int(address)))
    else:
        listener = ucxx.create_listener(talk)
        announce(listener.port)
        await asyncio.Event().wait()


def ucxx_core(job: str, address: str | None) -> None:
    """UCXX's low-level module, which is private, in a loop that polls, without error handling."""
    from ucxx._lib import libucxx
    from ucxx._lib.arr import Array as UcxArray

    worker = libucxx.UCXWorker(libucxx.UCXContext(feature_flags=(libucxx.Feature.TAG,)))
    requests: list[object] = []
    if address:
        peer = libucxx.UCXEndpoint.create(worker, "127.0.0.1", int(address), False)
    else:
        listener = libucxx.UCXListener.create(worker, 0, requests.append)
        announce(listener.port)
        while not requests:
            worker.progress()
        peer = listener.create_endpoint_from_conn_request(requests[0], False)
    tag = libucxx.UCXXTag(1)

    def finish(start: Callable[..., Any], buffer: Array) -> None:
        request = start(UcxArray(buffer), tag)
        while not request.completed:
            worker.progress()

    exchange(job, bool(address), partial(finish, peer.tag_send), partial(finish, peer.tag_recv))


def on(
    run: Callable[[Coroutine[Any, Any, None]], None],
    program: Callable[..., Coroutine[Any, Any, None]],
    option: str | None,
) -> Callable[[str, str | None], None]:
    return lambda job, address: run(program(option, job, address))


if __name__ == "__main__":
    run_side(
        {
            "verbline asyncio": on(asyncio.run, verbline_async, None),
            "verbline uvloop": on(uvloop.run, verbline_async, None),
            "verbline blocking": partial(verbline_blocking, False),
            "verbline allocated": partial(verbline_blocking, True),
            "verbline uvloop tcp": on(uvloop.run, verbline_async, "tcp"),
            "pyzmq ipc": partial(zmq_blocking, "ipc"),
            "pyzmq tcp": partial(zmq_blocking, "tcp"),
            "streams asyncio unix": on(asyncio.run, streams, "unix"),
            "streams uvloop unix": on(uvloop.run, streams, "unix"),
            "streams uvloop tcp": on(uvloop.run, streams, "tcp"),
            "ucxx asyncio thread": on(asyncio.run, ucxx_async, "thread"),
            "ucxx uvloop blocking": on(uvloop.run, ucxx_async, "blocking"),
            "ucxx uvloop polling": on(uvloop.run, ucxx_async, "polling"),
            "ucxx core": ucxx_core,
        }
    )
