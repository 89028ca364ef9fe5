"""Prints the results of the comparison, and writes them as JSON and as plots."""

import json
import platform
import re
import statistics
from dataclasses import asdict
from pathlib import Path

import pygal
from comparison import Result, Setup, compare
from rows import JOBS_TARGET, Row

BATCH_PAGES = 128  # As in jobs/job.hpp.


def print_columns(*cells: str) -> None:
    print("{:<26} {:>13} {:>6} {:>6} {:<6}  {}".format(*cells), flush=True)


def figure(result: Result, rate: float) -> str:
    """A rate in the unit that suits its row."""
    if result.test.endswith("_lat") or result.test in ("round_trip", "requests"):
        return f"{1e6 / rate:.3f} us"
    if result.test.startswith("page_"):
        return f"{rate * BATCH_PAGES * result.size / 1e9:.2f} GB/s"
    if result.test == "pages":
        return f"{1e3 / rate:.2f} ms"
    if result.size < 1024:
        return f"{rate / 1e6:.3f} M/s"
    return f"{rate * result.size / 1e9:.2f} GB/s"


def print_result(result: Result) -> None:
    ours, *others = result.programs
    print_columns(
        f"{result.transport} {result.name} {result.size}",
        figure(result, ours.median),
        f"{result.ratio:.2f}",
        "-" if result.target is None else f"{result.target:g}",
        {True: "met", False: "MISSED", None: ""}[result.met],
        ", ".join(f"{each.program}: {figure(result, each.median)}" for each in others),
    )


def plot_sweep(results: list[Result], folder: Path) -> None:
    """Draws the results of one sweep on one transport, with a line for each program."""
    first = results[0]
    is_bandwidth = first.name == "sweep_bw"
    subject = "32 in flight" if is_bandwidth else "half a round trip"
    sizes = {"8": 3, "64": 6, "1K": 10, "8K": 13, "64K": 16, "1M": 20, "8M": 23, "64M": 26}
    lines: dict[str, list[tuple[int, float]]] = {}
    for result in results:
        for series in result.programs:
            value = series.median * result.size / 1e9 if is_bandwidth else 1e6 / series.median
            lines.setdefault(series.program, []).append((result.size, value))
    values = [value for points in lines.values() for _, value in points]
    ticks = [digit * 10.0**power for power in range(-6, 9) for digit in (1, 2, 5)]
    chart = pygal.XY(
        title=f"Tagged messages, {subject}, on {first.transport}",
        x_title="bytes",
        y_title="GB/s" if is_bandwidth else "microseconds",
        x_labels=[{"label": label, "value": 2**power} for label, power in sizes.items()],
        y_labels=[tick for tick in ticks if min(values) / 2.5 < tick < max(values) * 2.5],
        value_formatter=lambda value: f"{value:g}",
        logarithmic=True,
        legend_at_bottom=True,
        width=720,
        height=400,
        explicit_size=True,
        style=pygal.style.Style(background="white", font_family="sans-serif"),
        js=[],
    )
    for program, points in lines.items():
        chart.add(program, points)
    chart.render_to_file(folder / f"{first.transport}-{first.name.replace('_', '-')}.svg")


def report(setup: Setup, rows: list[Row], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = model[1] if model else "this machine"
    cpus = ",".join(setup.cpus)
    print(f"Median of {setup.runs}, on CPUs {cpus} of {processor}")
    print_columns("row", "verbline", "ratio", "target", "", "against")
    results = []
    sweeps: dict[tuple[str, str], list[Result]] = {}
    for row in rows:
        results.append(compare(setup, row))
        print_result(results[-1])
        if row.name.startswith("sweep_"):
            sweeps.setdefault((row.transport, row.name), []).append(results[-1])
    about = {"processor": processor, "kernel": platform.release(), "cpus": cpus, "runs": setup.runs}
    document = about | {"rows": [asdict(result) for result in results]}
    if ratios := [result.ratio for result in results if result.is_job]:
        mean = document["jobs_mean"] = statistics.geometric_mean(ratios)
        target = "" if setup.against else f" (target {JOBS_TARGET:g})"
        print(f"Geometric mean of {len(ratios)} user jobs: {mean:.2f}{target}")
    (folder / "results.json").write_text(json.dumps(document, indent=2) + "\n")
    for points in sweeps.values():
        plot_sweep(points, folder)
    print(f"The results are in {folder}")
