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

    __slots__ = ("_context", "_fd", "_futures", "_loop", "_native", "is_scheduled")

    def __init__(self, native: _native.Worker) -> None:
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            raise RuntimeError(
                "a verbline.Worker needs a running event loop; make it in a coroutine, "
                "or use verbline.blocking.Worker"
            ) from None
        self._native = native
        self._futures: dict[int, asyncio.Future[None]] = {}
        self._context = contextvars.Context()
        self._fd: int | None = native.event_fd()
        self._loop.add_reader(self._fd, self._on_readable)
        self.schedule()

    def schedule(self) -> None:
        """Ask for a turn. The event fd is of no use until a turn has armed the worker again."""
        self._check_loop()
        self._loop.call_soon(self._take_turn, context=self._context)
        self.is_scheduled = True

    async def wait(self, operation: _native.Operation[Any], ticket: int) -> None:
        """Wait for the ticket of `operation`. If the wait is interrupted, undo the operation."""
        try:
            self._check_loop()
            future = self._futures[ticket] = self._loop.create_future()
            await future
        except BaseException:
            self._futures.pop(ticket, None)
            operation.discard()
            raise

    def abort(self) -> None:
        """Destroy the worker, and wake the tasks whose operations that has failed."""
        if self._fd is None or not self._native.is_open():
            return
        if self._loop.is_running():
            self._native.check_thread()
        self._loop.remove_reader(self._fd)
        self._fd = None
        self._native.abort()
        if not self._loop.is_closed():
            self._take_turn()

    def _check_loop(self) -> None:
        if asyncio.get_running_loop() is not self._loop:
            raise RuntimeError("this worker belongs to another event loop; make one for each loop")

    def _on_readable(self) -> None:
        if not self.is_scheduled:
            self._take_turn()

    def _take_turn(self) -> None:
        self.is_scheduled = False
        ended, is_armed = self._native.turn()
        for ticket in ended:
            future = self._futures.pop(ticket, None)
            if future is not None and not future.done():
                future.set_result(None)
        if not is_armed:
            self._loop.call_soon(self._take_turn, context=self._context)
            self.is_scheduled = True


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
        operation = start(self, *args, **kwargs)
        driver: LoopDriver = self._driver
        if not driver.is_scheduled:
            try:
                driver.schedule()
            except BaseException:
                operation.discard()
                raise
        if ticket := operation.poll():
            await driver.wait(operation, ticket)
        return operation.take() if wrap is None else wrap(operation.take(), driver)

    return method
