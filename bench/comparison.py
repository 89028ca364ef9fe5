"""Runs the programs of a row in turn, and works out the ratio."""

import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from programs import path_of, run_fabric, run_job, run_perftest, run_ucx, run_verbline
from rows import Row

# The ratio is taken against the fastest "rival". An "aside" is only shown.
Role = Literal["ours", "rival", "aside"]


@dataclass(frozen=True)
class Setup:
    verbline: str
    against: str | None
    perftests: list[tuple[str, str]]  # The label and the path of each.
    fabric: str | None
    cpus: list[str]
    runs: int
    verbose: bool


@dataclass(frozen=True)
class Series:
    """The runs of one program on one row."""

    program: str
    role: Role
    rates: list[float]
    median: float


@dataclass(frozen=True)
class Result:
    """One entry of `rows` in results.json. Our own series is the first."""

    transport: str
    name: str
    size: int
    test: str
    is_job: bool
    target: float | None
    programs: list[Series]
    ratio: float
    met: bool | None


def beside(command: str, name: str) -> Path:
    """The programs of the user jobs are built into the folder of the command."""
    return path_of(command).absolute().with_name(name)


def run_build(command: str, row: Row, cpus: list[str]) -> tuple[float, float]:
    """Runs a build of Verbline, and returns what `run_verbline` does."""
    if row.is_job:
        return run_job(beside(command, "verbline_jobs"), row, cpus), 0
    if row.verbline.startswith("ib_"):
        return run_perftest(command, row, cpus), 0
    return run_verbline(command, row.verbline.split(), row, cpus)


def run_round(setup: Setup, row: Row, number: int) -> Iterator[tuple[str, Role, float]]:
    """Runs each program of the row once. The measuring side has the first core."""
    cpus = [setup.cpus[0], setup.cpus[row.cores - 1]]
    if setup.against:
        builds: list[tuple[str, Role, str]] = [
            ("verbline", "ours", setup.verbline),
            ("other build", "rival", setup.against),
        ]
        for name, role, program in reversed(builds) if number % 2 else builds:
            yield name, role, run_build(program, row, cpus)[0]
        return
    rate, bare_rate = run_build(setup.verbline, row, cpus)
    yield "verbline", "ours", rate
    kind, *call = row.rival.split()
    if kind == "bare":
        yield "bare", "rival", bare_rate
    elif row.is_job:
        for label, perftest in setup.perftests:
            yield label, "rival", run_job(beside(setup.verbline, "ucp_jobs"), row, cpus, perftest)
    elif kind == "verbline":
        yield call[0], "rival", run_verbline(setup.verbline, call, row, cpus)[0]
    else:
        # Encryption is measured against the same test without it. UCX cannot encrypt.
        if kind == "plain":
            plain = replace(row, transport=row.wire)
            rate = run_build(setup.verbline, plain, cpus)[0]
            yield "plain", "rival", rate
        for label, perftest in setup.perftests:
            yield label, "aside" if kind == "plain" else "rival", run_ucx(perftest, call, row, cpus)
    if setup.fabric and row.name == "tag_lat" and kind == "ucx":
        yield "libfabric", "aside", run_fabric(setup.fabric, row, cpus)


def compare(setup: Setup, row: Row) -> Result:
    runs: dict[tuple[str, Role], list[float]] = {}
    for number in range(setup.runs):
        for program, role, rate in run_round(setup, row, number):
            runs.setdefault((program, role), []).append(rate)
            if setup.verbose:
                print(f"  {row}, {program}: {rate:.0f} a second", file=sys.stderr)
    series = [Series(*key, rates, statistics.median(rates)) for key, rates in runs.items()]
    # The runs of one turn meet the same conditions, so a slow drift cancels out. Each rival gets
    # the median of its ratios, and the lowest median counts.
    ratio = min(
        statistics.median(a / b for a, b in zip(series[0].rates, each.rates, strict=True))
        for each in series
        if each.role == "rival"
    )
    target = None if setup.against else row.target
    met = None if target is None else ratio >= target
    test = row.verbline.split()[0]
    return Result(row.transport, row.name, row.size, test, row.is_job, target, series, ratio, met)
