#!/usr/bin/python3
"""Runs `verbline bench` in turn with its rivals, or with another build, and reports the ratios."""

import argparse
import os
import re
import signal
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import NoReturn

from comparison import Setup
from programs import RunError, path_of, ucx_label
from report import report
from rows import HERE, all_rows

USAGE = """\
Usage: ./dev bench [OPTION...] [PATTERN...]

Runs the user jobs of bench/jobs.tsv, the rows of bench/targets.tsv and bench/situations.tsv, and
sweeps from 8 bytes to 64 MiB, on Verbline and on its rivals: in turn, over loopback and on the same
two cores. Each turn gives the ratio of our rate to a rival's. A row's ratio is the median of those,
for the rival where that is lowest. It writes results.json, and SVG plots of the sweeps.
The transport "tls" is tcp with encryption. Its rival is plain tcp.

  PATTERN          Only rows whose "TRANSPORT NAME SIZE" matches one of these regular expressions,
                   as in: 'shm stream' 'tag_bw 8$' 'tcp sweep_bw' qp_
  --ucx PATH       A ucx_perftest to compare with; may be repeated (default: the one on PATH).
                   The user jobs use the libraries in ../lib from there.
  --fabric PATH    libfabric's fi_pingpong, to show beside tag_lat (./dev gives the one on PATH)
  --against PATH   Another build of the command, as the only rival. The two take turns to go first.
  --output DIR     Where the results go (default build/bench)
  --runs N         Runs of each program for each row (default 5)
  --cpus A,B       The two cores (default: the first two that this process may use)
  --iterations N   Instead of each row's own count
  --verbline PATH  The command to measure (default build/release/bin/verbline). The user jobs are
                   verbline_jobs and ucp_jobs in its folder.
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
