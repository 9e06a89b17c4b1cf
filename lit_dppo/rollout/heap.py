"""Keeps blocks of pictures out of the C heap."""

import ctypes
import platform

_M_TRIM_THRESHOLD = -1  # from glibc's malloc.h
_M_MMAP_THRESHOLD = -3


def map_large_blocks() -> None:
    """glibc would move blocks of up to 32 MB into the heap, whose gaps then add a tenth to a run.

    It lasts as long as the process.
    """
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_THRESHOLD, 2**23)
        set_option(_M_TRIM_THRESHOLD, 2**27)  # or each update would have to fetch its pages anew
