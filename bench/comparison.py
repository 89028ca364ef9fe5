"""Runs the programs of a row in turn, and works out the ratio."""

import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from programs import run_fabric, run_ucx, run_verbline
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
    target: float | None
    programs: list[Series]
    ratio: float
    met: bool | None


def run_round(setup: Setup, row: Row, number: int) -> Iterator[tuple[str, Role, float]]:
    """Runs each program of the row once. The measuring side has the first core."""
    cpus = [setup.cpus[0], setup.cpus[row.cores - 1]]
    if setup.against:
        builds: list[tuple[str, Role, str]] = [
            ("verbline", "ours", setup.verbline),
            ("other build", "rival", setup.against),
        ]
        for name, role, program in reversed(builds) if number % 2 else builds:
            yield name, role, run_verbline(program, row.verbline.split(), row, cpus)[0]
        return
    rate, bare_rate = run_verbline(setup.verbline, row.verbline.split(), row, cpus)
    yield "verbline", "ours", rate
    kind, *call = row.rival.split()
    if kind == "bare":
        yield "bare", "rival", bare_rate
    elif kind == "verbline":
        yield call[0], "rival", run_verbline(setup.verbline, call, row, cpus)[0]
    else:
        # Encryption is measured against the same test without it. UCX cannot encrypt.
        if kind == "plain":
            plain = replace(row, transport=row.wire)
            rate = run_verbline(setup.verbline, row.verbline.split(), plain, cpus)[0]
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
    ours = series[0]
    best = max((each for each in series if each.role == "rival"), key=lambda each: each.median)
    if setup.against or best.program == "plain":
        # The two runs of a pair meet the same conditions, so a slow drift cancels out.
        ratio = statistics.median(a / b for a, b in zip(ours.rates, best.rates, strict=True))
    else:
        ratio = ours.median / best.median
    target = None if setup.against else row.target
    met = None if target is None else ratio >= target
    test = row.verbline.split()[0]
    return Result(row.transport, row.name, row.size, test, target, series, ratio, met)
