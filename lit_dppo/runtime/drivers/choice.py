"""Chooses the driver of `run`.

It is Fabric for our own model and data classes with only RunCallbacks and Fabric's `trainer` keys,
and Lightning's Trainer for anything else.
"""

from collections.abc import Mapping

from lightning.pytorch import Callback
from lightning.pytorch.strategies import Strategy

from lit_dppo.algorithms.agent import Agent
from lit_dppo.runtime.drivers.datamodule import RolloutData
from lit_dppo.runtime.run import RunCallback
from lit_dppo.settings import as_list

_FABRIC_KEYS = (
    "accelerator", "devices", "num_nodes", "strategy", "precision", "logger", "callbacks",
    "default_root_dir", "enable_progress_bar",
)  # fmt: skip
_LIGHTNING_HOOKS = [
    name for name in vars(Callback) if name.startswith(("on_", "setup", "teardown"))
]


def needs_trainer(agent: Agent, data: RolloutData, settings: Mapping[str, object]) -> str | None:
    """The name of the first thing that does."""
    for key in settings:
        if key not in _FABRIC_KEYS:
            return f"trainer.{key}"
    if isinstance(settings.get("strategy"), Strategy):  # Fabric has strategies of its own
        return "trainer.strategy"
    for callback in as_list(settings.get("callbacks")):
        name = type(callback).__name__
        if not isinstance(callback, RunCallback):
            return name
        for hook in _LIGHTNING_HOOKS:
            if hook in vars(callback) or getattr(type(callback), hook) is not vars(Callback)[hook]:
                return f"{name}.{hook}"
    if type(data) is not RolloutData:
        return type(data).__name__
    if type(agent) is not agent.stock_class() or not agent.automatic_optimization:
        return type(agent).__name__
    # A method that is replaced on the instance counts as a subclass.
    for name in vars(agent):
        if callable(getattr(type(agent), name, None)):
            return f"{type(agent).__name__}.{name}"
    return None
