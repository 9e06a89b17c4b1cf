"""Distributed PPO and its relatives for Gymnasium and MuJoCo.

`__init__.pyi` lists the public names. They are imported on first use, so that rollout workers and
`lit-dppo --help` never pay for torch.
"""

import os

import lazy_loader

from lit_dppo.version import __version__ as __version__

# torch reads this as it loads. Its C++ side warns about harmless things, such as reverse DNS.
os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
# So does its OpenMP. A thread spins for milliseconds by default while it waits for another, which
# nearly stops training when that one's core is busy with some other program.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
