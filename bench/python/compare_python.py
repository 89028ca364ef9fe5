"""Runs the Python package in turn with its peers, and prints the ratios of their rates.

Each turn gives the ratio of a program's rate to that of the fastest peer in that turn. The figures
are medians. Run it in a network namespace, as `./dev bench-python` does.
"""

import argparse
import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
PATIENCE = 60


@dataclass(frozen=True)
class Row:
    name: str
    script: str
    job: str
    show: Callable[[float], str]
    ours: tuple[str, ...]
    peers: tuple[str, ...]


MESSAGE_PROGRAMS = (
    (
        "verbline asyncio",
        "verbline uvloop",
        "verbline blocking",
        "verbline allocated",
        "verbline uvloop tcp",
    ),
    (
        *("pyzmq ipc", "pyzmq tcp"),
        *("streams asyncio unix", "streams uvloop unix", "streams uvloop tcp"),
        *("ucxx asyncio thread", "ucxx uvloop blocking", "ucxx uvloop polling", "ucxx core"),
    ),
)
ARRAY = 64 << 20
ROWS = [
    Row("round trips", "messages.py", "8", lambda rate: f"{1e6 / rate:.1f} us", *MESSAGE_PROGRAMS),
    Row(
        "64 MiB arrays",
        "messages.py",
        str(ARRAY),
        lambda rate: f"{rate * ARRAY / 1e9:.2f} GB/s",
        *MESSAGE_PROGRAMS,
    ),
    *(
        Row(
            f"pages {job}",
            "pages.py",
            job,
            lambda rate: f"{rate / 1e9:.2f} GB/s",
            ("verbline allocated", "verbline numpy"),
            ("nixl", "mooncake"),
        )
        for job in ("read", "write")
    ),
    *(
        Row(
            f"dask {job}",
            "dask_job.py",
            job,
            lambda rate: f"{1 / rate:.3f} s",
            ("verbline", "verbline encrypted"),
            ("tcp",),
        )
        for job in ("replicate", "gather", "rechunk", "p2p", "transpose")
    ),
]


def run(row: Row, program: str, peers_python: str) -> float:
    """The rate of one run. Raises `RuntimeError` if the program fails."""
    is_dask = row.script == "dask_job.py"
    python = sys.executable if is_dask or program in row.ours else peers_python
    command = [python, str(HERE / row.script), program, row.job]
    with contextlib.ExitStack() as stack:
        env = {**os.environ, "TMPDIR": stack.enter_context(tempfile.TemporaryDirectory())}
        if not is_dask:
            server = stack.enter_context(
                subprocess.Popen(
                    ["timeout", str(PATIENCE), *command],
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    text=True,
                    env=env,
                )
            )
            stack.callback(server.terminate)
            lines = (line for line in server.stdout or () if line.startswith("address "))
            if (line := next(lines, None)) is None:
                raise RuntimeError("its server did not start")
            command.append(line.split()[1])
        client = subprocess.run(
            ["timeout", str(PATIENCE), *command],
            capture_output=True,
            text=True,
            check=False,
            env=env,
        )
    rate = re.search(r"^rate (\S+)$", client.stdout, re.MULTILINE)
    if client.returncode != 0 or rate is None:
        raise RuntimeError(f"exit status {client.returncode}: {client.stderr.strip()[-300:]}")
    return float(rate[1])


def compare(row: Row, turns: int, pattern: str, peers_python: str) -> bool:
    """Prints the row's figures, and returns whether every program ran."""
    programs = [p for p in row.ours + row.peers if re.search(pattern, f"{row.name}: {p}")]
    rates: dict[str, list[float]] = {program: [] for program in programs}
    for _ in range(turns):
        for program in list(rates):
            try:
                rates[program].append(run(row, program, peers_python))
            except RuntimeError as error:
                print(f"{row.name}: {program} FAILED: {error}", flush=True)
                del rates[program]
    peers = [rates[peer] for peer in row.peers if peer in rates]
    fastest = [max(turn) for turn in zip(*peers, strict=True)]
    for program, own in rates.items():
        line = f"{row.name:<16}{program:<24}{row.show(statistics.median(own)):>12}"
        if program in row.ours and fastest:
            ratios = [rate / best for rate, best in zip(own, fastest, strict=True)]
            line += f"{statistics.median(ratios):8.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line, flush=True)
    return len(rates) == len(programs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-python", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help='selects by "ROW: PROGRAM"')
    parser.add_argument("--runs", type=int, default=5, help="the number of turns")
    parser.add_argument("--peers", required=True, help="an interpreter that has the peers")
    options = parser.parse_args()
    ran = [compare(row, options.runs, options.pattern, options.peers) for row in ROWS]
    sys.exit(0 if all(ran) else 1)


if __name__ == "__main__":
    main()
