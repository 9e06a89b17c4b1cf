"""Starts a new run from another's weights and observation normalisation."""

from pathlib import Path

import numpy as np

from lit_dppo.algorithms.agent import Agent
from lit_dppo.checkpoint.format import find_checkpoint, read_checkpoint
from lit_dppo.data.value_units import ValueUnits
from lit_dppo.envs.spaces.observations import Group
from lit_dppo.errors import UsageError
from lit_dppo.networks.architecture import Architecture
from lit_dppo.redaction import redact
from lit_dppo.rollout.filter import Moments

_SHAPE = (
    "distribution", "hidden_sizes", "activation", "layer_norm", "encoder", "encoder_kwargs",
    "recurrent", "recurrent_size", "orthogonal_init", "output_gain",
)  # fmt: skip


class WarmStart:
    """The checkpoint that `init_from` names."""

    def __init__(self, run: str | Path) -> None:
        self.path = find_checkpoint(run)
        self.checkpoint = read_checkpoint(self.path)
        self.stored = Architecture(**self.checkpoint["architecture"])
        self._critic_misfit: str | None = None

    def check(self, ours: Architecture) -> None:
        """Refuse networks that its actor does not fit. Its critic may be left out."""
        stored = self.stored
        for name in _SHAPE:
            if (theirs := redact(getattr(stored, name))) != (now := redact(getattr(ours, name))):
                raise self._misfit(f"model.{name} is {now} here, and {theirs} there")
        if not ours.has_actions_of(stored):
            spaces = ours.actions.space, stored.actions.space
            raise self._misfit("the actions are {} here, and {} there".format(*spaces))
        if difference := _difference(ours.read_by("actor"), stored.read_by("actor")):
            raise self._misfit(f"the actor reads {difference}")
        observed = {group.path[0] for group in ours.observations.groups if group.path}
        if gone := [key for key in ours.critic_keys or () if key not in observed]:
            raise self._misfit(f"{gone[0]} is not observed here. Give other model.critic_keys.")
        self._critic_misfit = _difference(ours.read_by("critic"), stored.read_by("critic"))

    @property
    def notice(self) -> str:
        """What the run says that it starts from."""
        if self._critic_misfit:
            return (
                f"Starting from the actor and the observation normalisation of {self.path}. "
                f"The critic starts anew, because it reads {self._critic_misfit}."
            )
        return f"Starting from the weights and the observation normalisation of {self.path}."

    def take_weights(self, agent: Agent) -> None:
        """All that fit, except exploration that the user has set anew."""
        theirs = self.checkpoint["state_dict"]
        ours = agent.state_dict()
        wanted = [name for name in {*ours, *theirs} if "actor." in name or not self._critic_misfit]
        for name in sorted(wanted):
            shapes = [
                tuple(each[name].shape) if name in each else "absent" for each in (ours, theirs)
            ]
            if shapes[0] != shapes[1]:
                raise self._misfit("the weight {} is {} here, and {} there".format(name, *shapes))
        if agent.architecture.log_std_init != self.stored.log_std_init:  # the user has set it
            wanted = [name for name in wanted if not name.endswith(".log_std")]
        earlier = self.checkpoint["hyper_parameters"].get("temperature_init")
        if agent.settings.get("temperature_init") != earlier:
            wanted = [name for name in wanted if not name.endswith(".log_temperature")]
        agent.load_state_dict({name: theirs[name] for name in wanted}, strict=False)
        if not self._critic_misfit:  # a critic comes with its units
            learner = self.checkpoint["learner"]
            agent.buffer.units = ValueUnits(**learner["value_units"])
            if "return_moments" in learner:
                agent.buffer.load_state_dict(learner)

    def observation_moments(self, ours: Architecture) -> tuple[Moments, np.ndarray]:
        """The stored ones, group by group, and which entries are new and so have none yet."""
        stored = self.stored
        theirs = Moments.from_plain(self.checkpoint["filter"])
        alike = {(group.label, group.outline): group for group in stored.observations.groups}
        sources = {g.name: alike.get((g.label, g.outline)) for g in ours.observations.groups}
        for reader in ["actor"] if self._critic_misfit else ["critic", "actor"]:
            pairs = zip(ours.read_by(reader), stored.read_by(reader), strict=True)
            sources |= {group.name: source for group, source in pairs}
        size = len(ours.observations.vector_columns)
        mean = np.zeros(size)
        squares = np.full(size, theirs.count)
        is_new = np.ones(size, bool)
        for group in ours.observations.groups:
            if (source := sources[group.name]) and not (group.is_scaled or source.is_scaled):
                here = ours.observations.entries_of(group)
                there = stored.observations.entries_of(source)
                mean[here] = theirs.mean[there]
                squares[here] = theirs.squares[there]
                is_new[here] = False
        return Moments(theirs.count, mean, squares), is_new

    def _misfit(self, problem: str) -> UsageError:
        return UsageError(f"cannot start from {self.path}: {problem}")


def _difference(ours: list[Group], theirs: list[Group]) -> str | None:
    """A lone group may have another name."""
    is_alone = len(ours) == len(theirs) == 1

    def outline(groups: list[Group]) -> list[tuple[object, str]]:
        return [(is_alone or group.label, group.outline) for group in groups]

    def words(groups: list[Group]) -> str:
        return ", ".join(f"{group.label} ({group.outline})" for group in groups)

    return (
        None
        if outline(ours) == outline(theirs)
        else f"{words(ours)} here, and {words(theirs)} there"
    )
