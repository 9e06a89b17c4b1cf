"""Distributed PPO and its relatives for Gymnasium and MuJoCo.

The names in `__all__` are the public interface. They are imported on first use, so that
rollout workers and `lit-dppo --help` never pay for torch.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from lit_dppo.version import __version__ as __version__

if TYPE_CHECKING:
    from lit_dppo.algorithms.a2c import A2C
    from lit_dppo.algorithms.ddpg import DDPG, TD3
    from lit_dppo.algorithms.ppo import PPO
    from lit_dppo.algorithms.sac import SAC
    from lit_dppo.api import evaluate, train
    from lit_dppo.callbacks.evaluation import Evaluation
    from lit_dppo.callbacks.freeze import FilterFreeze
    from lit_dppo.callbacks.gate import EvaluationGate
    from lit_dppo.callbacks.histograms import WeightHistograms
    from lit_dppo.deploy.policy import Policy, load
    from lit_dppo.runtime.drivers.datamodule import RolloutData
    from lit_dppo.runtime.run import Run, RunCallback
    from lit_dppo.tasks.task import MujocoTask

__all__ = [
    "A2C",
    "DDPG",
    "PPO",
    "SAC",
    "TD3",
    "Evaluation",
    "EvaluationGate",
    "FilterFreeze",
    "MujocoTask",
    "Policy",
    "RolloutData",
    "Run",
    "RunCallback",
    "WeightHistograms",
    "evaluate",
    "load",
    "train",
]

_HOMES = {
    "A2C": "algorithms.a2c",
    "DDPG": "algorithms.ddpg",
    "PPO": "algorithms.ppo",
    "SAC": "algorithms.sac",
    "TD3": "algorithms.ddpg",
    "Evaluation": "callbacks.evaluation",
    "EvaluationGate": "callbacks.gate",
    "FilterFreeze": "callbacks.freeze",
    "MujocoTask": "tasks.task",
    "Policy": "deploy.policy",
    "RolloutData": "runtime.datamodule",
    "Run": "runtime.run",
    "RunCallback": "runtime.run",
    "WeightHistograms": "callbacks.histograms",
    "evaluate": "api",
    "load": "deploy.policy",
    "train": "api",
}


# torch reads this as it loads. Its C++ side warns about harmless things, such as reverse DNS.
os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lit_dppo' has no attribute {name!r}")
    return getattr(importlib.import_module(f"lit_dppo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
