"""Lets a process go on when its output is closed, as after `| head -1`, or takes only ASCII."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator
from typing import TextIO


class _Tolerant:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        """Once the reader is gone, the text is dropped. What the locale lacks is escaped."""
        try:
            self._call("write", text)
        except UnicodeEncodeError:
            self._call("write", text.encode("ascii", "backslashreplace").decode())
        return len(text)

    def flush(self) -> None:
        """Never fails for a closed pipe."""
        self._call("flush")

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def _call(self, method: str, *arguments: str) -> None:
        try:
            getattr(self._stream, method)(*arguments)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):  # a closed pipe, or terminal
                raise
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def surviving_closed_output() -> Iterator[None]:
    """Meanwhile, writing to a closed standard output or error does not raise."""
    with contextlib.ExitStack() as undo:
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            undo.callback(setattr, sys, name, stream)
            # It is None where the process began without it.
            setattr(sys, name, _Tolerant(stream or undo.enter_context(open(os.devnull, "w"))))
            undo.callback(getattr(sys, name).flush)
        yield
