"""Makes a policy's networks again from its Architecture, in a worker or from a checkpoint."""

import copy
from typing import Protocol

from torch import nn

from lit_dppo.envs import naming
from lit_dppo.networks.actor import Actor, seeded
from lit_dppo.networks.actor_critic import Networks
from lit_dppo.networks.architecture import Architecture
from lit_dppo.redaction import blanked


class _Model(Protocol):
    def setup(self, stage: str) -> None:
        """Lightning's hook."""

    def configure_model(self) -> None:
        """Lightning's hook."""

    def finish_network(self) -> None:
        """Makes any target networks."""


def rebuild_actor(architecture: Architecture) -> Actor:
    """With new weights. Only a custom actor needs its model's class, and so Lightning."""
    if architecture.custom_actor:
        return rebuild_network(architecture).actor
    with seeded(0):
        return Actor(architecture)


def rebuild_network(architecture: Architecture) -> Networks:
    """The actor and the critics, with new weights, as the model's own code makes them."""
    builder = architecture.builder
    model_class = naming.import_class(builder["class_path"], nn.Module)
    with seeded(0):
        model = model_class(**copy.deepcopy(naming.from_plain(blanked(builder["arguments"]))))
        model.build(architecture)
        call_network_hooks(model, builder["hooks"])
    return model.network


def call_network_hooks(model: _Model, hooks: list[str]) -> None:
    """The Lightning hooks in which a subclass may change its networks, in Lightning's order."""
    if "setup" in hooks:
        model.setup("fit")
    if "configure_model" in hooks:
        model.configure_model()
    model.finish_network()
