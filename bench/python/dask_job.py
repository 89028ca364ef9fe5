"""One job on a `LocalCluster` of two workers with one thread each. It prints runs per second.

Usage: dask_job.py PROGRAM JOB
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import dask.array
import numpy
from dask.array.core import Array
from distributed import Client, LocalCluster, futures_of, wait

CHUNKS = 6
CHUNK = 2000
SIDE = CHUNKS * CHUNK
RUNS = 5


def spread(client: Client) -> Array:
    """1.15 GB in chunks of 32 MB, of which each worker holds half."""
    workers = sorted(client.nthreads())

    def chunk(row: int, column: int) -> Any:  # noqa: ANN401
        # A chunk and its mirror image are on different workers.
        worker = workers[(row + column + (row < column)) % 2]
        value = float(row * CHUNKS + column)
        future = client.submit(numpy.full, (CHUNK, CHUNK), value, workers=[worker], pure=False)
        return dask.array.from_delayed(future, (CHUNK, CHUNK), float)

    rows = [[chunk(row, column) for column in range(CHUNKS)] for row in range(CHUNKS)]
    return persisted(client, dask.array.block(rows))


def persisted(client: Client, array: Array) -> Array:
    result: Array = client.persist(array)
    wait(result)
    return result


def replicate(client: Client, array: Array) -> Array:
    client.replicate(array)
    return array


def gather(client: Client, array: Array) -> Array:
    if sum(chunk[-1, -1] for chunk in client.gather(futures_of(array))) != sum(range(CHUNKS**2)):
        raise RuntimeError("the chunks are wrong")
    return array


# Each keeps the mean of the array.
JOBS: dict[str, Callable[[Client, Array], Array]] = {
    "replicate": replicate,
    "gather": gather,
    "rechunk": lambda client, x: persisted(client, x.rechunk((SIDE, CHUNK), method="tasks")),
    "p2p": lambda client, x: persisted(client, x.rechunk((SIDE, CHUNK // 4), method="p2p")),
    "transpose": lambda client, x: persisted(client, (x + x.T) / 2),
}


def main() -> None:
    program, job = sys.argv[1:]
    if program == "verbline encrypted":
        os.environ.update(VERBLINE_TRANSPORTS="tcp", VERBLINE_ENCRYPTION="required")
    options: dict[str, Any] = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(protocol=program.split()[0], **options) as cluster, Client(cluster) as client:
        times = []
        for _ in range(1 + RUNS):
            array = spread(client)
            start = time.perf_counter()
            result = JOBS[job](client, array)
            times.append(time.perf_counter() - start)
            if result.mean().compute() != (CHUNKS**2 - 1) / 2:
                raise RuntimeError("the result is wrong")
            del array, result
        print(f"rate {1 / numpy.median(times[1:])}", flush=True)


if __name__ == "__main__":
    main()
