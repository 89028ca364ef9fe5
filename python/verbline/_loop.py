"""Runs a worker on an asyncio loop, and makes coroutines of its operations."""

from __future__ import annotations

import asyncio
import contextvars
import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, overload

from . import _native

if TYPE_CHECKING:
    from ._objects import Wrapper

P = ParamSpec("P")
SelfT = TypeVar("SelfT", bound="Wrapper[Any]")
ValueT = TypeVar("ValueT")
WrappedT = TypeVar("WrappedT")


class LoopDriver:
    """Gives a worker turns on the running loop, and wakes the tasks that wait for it."""

    __slots__ = ("_context", "_is_scheduled", "_loop", "_native", "_waits")

    def __init__(self, native: _native.Worker) -> None:
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            raise RuntimeError(
                "a verbline.Worker needs a running event loop; make it in a coroutine, "
                "or use verbline.blocking.Worker"
            ) from None
        self._native = native
        self._waits: dict[int, tuple[asyncio.Future[None], _native.Operation[Any]]] = {}
        self._context = contextvars.Context()
        self._loop.add_reader(native.event_fd(), self._on_readable)
        self._schedule()

    def prepare(self) -> None:
        """Call this before an operation starts, which leaves the worker in need of a turn."""
        if asyncio.get_running_loop() is not self._loop:
            raise RuntimeError(
                "this worker belongs to another event loop: that of another thread, of an earlier "
                "asyncio.run or of the parent process; make a worker for each loop"
            )
        if not self._is_scheduled:
            self._schedule()

    async def wait(self, operation: _native.Operation[Any], ticket: int) -> None:
        """Wait until a turn reports the ticket of `operation`."""
        future = self._loop.create_future()
        try:
            self._waits[ticket] = (future, operation)
            await future
        finally:
            self._waits.pop(ticket, None)

    def abort(self) -> None:
        """Destroy the worker. That fails its operations, and the next turn wakes their tasks."""
        if not self._native.is_open():
            return
        if self._loop.is_running() and asyncio._get_running_loop() is not self._loop:
            raise RuntimeError("this worker belongs to the event loop of another thread")
        self._loop.remove_reader(self._native.event_fd())
        self._native.abort()
        if not self._is_scheduled and not self._loop.is_closed():
            self._schedule()

    def _schedule(self) -> None:
        self._loop.call_soon(self._take_turn, context=self._context)
        self._is_scheduled = True

    def _on_readable(self) -> None:
        if not self._is_scheduled:
            self._take_turn()

    def _take_turn(self) -> None:
        try:
            self._is_scheduled = False
            ended, is_armed = self._native.turn()
            self._wake(ended)
            if not is_armed:
                self._schedule()
        except BaseException:
            # A signal handler has raised, and the program may well run the loop again.
            if self._native.is_open():
                self._schedule()
                self._wake(
                    [t for t, (_, operation) in self._waits.items() if operation.has_ended()]
                )
            raise

    def _wake(self, tickets: list[int]) -> None:
        for ticket in tickets:
            wait = self._waits.get(ticket)
            if wait is not None and not wait[0].done():
                wait[0].set_result(None)


@overload
def awaited(
    start: Callable[Concatenate[SelfT, P], _native.Operation[ValueT]],
) -> Callable[Concatenate[SelfT, P], Coroutine[Any, Any, ValueT]]: ...
@overload
def awaited(
    start: Callable[Concatenate[SelfT, P], _native.Operation[ValueT]],
    wrap: Callable[[ValueT, Any], WrappedT],
) -> Callable[Concatenate[SelfT, P], Coroutine[Any, Any, WrappedT]]: ...
def awaited(start: Callable[..., Any], wrap: Callable[..., Any] | None = None) -> object:
    """Make a coroutine method of a function of `_operations`. `wrap` is the class of its result."""

    @functools.wraps(start)
    async def method(self: Wrapper[Any], *args: object, **kwargs: object) -> object:
        driver: LoopDriver = self._driver
        driver.prepare()
        operation = start(self, *args, **kwargs)
        try:
            if ticket := operation.poll():
                await driver.wait(operation, ticket)
        except BaseException:
            operation.discard()
            raise
        return operation.take() if wrap is None else wrap(operation.take(), driver)

    return method
