"""Refuses networks and minibatches that cannot fit in memory, before they are allocated.

Every figure here is a lower bound, so that nothing that fits is refused.
"""

import dataclasses
import math
from typing import NamedTuple

import torch

from lit_dppo.algorithms.agent import Agent
from lit_dppo.algorithms.off_policy import OffPolicyAgent
from lit_dppo.algorithms.on_policy import OnPolicyAgent
from lit_dppo.algorithms.soap import LONGEST_SIDE
from lit_dppo.data.off_policy import minibatches_in_a_block
from lit_dppo.data.settings import DataSettings
from lit_dppo.distributed.machine import require_memory, usable_memory
from lit_dppo.envs.spec import DeviceChoice
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.sizes import NetworkSize, actor_size, critic_size

_FLOAT = 4  # bytes
# So many are kept for each weight.
_MOMENTS = {"adam": 2, "amsgrad": 3, "rmsprop": 1, "soap": 2, "one_sided_soap": 2}


class Learners(NamedTuple):
    """What is known of a run's ranks before its networks exist."""

    ranks: int = 1
    on_this_host: int = 1
    may_use_gpus: bool = False
    is_mixed: bool = False  # activations have half the size
    writes_checkpoints: bool = False
    simulator_device: DeviceChoice = None  # this rank's


class _Need(NamedTuple):
    """The bytes that one rank takes for some work, and the setting that would lower them."""

    size: float
    key: str
    what: str


@dataclasses.dataclass
class _Networks:
    actor: NetworkSize
    critics: list[NetworkSize]
    targets: list[NetworkSize]

    @property
    def trained(self) -> list[NetworkSize]:
        """Those that have gradients."""
        return [self.actor, *self.critics]


def check_networks(
    agent: Agent, architecture: Architecture, data: DataSettings, learners: Learners
) -> None:
    """Refuse the setting that makes the networks, or a pass through them, too large."""
    networks = _networks_of(agent, architecture)
    weights = sum(network.weights for network in networks.trained)
    targets = sum(network.weights for network in networks.targets)
    state = _FLOAT * (weights + targets + _optimizer_state(agent, networks))
    training = _Need(
        _FLOAT * weights, _largest_setting(architecture), _words(architecture, weights)
    )
    ranks = f" on {learners.on_this_host} ranks" if learners.on_this_host > 1 else ""

    # The workers' actor is made once more and copied, and so is all that a checkpoint holds.
    on_host = learners.on_this_host * _FLOAT * 2 * networks.actor.weights
    saving = 2 * state * learners.writes_checkpoints
    has_gpus = learners.may_use_gpus and torch.cuda.device_count() > 0
    held = 0 if has_gpus else learners.on_this_host * (state + training.size)
    require_memory(on_host + saving + held, training.key, training.what + ranks)

    for need in (training, *_passes(agent, architecture, networks, data, learners)):
        size = on_host + learners.on_this_host * (state + need.size)
        if size > usable_memory():
            if has_gpus:
                require_memory(state + need.size, need.key, f"{need.what} on a GPU", _gpu_memory())
            else:
                require_memory(size, need.key, need.what + ranks)


def _networks_of(agent: Agent, architecture: Architecture) -> _Networks:
    settings = agent.settings
    actor = actor_size(architecture)
    if isinstance(agent, OffPolicyAgent):
        count = 2 if settings.get("twin_critics", True) else 1
        critics = [critic_size(architecture, architecture.actions.size)] * count
        has_target_actor = architecture.distribution == "deterministic"
        return _Networks(actor, critics, critics + [actor] * has_target_actor)
    if isinstance(agent, OnPolicyAgent) and not agent.settings.shared_trunk:
        return _Networks(actor, [critic_size(architecture, architecture.state_size // 2)], [])
    return _Networks(actor, [], [])


def _optimizer_state(agent: Agent, networks: _Networks) -> int:
    """In numbers. A user's own optimiser may keep none."""
    if getattr(agent.configure_optimizers, "__func__", None) is not Agent.configure_optimizers:
        return 0
    name = agent.settings.optimizer
    matrices = [sides for network in networks.trained for sides in network.matrices]
    count = _MOMENTS[name] * sum(map(math.prod, matrices))
    if name.endswith("soap"):  # a covariance and its axes, for each side at most
        count += sum(2 * (a * a + b * b) for a, b in matrices if max(a, b) <= LONGEST_SIDE)
    return count


def _passes(
    agent: Agent,
    architecture: Architecture,
    networks: _Networks,
    data: DataSettings,
    learners: Learners,
) -> list[_Need]:
    """A minibatch's update, and on-policy the values of a whole rollout."""
    layout = architecture.observations
    steps = data.whole_episodes or data["rollout_steps"]
    rollout = data["num_envs"] * steps
    rollout_key = "data.num_envs" if data["num_envs"] > steps else "data.rollout_steps"
    rollout_key = "data.whole_episodes" if data.whole_episodes else rollout_key
    number = _FLOAT / 2 if learners.is_mixed else _FLOAT
    inputs = _FLOAT * layout.size
    widest = number * max(network.widest for network in networks.trained)
    sample = widest + number * sum(network.kept for network in networks.trained)

    minibatch = agent.settings.get("minibatch_size") or rollout
    key = "model.minibatch_size" if "minibatch_size" in agent.Settings.declared() else rollout_key
    needs = []
    if isinstance(agent, OffPolicyAgent):
        owed = max(1, int(rollout * agent.settings.updates_per_step))
        block = min(owed, minibatches_in_a_block(layout, minibatch))
        # Each transition has two observations, which are held raw and normalised.
        sample += block * 2 * (inputs + layout.dtype.itemsize)
    else:
        minibatch = min(minibatch, rollout)
        sample += inputs
        if not layout.has_pictures:  # those stay bytes
            size = rollout / learners.ranks * inputs
            needs.append(_Need(size, rollout_key, f"evaluating a rollout of {rollout:,} samples"))
    what = f"an update with a minibatch of {minibatch:,} samples"
    return [_Need(minibatch / learners.ranks * sample, key, what), *needs]


def _largest_setting(architecture: Architecture) -> str:
    widest = max(architecture.hidden_sizes, default=0)
    if architecture.recurrent and 2 * architecture.recurrent_size > widest:
        return "model.recurrent_size"
    return "model.hidden_sizes"


def _words(architecture: Architecture, weights: int) -> str:
    actions = architecture.actions
    outputs = len(actions.continuous_columns) + sum(actions.choices)
    ends = f"inputs: {architecture.observations.size:,}, outputs: {outputs:,}"
    return f"training networks of {weights:,} weights ({ends})"


def _gpu_memory() -> int:
    """Of the largest one."""
    gpus = range(torch.cuda.device_count())
    return max(torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus)
