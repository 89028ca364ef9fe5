"""Plain values that operations take and return."""

import enum
from typing import Final, NamedTuple

ANY_TAG: Final = 0
"""As the `mask` of a receive, it matches every tag."""


class Access(enum.IntFlag):
    """What the holder of a grant or a lease may do. Combine rights with `|`."""

    READ = 1
    WRITE = 2
    ATOMIC = 4


class TagInfo(NamedTuple):
    """The message that a receive or a probe has matched."""

    tag: int
    length: int
    """The size of the message in bytes."""
    sender: int
    """The `Endpoint.id` of the connection; see `Worker.endpoint`."""


class Notice(NamedTuple):
    """Tells the owner of a grant or a lease that a read or a write is complete."""

    value: int
    """The transfer's `notify`."""
    length: int
    """How many bytes the transfer moved."""
    data: bytes
    """The transfer's `notice_data`."""
    sender: int
    """The `Endpoint.id` of the connection; see `Worker.endpoint`."""
