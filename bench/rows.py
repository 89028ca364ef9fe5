"""The rows of the comparison: those of the three tables, and the sweeps."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent

# No user job, and no size of a sweep, may be slower than this ratio.
FLOOR = 0.95
# The target for the geometric mean of the user jobs.
JOBS_TARGET = 1.7


@dataclass(frozen=True)
class Row:
    """One line of the comparison. The fields are the columns of situations.tsv."""

    transport: str  # "tls" is tcp with encryption.
    name: str
    size: int
    iterations: int
    cores: int
    figure: str  # "mean" or "p99"
    verbline: str  # A user job, a test of `verbline bench` or a program of perftest, with options.
    # "ucp" for a user job; "bare"; or "ucx", "verbline" or "plain" with a test and its options.
    rival: str
    target: float | None

    @property
    def wire(self) -> str:
        """The transport as the programs name it."""
        return "tcp" if self.transport == "tls" else self.transport

    @property
    def is_job(self) -> bool:
        return self.rival == "ucp"

    def __str__(self) -> str:
        return f"{self.transport} {self.name} {self.size}"


def read_table(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((HERE / name).read_text().splitlines(), delimiter="\t"))


def row_from(cells: dict[str, str]) -> Row:
    return Row(
        transport=cells["transport"],
        name=cells["name"],
        size=int(cells["size"]),
        iterations=int(cells["iterations"]),
        cores=int(cells["cores"]),
        figure=cells["figure"],
        verbline=cells["verbline"],
        rival=cells["rival"],
        target=None if cells["ratio"] == "-" else float(cells["ratio"]),
    )


def target_row_from(cells: dict[str, str]) -> Row:
    call = f"{cells['test']} --window {cells['window']} --memory {cells['memory']}"
    is_allocated_message = cells["test"].startswith("tag_") and cells["memory"] == "shared"
    name = cells["test"] + ("_shared" if is_allocated_message else "")
    added = {"name": name, "verbline": call, "rival": f"ucx {cells['ucx_test']}"}
    return row_from(cells | added | {"cores": "2", "figure": "mean"})


def job_row_from(cells: dict[str, str]) -> Row:
    added = {"name": cells["job"], "verbline": cells["job"], "rival": "ucp", "ratio": str(FLOOR)}
    return row_from(cells | added | {"cores": "2", "figure": "mean"})


def sweep(
    transport: str, test: str, nanoseconds: int, bytes_a_nanosecond: int, sizes: list[int]
) -> Iterator[Row]:
    """The two figures are a rough cost of one operation, by which each run takes about 0.15 s."""
    name = test.replace("tag_", "sweep_")
    for size in sorted(sizes):
        iterations = max(10, 150_000_000 // (nanoseconds + size // bytes_a_nanosecond))
        yield Row(transport, name, size, iterations, 2, "mean", test, f"ucx {test}", FLOOR)


def all_rows() -> list[Row]:
    powers_of_two = [2**power for power in range(3, 27)]
    powers_of_four = [8] + [2**power for power in range(4, 27, 2)]
    return [
        *map(job_row_from, read_table("jobs.tsv")),
        *map(target_row_from, read_table("targets.tsv")),
        *map(row_from, read_table("situations.tsv")),
        # Each sweep also has the first size past each of its transport's thresholds.
        *sweep("shm", "tag_bw", 80, 10, [*powers_of_two, 49, 32769]),
        *sweep("shm", "tag_lat", 600, 4, [*powers_of_four, 49, 32768, 32769]),
        *sweep("tcp", "tag_bw", 2000, 3, [*powers_of_two, 262145]),
        *sweep("tcp", "tag_lat", 12000, 1, [*powers_of_four, 262145]),
    ]
