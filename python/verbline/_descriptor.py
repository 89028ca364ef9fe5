"""The token with which a process reaches a worker or a grant."""

import os
from typing import Literal, Self

from . import _native
from ._values import Access

_Kind = Literal["worker", "grant", "queue_pair", "dc_target"]
_KINDS: tuple[_Kind, ...] = ("worker", "grant", "queue_pair", "dc_target")


class Descriptor:
    """The address and the secret of a worker or a grant. Whoever has it can connect.

    `str` gives the token, which includes the secret, and `Descriptor(text)` reads it back. The text
    may be wrapped, quoted or surrounded by prose. A pickle has the token too. `repr` hides the
    secret.
    """

    __slots__ = ("_native",)

    def __init__(self, text: str | bytes) -> None:
        data = text.encode(errors="replace") if isinstance(text, str) else text
        self._native = _native.Descriptor.parse(bytes(memoryview(data)))

    @classmethod
    def _wrap(cls, native: _native.Descriptor) -> Self:
        self = cls.__new__(cls)
        self._native = native
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the descriptor in a file."""
        return cls._wrap(_native.Descriptor.load(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the token to a file that only this user can read. It is replaced atomically."""
        self._native.save(path)

    @property
    def kind(self) -> _Kind:
        """What the descriptor names."""
        return _KINDS[self._native.kind()]

    @property
    def size(self) -> int:
        """The size of a grant in bytes, and otherwise zero."""
        return self._native.size()

    @property
    def access(self) -> Access:
        """The rights of a grant, and otherwise none."""
        return Access(self._native.access())

    def describe(self) -> str:
        """Lines of "name: value", without the secret."""
        return self._native.describe()

    def __str__(self) -> str:
        return self._native.token()

    def __repr__(self) -> str:
        rights = f" of {self.size} bytes, {self.access.name}" if self.kind == "grant" else ""
        return f"<verbline.Descriptor of a {self.kind}{rights}>"

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other) if isinstance(other, Descriptor) else NotImplemented

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (str(self),)
