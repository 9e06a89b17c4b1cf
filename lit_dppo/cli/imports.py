"""Makes the import of torch and Lightning quicker."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """torch and Lightning load a million lasting objects. Scanning them slows start and exit."""
    if "lit_dppo.session" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
