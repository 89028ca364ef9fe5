"""Makes blocking calls and handles of operations."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from . import _native
from ._closing import Closing
from ._errors import TimeoutError

if TYPE_CHECKING:
    from ._objects import Wrapper

P = ParamSpec("P")
SelfT = TypeVar("SelfT", bound="Wrapper[Any]")
ValueT = TypeVar("ValueT")
WrappedT = TypeVar("WrappedT")

_Wrap = Callable[[Any, None], Any]

# The arguments with which `blocking` has made each method.
_methods: dict[object, tuple[Callable[..., _native.Operation[Any]], _Wrap | None]] = {}


@overload
def blocking(
    start: Callable[Concatenate[SelfT, P], _native.Operation[ValueT]],
) -> Callable[Concatenate[SelfT, P], ValueT]: ...
@overload
def blocking(
    start: Callable[Concatenate[SelfT, P], _native.Operation[ValueT]],
    wrap: Callable[[ValueT, Any], WrappedT],
) -> Callable[Concatenate[SelfT, P], WrappedT]: ...
def blocking(start: Callable[..., Any], wrap: _Wrap | None = None) -> object:
    """Make a blocking method of a function of `_operations`. `wrap` is the class of its result."""

    @functools.wraps(start)
    def method(self: Wrapper[Any], *args: object, **kwargs: object) -> object:
        # The operation has no name, so an exception drops it at once, which cancels it.
        value = start(self, *args, **kwargs).finish()
        return value if wrap is None else wrap(value, None)

    _methods[method] = (start, wrap)
    return method


class Handle(Closing, Generic[ValueT]):
    """An operation that advances in the background, from `submit`. Any thread may use it.

    If the handle is dropped, a send, a read, a write or an atomic goes on, and its failure is
    logged. Any other operation is cancelled, so a receive consumes nothing.
    """

    __slots__ = ("_lock", "_operation", "_owner", "_value", "_wrap")
    _value: ValueT

    def __init__(
        self, operation: _native.Operation[Any], owner: object, wrap: _Wrap | None
    ) -> None:
        self._operation = operation
        # Dropping the owner, such as a grant, would end the operation.
        self._owner: object | None = owner
        self._wrap = wrap
        self._lock = threading.RLock()

    def test(self) -> bool:
        """Whether the operation has ended, in whatever way. Its buffers are then free."""
        if not self._operation.has_ended():
            return False
        self._operation.settle()
        self._owner = None
        return True

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the operation has ended, or return False after `timeout` seconds.

        The operation goes on after a timeout, and after Ctrl-C.
        """
        return self._operation.wait(timeout) and self.test()

    def result(self, timeout: float | None = None) -> ValueT:
        """Like `wait`, but return the operation's value, or raise its failure or `TimeoutError`."""
        if not self.wait(timeout):
            raise TimeoutError(f"the operation is still in flight after {timeout} s")
        with self._lock:
            if not hasattr(self, "_value"):
                value = self._operation.take()
                self._value = value if self._wrap is None else self._wrap(value, None)
        return self._value

    def cancel(self) -> bool:
        """End the operation now, whatever its peer does. Return False if it has already ended.

        Its buffers are free afterwards. If it was cancelled, `result` raises `CancelledError`.
        """
        is_cancelled = self._operation.cancel()
        self.test()
        return is_cancelled

    def close(self) -> None:
        """Cancel the operation, unless it has ended."""
        self.cancel()


def submit(method: Callable[P, ValueT], /, *args: P.args, **kwargs: P.kwargs) -> Handle[ValueT]:
    """Start a blocking call without waiting for it, as in `submit(peer.write, memory, 0, data)`.

    Wrong arguments raise at once. Operations start in the order of their submission.
    """
    known = _methods.get(getattr(method, "__func__", None))
    if known is None:
        raise TypeError(f"{method!r} is not an operation of an object of verbline.blocking")
    start, wrap = known
    owner = method.__self__  # type: ignore[attr-defined]
    operation = start(owner, *args, **kwargs)
    operation.submit()
    return Handle(operation, owner, wrap)
