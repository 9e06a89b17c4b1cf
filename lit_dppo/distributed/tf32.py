"""TF32, which multiplies matrices several times quicker on NVIDIA's GPUs from Ampere on."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def using_tf32(is_available: bool) -> Iterator[None]:
    """Switches it on, unless a precision has been chosen already.

    torch has two interfaces for that choice. It raises if Lightning reads the older one after a
    library, such as mjlab, has set only the newer. So the choice is written through both.
    """
    matmul = torch.backends.cuda.matmul
    chosen = matmul.fp32_precision
    on_cpu = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
    if on_cpu != "bf16":  # that is the older one's "medium", which has set both
        matmul.allow_tf32 = is_available if chosen == "none" else chosen == "tf32"
    try:
        yield
    finally:
        if chosen == "none":
            matmul.allow_tf32 = False
            matmul.fp32_precision = "none"
