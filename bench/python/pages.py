"""Batches of scattered pages on each library. The job is "read" or "write".

Each side has a pool of 256 MiB. A batch pairs 128 random pages of one pool with 128 of the other,
and one batch is in flight at a time. The owner of the remote pool sleeps in its main thread.
"""

import base64
import itertools
import pickle
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeAlias

import numpy
from numpy.typing import NDArray
from turns import announce, rounds, run_side

PAGE = 32 << 10
PAGES = 8192
BATCH = 128

Pool: TypeAlias = NDArray[numpy.uint8]
Indices: TypeAlias = NDArray[numpy.int32]


def make_pool(memory: Pool | None = None) -> Pool:
    pool = numpy.empty(PAGES * PAGE, "uint8") if memory is None else memory
    pool.reshape(PAGES, PAGE)[:] = (numpy.arange(PAGES) % 251)[:, None]
    return pool


def serve(address: object) -> NoReturn:
    announce(base64.b64encode(pickle.dumps(address)).decode())
    while True:
        time.sleep(60)


def decode(address: str) -> Any:  # noqa: ANN401
    return pickle.loads(base64.b64decode(address))


def measure(job: str, pool: Pool, move: Callable[[str, Indices, Indices], object]) -> None:
    """`move` takes the direction, the local pages and the remote pages."""
    chance = numpy.random.default_rng(1)
    local, remote = (chance.permutation(PAGES).astype("int32").reshape(-1, BATCH) for _ in range(2))
    batches = itertools.cycle(zip(local, remote, strict=True))
    # The first use of a page faults it in, so each is used once before the clock starts.
    for _ in local:
        move(job, *next(batches))
    for _ in rounds(BATCH * PAGE):
        move(job, *next(batches))
    pages = pool.reshape(PAGES, PAGE)
    pages[local[0]] = 255
    move("read", local[0], remote[0])
    if (pages[local[0]] != ((remote if job == "read" else local)[0] % 251)[:, None]).any():
        raise RuntimeError("the pages are wrong")


def on_verbline(memory: str, job: str, address: str | None) -> None:
    import verbline

    worker = verbline.blocking.Worker()
    pool = make_pool(
        worker.context.allocate(PAGES * PAGE).array() if memory == "allocated" else None
    )
    if address is None:
        grant = worker.grant(pool, verbline.Access.READ | verbline.Access.WRITE)
        serve(grant.descriptor)
    owner = worker.connect(decode(address))
    theirs = owner.import_grant(decode(address))

    def move(direction: str, local: Indices, remote: Indices) -> None:
        transfer = owner.read_batch if direction == "read" else owner.write_batch
        transfer(theirs, remote * PAGE, pool, PAGE, local_offsets=local * PAGE)

    measure(job, pool, move)


def on_nixl(job: str, address: str | None) -> None:
    from nixl import nixl_agent

    agent = nixl_agent("client" if address else "server")
    pool = make_pool()
    agent.register_memory([(pool.ctypes.data, pool.nbytes, 0, "")], "DRAM")
    if address is None:
        serve((agent.get_agent_metadata(), pool.ctypes.data))
    metadata, base = decode(address)
    ours, theirs = (
        agent.prep_xfer_dlist(name, [(at + n * PAGE, PAGE, 0) for n in range(PAGES)], "DRAM")
        for name, at in (
            ("NIXL_INIT_AGENT", pool.ctypes.data),
            (agent.add_remote_agent(metadata), base),
        )
    )

    def move(direction: str, local: Indices, remote: Indices) -> None:
        handle = agent.make_prepped_xfer(direction.upper(), ours, local, theirs, remote)
        state = agent.transfer(handle)
        while state == "PROC":
            state = agent.check_xfer_state(handle)
        agent.release_xfer_handle(handle)

    measure(job, pool, move)


def on_mooncake(job: str, address: str | None) -> None:
    from mooncake.engine import TransferEngine

    engine = TransferEngine()
    engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "")
    pool = make_pool()
    engine.register_memory(pool.ctypes.data, pool.nbytes)
    if address is None:
        serve((f"127.0.0.1:{engine.get_rpc_port()}", pool.ctypes.data))
    name, base = decode(address)

    def move(direction: str, local: Indices, remote: Indices) -> None:
        ours = (local.astype("int64") * PAGE + pool.ctypes.data).tolist()
        theirs = (remote.astype("int64") * PAGE + base).tolist()
        if getattr(engine, f"batch_transfer_sync_{direction}")(name, ours, theirs, [PAGE] * BATCH):
            raise RuntimeError("the transfer has failed")

    measure(job, pool, move)


if __name__ == "__main__":
    run_side(
        {
            "verbline allocated": partial(on_verbline, "allocated"),
            "verbline numpy": partial(on_verbline, "numpy"),
            "nixl": on_nixl,
            "mooncake": on_mooncake,
        }
    )
