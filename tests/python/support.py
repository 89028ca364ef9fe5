"""Helpers of the tests."""

import asyncio
import os
import subprocess
import sys
import textwrap
import time

import numpy
import pytest

LONG = 3 << 20
PATIENCE = float(os.environ.get("VERBLINE_TEST_PATIENCE", "30"))

needs_own_network = pytest.mark.skipif(
    "VERBLINE_OWN_NETWORK" not in os.environ,
    reason="Dask picks its own addresses; run pytest under scripts/in-own-network",
)


def pattern(size, seed=0):
    return numpy.random.default_rng(seed).integers(0, 256, size, dtype="uint8")


async def started(coroutine):
    """A task that has run until its first wait."""
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    return task


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def start_program(source, *arguments, prefix=()):
    return subprocess.Popen(
        [*prefix, sys.executable, "-X", "dev", "-c", textwrap.dedent(source), *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Returns the output of a program that must end cleanly."""
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, "")
    return output


def run_program(source, *arguments):
    return finish(start_program(source, *arguments))
