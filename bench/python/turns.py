"""What the programs of the Python benchmarks share: timing, and the way their two sides meet."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping

WARM_UP = 0.3
MEASURED = 1.0


def announce(address: object) -> None:
    """The server prints this once it is ready. The client gets it as its last argument."""
    print(f"address {address}", flush=True)


def rounds(units: float) -> Iterator[None]:
    """Yield for a warm-up and then for a measured time, and print the `units` per second.

    The client exits afterwards, and the server is killed.
    """
    for duration in (WARM_UP, MEASURED):
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < duration:
            yield
            count += 1
    print(f"rate {count * units / elapsed}", flush=True)


def run_side(programs: Mapping[str, Callable[[str, str | None], None]]) -> None:
    """The arguments are the program, the job and, for the client, the server's address."""
    name, job, *address = sys.argv[1:]
    programs[name](job, address[0] if address else None)
    # Several of the peers crash or hang in their clean-up.
    os._exit(0)
