#!/usr/bin/python3
"""Runs `verbline bench` in turn with its rivals, or with another build, and reports the ratios."""

import argparse
import contextlib
import csv
import json
import os
import platform
import random
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, NoReturn

import pygal

HERE = Path(__file__).resolve().parent
RUN_LIMIT_SECONDS = 300

# The ratio is taken against the fastest "rival". An "aside" is only shown.
Role = Literal["ours", "rival", "aside"]


class RunError(Exception):
    """A program is missing, or gave no figure."""


# The rows


@dataclass(frozen=True)
class Row:
    """One line of the comparison. The fields are the columns of situations.tsv."""

    transport: str
    name: str
    size: int
    iterations: int
    cores: int
    figure: str  # "mean" or "p99"
    verbline: str  # A test of `verbline bench`, with its options.
    rival: str  # "bare", or "ucx" or "verbline" with a test and its options.
    target: float | None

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
    added = {"name": cells["test"], "verbline": call, "rival": f"ucx {cells['ucx_test']}"}
    return row_from(cells | added | {"cores": "2", "figure": "mean"})


def sweep(
    transport: str, test: str, nanoseconds: int, bytes_a_nanosecond: int, sizes: list[int]
) -> Iterator[Row]:
    """The two figures are a rough cost of one operation, by which each run takes about 0.15 s."""
    name = test.replace("tag_", "sweep_")
    for size in sorted(sizes):
        iterations = max(10, 150_000_000 // (nanoseconds + size // bytes_a_nanosecond))
        yield Row(transport, name, size, iterations, 2, "mean", test, f"ucx {test}", 0.9)


def all_rows() -> list[Row]:
    powers_of_two = [2**power for power in range(3, 27)]
    powers_of_four = [8] + [2**power for power in range(4, 27, 2)]
    return [
        *map(target_row_from, read_table("targets.tsv")),
        *map(row_from, read_table("situations.tsv")),
        # Each sweep also has the first size past each of its transport's thresholds.
        *sweep("shm", "tag_bw", 80, 10, [*powers_of_two, 49, 32769]),
        *sweep("shm", "tag_lat", 600, 4, [*powers_of_four, 49, 32768, 32769]),
        *sweep("tcp", "tag_bw", 2000, 3, [*powers_of_two, 262145]),
        *sweep("tcp", "tag_lat", 12000, 1, [*powers_of_four, 262145]),
    ]


# The programs. Every rate is in operations a second.


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def output_of(name: str, row: Row, command: Sequence[str]) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=RUN_LIMIT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise RunError(f"{name} failed on {row}: no end after {RUN_LIMIT_SECONDS} s") from None
    if done.returncode != 0:
        raise RunError(f"{name} failed on {row}: {last_line(done.stdout + done.stderr)}")
    return done.stdout


def comes_to_listen(server: "subprocess.Popen[bytes]", port: str) -> bool:
    deadline = time.monotonic() + 10
    while server.poll() is None and time.monotonic() < deadline:
        sockets = subprocess.check_output(["ss", "-Hltnp", f"sport = :{port}"], text=True)
        if f"pid={server.pid}," in sockets:
            return True
        time.sleep(0.02)
    return False


@contextlib.contextmanager
def serving(command: Sequence[str]) -> Iterator[str]:
    """Runs a server, in whose command the word PORT stands for the port, and yields that port.

    Neither rival can pick a port, so this tries some until the server itself listens on one.
    """
    with tempfile.TemporaryFile("w+") as log:
        for _ in range(5):
            port = str(random.randrange(20000, 30000))
            call = [port if word == "PORT" else word for word in command]
            with subprocess.Popen(call, stdout=log, stderr=log) as server:
                try:
                    if comes_to_listen(server, port):
                        yield port
                        return
                finally:
                    server.terminate()
        log.seek(0)
        raise RunError(f"'{' '.join(command)}' did not start: {last_line(log.read())}")


def last_figure(name: str, row: Row, output: str, separator: str | None, column: int) -> float:
    """Reads a column of the last line of figures in a rival's output."""
    for line in reversed(output.splitlines()):
        cells = line.split(separator)
        if re.match(r" *\d", line) and len(cells) > column and float(cells[column]) > 0:
            return float(cells[column])
    raise RunError(f"{name} failed on {row}: {last_line(output)}")


def run_verbline(program: str, call: list[str], row: Row, cpus: list[str]) -> tuple[float, float]:
    """Returns the rate, and the rate of the test's bare loop, or 0 if it has none."""
    command = [program, "bench", *call, "--transport", row.transport, "--size", str(row.size)]
    command += ["--iterations", str(row.iterations), "--cpus", ",".join(cpus), "--json"]
    report = json.loads(output_of("verbline", row, command))
    if not report["verified"]:
        raise RunError(f"verbline failed on {row}: the data was not verified")
    rate = 1e6 / report["p99_us"] if row.figure == "p99" else report["mmsg_per_s"] * 1e6
    return rate, rate * report.get("bare_gb_per_s", 0) / report["gb_per_s"]


def run_ucx(program: str, call: list[str], row: Row, cpus: list[str]) -> float:
    """The default windows of ucx_perftest are those of targets.tsv."""
    start = ["env", f"UCX_TLS={row.transport}", program]
    options = ["-s", str(row.size), "-n", str(row.iterations), "-w", str(row.iterations // 10 + 1)]
    options += ["-f", "-v", *call[1:], *(["-R", "99"] if row.figure == "p99" else [])]
    with serving([*start, "-p", "PORT", "-c", cpus[1]]) as port:
        client = [*start, "127.0.0.1", "-p", port, "-c", cpus[0], "-t", call[0], *options]
        output = output_of(program, row, client)
    # The second column is a percentile of the latency, and the eighth the overall message rate.
    if row.figure == "p99":
        return 1e6 / last_figure(program, row, output, ",", 1)
    return last_figure(program, row, output, ",", 7)


def run_fabric(program: str, row: Row, cpus: list[str]) -> float:
    options = ["-m", "tagged", "-e", "rdm", "-S", str(row.size), "-I", str(row.iterations)]
    options += ["-p", "shm"] if row.transport == "shm" else ["-p", "tcp;ofi_rxm", "-d", "lo"]
    with serving(["taskset", "-c", cpus[1], program, "-B", "PORT", *options]) as port:
        client = ["taskset", "-c", cpus[0], program, "-P", port, *options, "127.0.0.1"]
        output = output_of(program, row, client)
    # The seventh column is the microseconds of one message.
    return 1e6 / last_figure(program, row, output, None, 6)


def path_of(program: str) -> Path:
    path = shutil.which(program)
    if path is None:
        raise RunError(f"cannot find the program '{program}'")
    return Path(path)


def ucx_label(perftest: str, number: int) -> str:
    """Names a ucx_perftest by the version that the ucx_info beside it gives."""
    info = path_of(perftest).absolute().with_name("ucx_info")
    said = subprocess.check_output([info, "-v"], text=True) if info.exists() else ""
    version = re.search(r"\d+\.\d+\.\d+", said)
    return f"UCX {version[0]}" if version else f"UCX #{number}"


# The comparison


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
        for label, perftest in setup.perftests:
            yield label, "rival", run_ucx(perftest, call, row, cpus)
    if setup.fabric and row.name == "tag_lat":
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
    if setup.against:
        # The two runs of a pair meet the same conditions, so a slow drift cancels out.
        ratio = statistics.median(a / b for a, b in zip(ours.rates, best.rates, strict=True))
    else:
        ratio = ours.median / best.median
    target = None if setup.against else row.target
    met = None if target is None else ratio >= target
    test = row.verbline.split()[0]
    return Result(row.transport, row.name, row.size, test, target, series, ratio, met)


# The report


def print_columns(*cells: str) -> None:
    print("{:<24} {:>13} {:>6} {:>6} {:<6}  {}".format(*cells), flush=True)


def figure(result: Result, rate: float) -> str:
    """A rate in the unit that suits its row."""
    if result.test.endswith("_lat"):
        return f"{1e6 / rate:.3f} us"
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
    (folder / "results.json").write_text(json.dumps(document, indent=2) + "\n")
    for points in sweeps.values():
        plot_sweep(points, folder)
    print(f"The results are in {folder}")


# The command line

USAGE = """\
Usage: ./dev bench [OPTION...] [PATTERN...]

Runs the rows of bench/targets.tsv and bench/situations.tsv, and sweeps from 8 bytes to 64 MiB, with
`verbline bench` and with its rivals: in turn, over loopback and on the same two cores. The ratio is
our median rate over that of the fastest rival. It writes results.json, and SVG plots of the sweeps.

  PATTERN          Only rows whose "TRANSPORT NAME SIZE" matches one of these regular expressions,
                   as in: 'shm tag_bw 8$' 'tcp sweep_bw' qp_
  --ucx PATH       A ucx_perftest to compare with; may be repeated (default: the one on PATH)
  --fabric PATH    libfabric's fi_pingpong, to show beside tag_lat (./dev gives the one on PATH)
  --against PATH   Another build of the command, as the only rival. The two take turns to go first,
                   and the ratio is the median of the ratios of the pairs of runs.
  --output DIR     Where the results go (default build/bench)
  --runs N         Runs of each program for each row (default 5)
  --cpus A,B       The two cores (default: the first two that this process may use)
  --iterations N   Instead of each row's own count
  --verbline PATH  The command to measure (default build/release/bin/verbline)
  --verbose        Print the figure of each run on standard error
  --list           Print the rows in the columns of bench/situations.tsv, and run nothing

Exit status: 0 even if a target is missed, 1 if a run fails, 2 for a wrong call.
"""


class Parser(argparse.ArgumentParser):
    def format_help(self) -> str:
        return USAGE

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"compare: {message}; see --help\n")


def parse_count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,14}", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def parse_cpus(text: str) -> list[str]:
    if not re.fullmatch(r"\d+,\d+", text) or len(set(map(int, text.split(",")))) != 2:
        raise argparse.ArgumentTypeError(f"'{text}' is not two different CPUs, such as 0,1")
    return text.split(",")


def parse_pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}': {error}") from None


def make_parser() -> Parser:
    build = HERE.parent / "build"
    parser = Parser(usage=USAGE, allow_abbrev=False)
    parser.add_argument("patterns", nargs="*", type=parse_pattern, metavar="PATTERN")
    rivals = parser.add_mutually_exclusive_group()
    rivals.add_argument("--ucx", action="append")
    rivals.add_argument("--against")
    parser.add_argument("--fabric")
    parser.add_argument("--output", type=Path, default=build / "bench")
    parser.add_argument("--runs", type=parse_count, default=5)
    parser.add_argument("--cpus", type=parse_cpus)
    parser.add_argument("--iterations", type=parse_count)
    parser.add_argument("--verbline", default=str(build / "release/bin/verbline"))
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--list", action="store_true")
    return parser


def make_setup(options: argparse.Namespace) -> Setup:
    perftests = [] if options.against else options.ucx or ["ucx_perftest"]
    fabric = None if options.against else options.fabric
    for program in (options.verbline, options.against, fabric, "ss"):
        if program:
            path_of(program)
    cpus = options.cpus or [str(cpu) for cpu in sorted(os.sched_getaffinity(0))[:2]]
    if len(cpus) < 2:
        raise RunError("the comparison needs two cores")
    return Setup(
        verbline=options.verbline,
        against=options.against,
        perftests=[(ucx_label(path, number), path) for number, path in enumerate(perftests, 1)],
        fabric=fabric,
        cpus=cpus,
        runs=options.runs,
        verbose=options.verbose,
    )


def main() -> None:
    parser = make_parser()
    options = parser.parse_intermixed_args()
    rows = [
        replace(row, iterations=options.iterations or row.iterations)
        for row in all_rows()
        if not options.patterns or any(pattern.search(str(row)) for pattern in options.patterns)
    ]
    if not rows:
        parser.error("no row matches")
    if options.list:
        for row in rows:
            print(*("-" if cell is None else cell for cell in asdict(row).values()), sep="\t")
        return
    os.environ.update(VERBLINE_INTERFACES="lo", UCX_NET_DEVICES="lo", FI_TCP_IFACE="lo")
    os.environ.update(UCX_WARN_UNUSED_ENV_VARS="n", LC_ALL="C")
    # Leaving by an exception stops the server that is running.
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        report(make_setup(options), rows, options.output)
    except (RunError, OSError) as error:
        sys.exit(f"compare: {error}")


if __name__ == "__main__":
    main()
