"""Makes context managers."""

import abc
from typing import Self


class Closing(abc.ABC):
    """An object whose `close` never waits. It works with both `with` and `async with`."""

    __slots__ = ()

    @abc.abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
