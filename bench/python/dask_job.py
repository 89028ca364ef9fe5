"""One job on a `LocalCluster` of two workers with one thread each. It prints runs per second.

Usage: dask_job.py PROTOCOL JOB
"""

import sys
import time
from typing import Any

import dask.array
import numpy
from distributed import Client, LocalCluster, wait

SIDE = 8192
CHUNK = 2048
RUNS = 3


def spread(client: Client) -> dask.array.Array:
    """512 MiB in chunks of 32 MiB. The workers have the chunks on either side of the diagonal."""
    workers = sorted(client.nthreads())
    count = SIDE // CHUNK

    def chunk(row: int, column: int) -> dask.array.Array:
        worker = workers[row % 2 if row == column else row < column]
        future = client.submit(
            numpy.full, (CHUNK, CHUNK), float(row * count + column), workers=[worker]
        )
        return dask.array.from_delayed(future, (CHUNK, CHUNK), float)

    rows = [[chunk(row, column) for column in range(count)] for row in range(count)]
    array = client.persist(dask.array.block(rows))
    wait(array)
    return array  # type: ignore[no-any-return]


def main() -> None:
    protocol, job = sys.argv[1:]
    options: dict[str, Any] = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(protocol=protocol, **options) as cluster, Client(cluster) as client:
        times = []
        for _ in range(RUNS + 1):
            array = spread(client)
            start = time.perf_counter()
            if job == "replicate":
                result = array
                client.replicate(array)
            else:
                changed = {
                    "transpose": array + array.T,
                    "rechunk": array.rechunk((SIDE, CHUNK // 4), method="tasks"),
                }
                result = client.persist(changed[job])
                wait(result)
            times.append(time.perf_counter() - start)
            if result.mean().compute() != (15 if job == "transpose" else 7.5):
                raise RuntimeError("the result is wrong")
            client.cancel([array, result])
        print(f"rate {RUNS / sum(times[1:])}", flush=True)


if __name__ == "__main__":
    main()
