"""Finds how workers and checkpoints can make a model's networks again, whatever it has changed."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from torch import nn

from lit_dppo.algorithms.agent import Agent
from lit_dppo.algorithms.construction import accepted_by
from lit_dppo.envs import naming
from lit_dppo.errors import UsageError
from lit_dppo.networks.actor_critic import Networks
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.comparison import acts_alike, structure
from lit_dppo.networks.rebuilding import rebuild_network

_ADVICE = "Replace layers in `configure_model`, from the model's settings and `self.architecture`."


class NetworkBuilder:
    """`architecture` names the builder. `is_stock` says that no layer was changed."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        built: list[tuple[Architecture, Networks]] = []
        self._stock_structure = None
        cause = ""
        ours = structure(agent.network)
        for builder in _builders(agent):
            architecture = dataclasses.replace(agent.architecture, builder=builder)
            try:
                network = rebuild_network(architecture)
            except Exception as error:
                cause = f" (making them raised {type(error).__name__}: {error})"
                continue
            if builder["class_path"].startswith("lit_dppo."):
                self._stock_structure = structure(network)
            if acts_alike(agent.network.actor, network.actor, architecture):
                built.append((architecture, network))
                if structure(network) == ours:
                    break
        if not built:
            name = type(agent).__name__
            raise UsageError(
                f"the workers cannot make an actor that acts as {name}'s does{cause}. {_ADVICE}"
            )
        # The simplest one that has all the same weights, or else the simplest.
        architecture, network = max(built, key=lambda pair: _likeness(agent.network, pair[1], ours))
        first_architecture, first_network = built[0]
        stock_acts = first_architecture.builder["class_path"].startswith("lit_dppo.")
        custom = not (stock_acts and structure(first_network.actor) == structure(network.actor))
        self.architecture = dataclasses.replace(architecture, custom_actor=custom)
        self._actor = network.actor
        self._structure = ours
        self.is_stock = ours == self._stock_structure

    def recheck(self, iteration: int) -> None:
        """For a run with hooks, which may change the networks at any time."""
        network = self._agent.network
        now = structure(network)
        # A change that `structure` cannot see is looked for ever more rarely.
        if now != self._structure or (not self.is_stock and iteration.bit_count() <= 1):
            self._structure = now
            self.is_stock = now == self._stock_structure
            if not acts_alike(network.actor, self._actor, self.architecture):
                raise UsageError(
                    "the actor was changed after `configure_model` in a way that its `state_dict` "
                    f"does not hold, so the workers would act differently. {_ADVICE}"
                )


def _builders(agent: Agent) -> Iterator[dict[str, Any]]:
    """From the one that runs the least of the user's code to the one that runs the most."""
    stock = agent.stock_class()
    fixed = [name for name, setting in stock.Settings.declared().items() if setting.fixed]
    shape = naming.to_plain({name: agent.settings[name] for name in fixed})
    yield {"class_path": naming.class_path(stock), "arguments": shape, "hooks": []}
    if type(agent) is stock:
        return
    # A subclass's layers may follow settings that the run took from a checkpoint.
    given = agent.given_settings()
    inherited = {name: value for name, value in shape.items() if name not in given}
    arguments = naming.to_plain(agent.constructor_arguments) | accepted_by(type(agent), inherited)
    path = naming.class_path(type(agent))
    for hooks in (["configure_model"], ["setup", "configure_model"]):
        yield {"class_path": path, "arguments": arguments, "hooks": hooks}


def _likeness(network: nn.Module, rebuilt: nn.Module, its_structure: object) -> tuple[bool, bool]:
    shapes = [{name: w.shape for name, w in n.state_dict().items()} for n in (network, rebuilt)]
    return structure(rebuilt) == its_structure, shapes[0] == shapes[1]
