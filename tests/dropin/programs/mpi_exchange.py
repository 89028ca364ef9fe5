"""An MPI ring and an all-to-all that check every byte. Usage: mpi_exchange.py ROUNDS"""

import random
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, ranks = world.rank, world.size


def message(*seed, size):
    return random.Random(str(seed)).randbytes(size)


def check(got, expected, what):
    if got != expected:
        print(f"rank {rank} has wrong data in {what}", file=sys.stderr, flush=True)
        world.Abort(1)


def ring(turn, size):
    before, after = (rank - 1) % ranks, (rank + 1) % ranks
    got = bytearray(size)
    world.Sendrecv(message(turn, rank, size=size), dest=after, recvbuf=got, source=before)
    check(got, message(turn, before, size=size), f"a ring of {size} bytes")
    return size


def all_to_all(turn, size):
    got = bytearray(size * ranks)
    world.Alltoall(b"".join(message(turn, rank, to, size=size) for to in range(ranks)), got)
    expected = b"".join(message(turn, source, rank, size=size) for source in range(ranks))
    check(got, expected, f"an all-to-all of {size} bytes")
    return size * (ranks - 1)


received = sum(
    exchange(turn, size)
    for turn in range(int(sys.argv[1]))
    for size in (1, 100, 5_000, 70_000, 1_000_000)
    for exchange in (ring, all_to_all)
)
total = world.reduce(received)
if rank == 0:
    print(f"verified {total} bytes")
