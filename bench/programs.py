"""Runs one benchmark program on one row. Every rate is in operations a second."""

import contextlib
import json
import random
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rows import Row

RUN_LIMIT_SECONDS = 300


class RunError(Exception):
    """A program is missing, or gave no figure."""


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
    is_encrypted = row.transport == "tls"
    command = ["env", f"VERBLINE_ENCRYPTION={'required' if is_encrypted else 'auto'}", program]
    command += ["bench", *call, "--transport", row.wire, "--size", str(row.size)]
    command += ["--iterations", str(row.iterations), "--cpus", ",".join(cpus), "--json"]
    report = json.loads(output_of("verbline", row, command))
    if not report["verified"]:
        raise RunError(f"verbline failed on {row}: the data was not verified")
    if is_encrypted and not report.get("encrypted"):
        raise RunError(f"verbline failed on {row}: the connection was not encrypted")
    rate = 1e6 / report["p99_us"] if row.figure == "p99" else report["mmsg_per_s"] * 1e6
    return rate, rate * report.get("bare_gb_per_s", 0) / report["gb_per_s"]


def run_ucx(program: str, call: list[str], row: Row, cpus: list[str]) -> float:
    """The default windows of ucx_perftest are those of targets.tsv."""
    start = ["env", f"UCX_TLS={row.wire}", program]
    options = ["-s", str(row.size), "-n", str(row.iterations), "-w", str(row.iterations // 10 + 1)]
    options += ["-f", "-v", *call[1:], *(["-R", "99"] if row.figure == "p99" else [])]
    with serving([*start, "-p", "PORT", "-c", cpus[1]]) as port:
        client = [*start, "127.0.0.1", "-p", port, "-c", cpus[0], "-t", call[0], *options]
        output = output_of(program, row, client)
    # The second column is a percentile of the latency, and the eighth the overall message rate.
    if row.figure == "p99":
        return 1e6 / last_figure(program, row, output, ",", 1)
    return last_figure(program, row, output, ",", 7)


def run_job(program: Path, row: Row, cpus: list[str], perftest: str | None = None) -> float:
    """Runs a user job. The program on UCP gets the libraries that `perftest` was installed with."""
    command = ["env", f"UCX_TLS={row.wire}"]
    if perftest:
        command.append(f"LD_LIBRARY_PATH={path_of(perftest).resolve().parent.parent / 'lib'}")
    command += [str(program), row.name, row.wire, str(row.size), str(row.iterations), *cpus]
    return last_figure(program.name, row, output_of(program.name, row, command), None, 0)


def run_perftest(verbline: str, row: Row, cpus: list[str]) -> float:
    """Runs a program of perftest under `verbline run`. Each side may use both cores."""
    tool, *options = row.verbline.split()
    start = ["taskset", "-c", ",".join(cpus), verbline, "run", "--", tool, *options, "--CPU-freq"]
    start += ["-s", str(row.size), "-n", str(row.iterations)]
    with serving([*start, "-p", "PORT"]) as port:
        output = output_of(tool, row, [*start, "-p", port, "127.0.0.1"])
    # The sixth column is the mean microseconds one way, and the fifth the millions a second.
    if tool.endswith("_lat"):
        return 1e6 / last_figure(tool, row, output, None, 5)
    return 1e6 * last_figure(tool, row, output, None, 4)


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
