"""Keeps libraries from talking over a run."""

import contextlib
import logging
import warnings
from collections.abc import Iterator

from lit_dppo.errors import tell

_QUIET = ("lightning", "lightning.pytorch", "lightning.fabric")
_ASKED_FOR = ("lightning.pytorch.profilers", "lightning.pytorch.callbacks")


class _Telling(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """Shows it as one of our own lines."""
        tell(record.getMessage())


@contextlib.contextmanager
def quiet_libraries() -> Iterator[None]:
    """Their tips and warnings are about supervised training, or about one another.

    A profiler or a callback is heard, because the user has asked for it.
    """
    with contextlib.ExitStack() as undo:
        for logger in map(logging.getLogger, (*_QUIET, *_ASKED_FOR)):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR if logger.name in _QUIET else logging.INFO)
        for logger in map(logging.getLogger, _ASKED_FOR):
            undo.callback(vars(logger).update, handlers=logger.handlers, propagate=logger.propagate)
            logger.handlers = [_Telling()]
            logger.propagate = False
        undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"(lightning|jsonargparse|torch|ray|lit_dppo)\b")
        warnings.filterwarnings(
            "default", module=r"lightning\.pytorch\.(callbacks|trainer\.configuration_validator)"
        )
        yield
