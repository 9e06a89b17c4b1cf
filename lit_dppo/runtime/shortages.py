"""Turns a full disk, and a lack of file descriptors, into messages."""

import contextlib
import errno
import resource
import threading
from collections.abc import Iterator

from lit_dppo.errors import RunError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def explaining_shortages() -> Iterator[None]:
    """TensorBoard's writer meets a full disk in a thread, and raises it again in ours."""
    report = threading.excepthook

    def report_others(failure: threading.ExceptHookArgs) -> None:
        if getattr(failure.exc_value, "errno", None) not in _NO_ROOM:
            report(failure)

    threading.excepthook = report_others
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise RunError(
                f"cannot write {error.filename or 'the logs'}: {error.strerror}. The last "
                "checkpoint is whole, so make room and resume."
            ) from error
        if error.errno in (errno.EMFILE, errno.ENFILE):
            limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
            raise RunError(
                f"this process has run out of file descriptors (its limit is {limit}, and each "
                "worker takes 5). Raise the limit with `ulimit -n`, or use fewer --workers."
            ) from error
        raise
    finally:
        threading.excepthook = report
