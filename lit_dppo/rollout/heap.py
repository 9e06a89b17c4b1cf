"""Tells the C heap which blocks to keep between updates."""

import ctypes
import platform

import numpy as np

_M_TRIM_THRESHOLD = -1  # from glibc's malloc.h
_M_MMAP_THRESHOLD = -3


def keep_freed_blocks() -> None:
    """glibc gives freed pages back, and each update faults them in anew, a twentieth of its time.

    It keeps twice the largest block that was ever freed, up to 32 MB. This one is never touched.
    """
    np.empty(2**25 - 2**16, np.uint8)


def map_large_blocks() -> None:
    """glibc would move blocks of up to 32 MB into the heap, whose gaps then add a tenth to a run.

    It lasts as long as the process.
    """
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_THRESHOLD, 2**23)
        set_option(_M_TRIM_THRESHOLD, 2**27)  # or each update would have to fetch its pages anew
