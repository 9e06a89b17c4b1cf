"""Rollouts from a tensor simulator: one per rank, in the learner's process and on its device."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from lit_dppo.envs.backends.step_info import StepInfo
from lit_dppo.envs.curricula import set_progress
from lit_dppo.envs.seeds import Stream, derive_seed, keeping_globals, seed_globals
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.state.secret_state import StateSecrets
from lit_dppo.envs.tensors import TensorSimulator, TensorStep
from lit_dppo.errors import tell
from lit_dppo.rollout.messages import Episode, Job, Segment, Snapshot
from lit_dppo.rollout.pool import Handle, InlineHandle, Pool
from lit_dppo.rollout.tensor.acting import TensorPolicy
from lit_dppo.rollout.tensor.evaluation import play_episodes
from lit_dppo.rollout.tensor.tape import TensorTape, TensorTapeStep
from lit_dppo.rollout.tensor.totals import EpisodeTotals

_EVALUATION_COPIES = 64  # of a second simulator, where evaluation has its own kwargs

# The simulator's `state_dict`, the observations, the recurrent states, the totals and `continued`.
SavedBatch = tuple[object, list[Tensor], Tensor, list[np.ndarray], list[bool]]
# The number of the batch's first copy and its size, and for that first copy the whole batch.
SavedCopy = tuple[tuple[int, int], SavedBatch | None]


class TensorPool(Pool):
    """One inline worker. It takes over the simulator that the spaces were read from."""

    def __init__(self, job: Job, simulator: TensorSimulator, device: torch.device) -> None:
        super().__init__([job], step_timeout=np.inf)
        self._simulator = simulator
        self._device = device

    def launch(self, index: int) -> Handle:
        """A worker that replaces a failed one finds the simulator closed, and builds its own."""
        return InlineHandle(lambda job: TensorWorker(job, self._simulator, self._device))


class TensorWorker:
    """It answers the same requests as `Worker`."""

    observations: list[Tensor]  # one for each group
    states: Tensor
    continued: list[bool]

    def __init__(self, job: Job, simulator: TensorSimulator, device: torch.device) -> None:
        self.job = job
        self._place = job.envs.start, len(job.envs)
        self._rank = job.envs.start // len(job.envs)
        if simulator.is_closed or simulator.count != len(job.envs):
            simulator.close()
            seed_globals(self._seed(Stream.GLOBALS, job.first_iteration))
            simulator = _open(job.spec, len(job.envs), self._rank)
        self.simulator = simulator
        self._secrets = StateSecrets(simulator.env, job.spec.secrets)
        self.policy = TensorPolicy(job.architecture, job.envs, device)
        self.totals = EpisodeTotals(job.architecture.observations, job.spec.name, job.envs)
        self._step_info = StepInfo(job.spec.name, job.info_keys, job.envs)
        self._evaluation_simulator: TensorSimulator | None = None
        self._warns_of_finals = self._rank == 0
        self._restart(job.first_iteration, job.first_fraction_done)

    @torch.no_grad()
    def collect(self, snapshot: Snapshot, episode_steps: None = None) -> Segment:
        """One rollout of that policy. Its episodes cannot be cut short."""
        self.policy.load(snapshot)
        set_progress(self.simulator.env, snapshot.fraction_done)
        seed_globals(self._seed(Stream.ACTIONS, snapshot.version))  # so no generator needs saving
        tape = TensorTape(self.job, self._step_info)
        for _ in range(self.job.rollout_steps):
            self._step(tape)
        segment = tape.segment(self.totals, self.continued, snapshot.version)
        self.continued = [True] * len(self.job.envs)
        lacks_finals = [not step.has_finals for step in tape.steps]
        if self._warns_of_finals and segment.truncated[lacks_finals].any():
            self._warns_of_finals = False
            tell(
                f'{self.job.spec.name} gives no extras["final_obs"] for some group, so a time '
                "limit is bootstrapped from the observation before it, as in rsl_rl."
            )
        return segment

    def _step(self, tape: TensorTape) -> None:
        policy = self.policy
        outputs, next_states = policy(self.observations, self.states)
        actions = policy.explore(outputs)
        log_probs = policy.actor.distribution.log_prob(outputs, actions)
        step = self.simulator.step(policy.decode(actions))
        ended = step.ended.to(policy.device)
        after = policy.parts(step.observations)
        finals = self._final_observations(step)
        recorded = TensorTapeStep(
            observations=self.observations,
            following=[_where(ended, *pair) for pair in zip(finals, after, strict=True)],
            actions=actions,
            log_probs=log_probs,
            rewards=step.rewards,
            ended=ended,
            timed_out=step.timed_out,
            states=self.states,
            next_states=next_states,
            has_finals=all(group.path[0] in step.finals for group in policy.layout.groups),
        )
        tape.add(recorded, step.extras)
        self.observations = after
        self.states = next_states * ~ended[:, None]

    def _final_observations(self, step: TensorStep) -> list[Tensor]:
        """For a group with no final observation, the one before the step is used, as in rsl_rl."""
        if not step.finals:
            return self.observations
        given = self.policy.parts(step.observations | step.finals)
        groups = zip(self.policy.layout.groups, given, self.observations, strict=True)
        return [final if group.path[0] in step.finals else old for group, final, old in groups]

    @torch.no_grad()
    def play(self, snapshot: Snapshot, seeds: Sequence[int], max_steps: int) -> list[Episode]:
        """Evaluation episodes, in training's own simulator unless evaluation has other kwargs."""
        if not seeds:
            return []
        self.policy.load(snapshot)
        if self.job.spec.eval_kwargs:
            return play_episodes(self._second_simulator(), self.policy, seeds, max_steps)[0]
        simulator = self.simulator
        saved = copy.deepcopy(simulator.env.state_dict()) if simulator.can_save else None
        episodes, have_ended = play_episodes(simulator, self.policy, seeds, max_steps)
        if simulator.can_save:
            simulator.env.load_state_dict(saved)
        else:
            self._restart(snapshot.version, snapshot.fraction_done, are_at_start=have_ended)
        return episodes

    def save(self) -> Sequence[SavedCopy | None]:
        """One entry per copy. The first holds the whole batch."""
        count = len(self.job.envs)
        if not self.simulator.can_save:
            return [None] * count
        held = [self.simulator.env.state_dict(), self.observations, self.states]
        held = apply_to_collection(held, Tensor, lambda tensor: tensor.to("cpu", copy=True))
        state, observations, states = copy.deepcopy(held)
        state = apply_to_collection(state, str, self._secrets.mask)
        whole = state, observations, states, self.totals.save(), self.continued
        return [(self._place, whole if index == 0 else None) for index in range(count)]

    def restore(self, saved: Sequence[SavedCopy | None]) -> list[str]:
        """Takes what `save` gave, and returns the errors."""
        if saved[0] is None:
            return []
        place, whole = saved[0]
        if place != self._place or whole is None:
            return ["ValueError: a simulator cannot be divided among another number of ranks"]
        state, observations, states, totals, continued = whole
        device = self.simulator.device

        def moved(tensor: Tensor) -> Tensor:  # a generator's state is bytes, and stays on the CPU
            return tensor if tensor.dtype == torch.uint8 else tensor.to(device)

        try:
            state = apply_to_collection(state, str, self._secrets.unmask)
            self.simulator.env.load_state_dict(apply_to_collection(state, Tensor, moved))
        except Exception as error:  # its code may have changed since
            return [f"{type(error).__name__}: {error}"]
        self.observations = [part.to(self.policy.device) for part in observations]
        self.states = states.to(self.policy.device)
        self.continued = continued
        self.totals.restore(totals)
        return []

    def close(self) -> None:
        """Closes training's simulator, and evaluation's if it has one."""
        self.simulator.close()
        if self._evaluation_simulator:
            self._evaluation_simulator.close()

    def _second_simulator(self) -> TensorSimulator:
        if self._evaluation_simulator is None:
            job = self.job
            count = min(len(job.envs), _EVALUATION_COPIES)
            number = job.total_envs + self._rank
            with keeping_globals():
                seed_globals(0)
                self._evaluation_simulator = _open(job.spec.for_evaluation(), count, number)
        return self._evaluation_simulator

    @torch.no_grad()
    def _restart(
        self, iteration: int, fraction_done: float, are_at_start: np.ndarray | bool = True
    ) -> None:
        """Without a `reset`, episodes that are under way go on, but are not logged."""
        simulator = self.simulator
        set_progress(simulator.env, fraction_done)
        simulator.seed(self._seed(Stream.TRAINING, iteration))
        if simulator.can_reset:
            simulator.env.reset()
        self.totals.restart(are_whole=simulator.can_reset or are_at_start)
        self.observations = self.policy.parts(simulator.observe())
        self.states = self.policy.zero_states(simulator.count)
        self.continued = [False] * simulator.count

    def _seed(self, stream: Stream, iteration: int) -> int:
        job = self.job
        return derive_seed(job.seed, stream, job.envs.start, iteration, job.restart_count)


def _open(spec: EnvSpec, count: int, number: int) -> TensorSimulator:
    return TensorSimulator(spec.make_batch(count, number), spec.name)


def _where(ended: Tensor, final: Tensor, other: Tensor) -> Tensor:
    """`final` in the rows that have ended, and `other` in the rest."""
    shape = (-1,) + (1,) * (final.ndim - 1)
    return torch.where(ended.reshape(shape), final, other)
