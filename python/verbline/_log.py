"""Passes the library's log to the logger "verbline".

The library logs on its own threads, and under locks, where it must not wait for the GIL. So it
writes its lines to a pipe, and a daemon thread reads them.
"""

import atexit
import contextlib
import logging
import os
import select
import threading

from . import _native

logger = logging.getLogger("verbline")

# By the values of `verbline::LogLevel`.
_LEVELS = {"1": logging.ERROR, "2": logging.WARNING, "3": logging.INFO, "4": logging.DEBUG}


def library_level() -> _native.LogLevel | None:
    """The level for a new context, or None if VERBLINE_LOG decides."""
    if os.environ.get("VERBLINE_LOG"):
        return None
    if logger.isEnabledFor(logging.DEBUG):
        return _native.LogLevel.debug
    if logger.isEnabledFor(logging.INFO):
        return _native.LogLevel.info
    return _native.LogLevel.warning


class _Pipe:
    """Each line in the pipe is the digit of a level, and then the text."""

    def __init__(self) -> None:
        self._reader, self.writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        self._reset()
        os.register_at_fork(after_in_child=self._replace)
        atexit.register(self._stop)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._partial = b""
        self._thread: threading.Thread | None = None

    def _replace(self) -> None:
        """Give a forked child a pipe of its own, under the same numbers."""
        fresh = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        for new, old in zip(fresh, (self._reader, self.writer), strict=True):
            os.dup2(new, old, inheritable=False)
            os.close(new)
        self._reset()

    def start(self) -> None:
        """Start the thread, unless this process has it already."""
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="verbline-log", daemon=True)
                self._thread.start()

    def drain(self) -> None:
        """Log the lines that the library has written so far."""
        with self._lock, contextlib.suppress(BlockingIOError):
            while data := os.read(self._reader, 1 << 16):
                *lines, self._partial = (self._partial + data).split(b"\n")
                for line in map(bytes.decode, lines):
                    logger.log(_LEVELS[line[0]], "%s", line[1:])

    def _stop(self) -> None:
        """Have later lines go to standard error, since workers are closed after `atexit`."""
        _native.stop_log_pipe()
        self.drain()

    def _run(self) -> None:
        poller = select.poll()
        poller.register(self._reader, select.POLLIN)
        while poller.poll() == [(self._reader, select.POLLIN)]:
            self.drain()


pipe = _Pipe()
