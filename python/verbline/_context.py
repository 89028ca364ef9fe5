"""Settings, and the memory that can be granted."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from . import _log, _native
from ._closing import Closing
from ._errors import ClosedError, InvalidArgumentError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from ._buffers import Buffer


def comma_list(names: str | Iterable[str] | None) -> str:
    """The form in which the library takes a list of names. An empty list means the default."""
    return names if isinstance(names, str) else ",".join(names or ())


class Region(Closing):
    """Memory from `Context.allocate` or `Context.register`. Use it wherever a buffer is wanted.

    The memory stays valid for as long as a view of it, a grant or an operation exists.
    """

    def __init__(self, memory: _native.Memory) -> None:
        self._native: _native.Memory | None = memory
        self._size = memory.size()
        self._grants: weakref.WeakSet[_native.Grant] = weakref.WeakSet()

    def _memory(self) -> _native.Memory:
        if (memory := self._native) is None:
            raise ClosedError("the region is closed")
        return memory

    @property
    def size(self) -> int:
        """The size in bytes."""
        return self._size

    def view(self) -> memoryview:
        """The region's bytes, without a copy."""
        return memoryview(self._memory())

    def array(
        self, dtype: DTypeLike = "uint8", shape: int | Sequence[int] = -1, offset: int = 0
    ) -> NDArray[Any]:
        """A NumPy array over the region from the byte `offset` on, without a copy.

        If `shape` has a -1, the array extends to the end of the region. For a PyTorch tensor, use
        `torch.frombuffer(region.view(), dtype=...)`.
        """
        import numpy

        lengths = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        count = -1 if -1 in lengths else math.prod(lengths)
        return numpy.frombuffer(self.view(), dtype, count, offset).reshape(lengths)

    def close(self) -> None:
        """Close the grants that were given this object, and drop its reference to the memory."""
        self._native = None
        for grant in list(self._grants):
            grant.close()

    def __repr__(self) -> str:
        return f"<verbline.Region of {self._size} bytes{'' if self._native else ', closed'}>"


class Context:
    """Holds the settings, and allocates and registers memory. Any thread may use it.

    An option that is None takes its value from the environment variable named beside it.

    Args:
        transports: Some of "shm", "verbs" and "tcp" (VERBLINE_TRANSPORTS).
        interfaces: The network interfaces to use (VERBLINE_INTERFACES).
        device: An RDMA device such as "mlx5_0" or "mlx5_0:2" (VERBLINE_VERBS_DEVICE).
        encryption: When TCP is encrypted (VERBLINE_ENCRYPTION).
        direct_access: Whether peers may copy straight to and from memory (VERBLINE_DIRECT).
    """

    def __init__(
        self,
        *,
        transports: str | Iterable[str] | None = None,
        interfaces: str | Iterable[str] | None = None,
        device: str | None = None,
        encryption: Literal["auto", "required", "off"] | None = None,
        direct_access: bool | None = None,
    ) -> None:
        modes = _native.Encryption.__members__
        if encryption is not None and encryption not in modes:
            raise InvalidArgumentError(f"encryption is {encryption!r}, not one of {list(modes)}")
        _log.pipe.start()
        self._native = _native.Context(
            comma_list(transports),
            comma_list(interfaces),
            device or "",
            direct_access,
            None if encryption is None else modes[encryption],
            _log.library_level(),
        )

    @property
    def transports(self) -> list[str]:
        """The transports that this context uses."""
        return self._native.transports().split(",")

    def allocate(self, size: int) -> Region:
        """Allocate `size` zeroed bytes that peers on this host can map. It is the fastest memory.

        Each region uses a file descriptor, so allocate pools, not single buffers. A forked child
        shares the memory with its parent.
        """
        return Region(self._native.allocate(size))

    def register(self, buffer: Buffer) -> Region:
        """Make a region of your own buffer, which an RDMA device then has to register only once.

        `Worker.grant` and the operations also take a buffer that is not registered.
        """
        return Region(self._native.register(buffer))

    def info(self) -> str:
        """Describe what works on this machine, as `verbline info` does."""
        return self._native.info()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """A context has nothing to close. Its workers and regions may outlive it."""
