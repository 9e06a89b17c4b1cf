"""Distributed PPO and its relatives for Gymnasium and MuJoCo.

The names in `__all__` are the public interface. They are imported on first use, so that
rollout workers and `lit-dppo --help` never pay for torch.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_dppo.algorithms.a2c import A2C
    from lit_dppo.algorithms.ddpg import DDPG, TD3
    from lit_dppo.algorithms.ppo import PPO
    from lit_dppo.callbacks.evaluation import Evaluation
    from lit_dppo.callbacks.freeze import FilterFreeze
    from lit_dppo.callbacks.gate import EvaluationGate
    from lit_dppo.callbacks.histograms import WeightHistograms
    from lit_dppo.cli.api import train
    from lit_dppo.data.module import RolloutData
    from lit_dppo.deploy.policy import Policy, load

__version__ = "0.1.0"
__all__ = [
    "A2C",
    "DDPG",
    "PPO",
    "TD3",
    "Evaluation",
    "EvaluationGate",
    "FilterFreeze",
    "Policy",
    "RolloutData",
    "WeightHistograms",
    "load",
    "train",
]

_HOMES = {
    "A2C": "algorithms.a2c",
    "DDPG": "algorithms.ddpg",
    "PPO": "algorithms.ppo",
    "TD3": "algorithms.ddpg",
    "Evaluation": "callbacks.evaluation",
    "EvaluationGate": "callbacks.gate",
    "FilterFreeze": "callbacks.freeze",
    "Policy": "deploy.policy",
    "RolloutData": "data.module",
    "WeightHistograms": "callbacks.histograms",
    "load": "deploy.policy",
    "train": "cli.api",
}


# torch reads this as it loads. Its C++ side warns about harmless things, such as reverse DNS.
os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lit_dppo' has no attribute {name!r}")
    return getattr(importlib.import_module(f"lit_dppo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
