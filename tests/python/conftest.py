"""Runs the tests that are coroutines, and provides connected workers."""

import asyncio
import inspect
import os

import pytest
import uvloop
from support import PATIENCE

import verbline
from verbline import blocking

if "VERBLINE_OWN_NETWORK" not in os.environ:
    os.environ.setdefault("VERBLINE_INTERFACES", "lo")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a coroutine on a new loop, and fails if a callback of the loop has raised."""
    function = pyfuncitem.obj
    if not inspect.iscoroutinefunction(function):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(function).parameters}
    unhandled = []
    with asyncio.Runner(loop_factory=pyfuncitem.funcargs.get("loop_factory")) as runner:
        runner.get_loop().set_exception_handler(lambda _, details: unhandled.append(details))
        runner.run(asyncio.wait_for(function(**arguments), 2 * PATIENCE))
    assert unhandled == []
    return True


@pytest.fixture(params=[None, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def loop_factory(request):
    return request.param


@pytest.fixture(params=os.environ.get("VERBLINE_TEST_TRANSPORTS", "shm,tcp").split(","))
def context(request):
    return verbline.Context(transports=request.param)


class Pair:
    """`client` belongs to the worker `near`, and `server` to the worker `far`."""

    def __init__(self, context):
        self.context = context

    async def __aenter__(self):
        self.near, self.far = verbline.Worker(self.context), verbline.Worker(self.context)
        self.client = await self.near.connect(self.far.address)
        self.server = await self.far.accept()
        return self

    async def __aexit__(self, *exception):
        self.near.abort()
        self.far.abort()

    def __enter__(self):
        self.near, self.far = blocking.Worker(self.context), blocking.Worker(self.context)
        self.client = self.near.connect(self.far.address)
        self.server = self.far.accept()
        return self

    def __exit__(self, *exception):
        self.near.abort()
        self.far.abort()


@pytest.fixture
def pair(context, loop_factory):
    """Enter it with `async with`."""
    return Pair(context)


@pytest.fixture
def threads(context):
    """A pair of blocking workers."""
    with Pair(context) as connected:
        yield connected
