"""Rollouts from a tensor simulator: one per rank, in the learner's process and on its device."""

import copy
import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from lit_dppo.envs.backends.step_info import StepInfo
from lit_dppo.envs.curricula import set_progress
from lit_dppo.envs.seeds import Stream, derive_seed, seed_globals
from lit_dppo.envs.state.secret_state import StateSecrets
from lit_dppo.envs.tensor.curriculum import State
from lit_dppo.envs.tensor.simulator import TensorSimulator
from lit_dppo.errors import tell
from lit_dppo.rollout.messages import Episode, Job, Snapshot
from lit_dppo.rollout.pool import WorkerFault
from lit_dppo.rollout.tensor.acting import TensorPolicy
from lit_dppo.rollout.tensor.evaluation import play_episodes
from lit_dppo.rollout.tensor.extras import Extras
from lit_dppo.rollout.tensor.records import Records
from lit_dppo.rollout.tensor.segment import TensorSegment
from lit_dppo.rollout.tensor.simulators import Simulators
from lit_dppo.rollout.tensor.tape import TapeStep, TensorTape
from lit_dppo.rollout.tensor.totals import EpisodeTotals

# The simulator's `state_dict`, the observations, the recurrent states, the totals and `continued`.
SavedBatch = tuple[object, list[Tensor], Tensor, list[np.ndarray], list[bool]]
# The number of the batch's first copy and its size, and for that first copy the whole batch.
SavedCopy = tuple[tuple[int, int], SavedBatch | None]


class TensorWorker:
    """It answers the same requests as `Worker`."""

    observations: Records
    states: Tensor
    continued: list[bool]

    def __init__(
        self,
        job: Job,
        simulators: Simulators,
        device: torch.device,
        is_interrupted: Callable[[], bool] = lambda: False,
    ) -> None:
        self.job = job
        self._simulators = simulators
        self._is_interrupted = is_interrupted
        self._place = job.envs.start, len(job.envs)
        self._rank = job.envs.start // len(job.envs)
        if simulators.training.is_closed or simulators.training.count != len(job.envs):
            seed_globals(self._seed(Stream.GLOBALS, job.first_iteration))
            simulators.rebuild_training(job.spec, len(job.envs), self._rank)
        self.simulator = simulators.training
        self._secrets = StateSecrets(self.simulator.env, job.spec.secrets)
        self.policy = TensorPolicy(job.architecture, job.envs, device)
        self.totals = EpisodeTotals(job.architecture.observations, job.spec.name, job.envs, device)
        self._step_info = StepInfo(job.spec.name, job.info_keys, job.envs)
        self._warns_of_finals = self._rank == 0
        self._begin_episodes()

    @torch.no_grad()
    def collect(self, snapshot: Snapshot, episode_steps: None = None) -> TensorSegment:
        """One rollout of that policy. Its episodes cannot be cut short."""
        job = self.job
        device = self.policy.device
        self.policy.load(snapshot)
        set_progress(self.simulator.env, snapshot.fraction_done)
        seed_globals(self._seed(Stream.ACTIONS, snapshot.version))  # so no generator needs saving
        tape = TensorTape(job, Extras(self._step_info, len(job.envs), device), device)
        for _ in range(job.rollout_steps):
            self._step(tape)
        segment = tape.segment(self.observations, self.totals, self.continued, snapshot.version)
        self.continued = [True] * len(job.envs)
        if self._warns_of_finals and tape.lacks_finals():
            self._warns_of_finals = False
            tell(
                f'{job.spec.name} gives no extras["final_obs"] for some group, so a time '
                "limit is bootstrapped from the observation before it, as in rsl_rl."
            )
        return segment

    def _step(self, tape: TensorTape) -> None:
        policy = self.policy
        outputs, next_states = policy(self.observations, self.states)
        actions = policy.explore(outputs)
        log_probs = policy.actor.distribution.log_prob(outputs, actions)
        step = self.simulator.step(policy.decode(actions))
        recorded = TapeStep(
            actions=actions,
            log_probs=log_probs,
            rewards=step.rewards.to(self.totals.scores),
            ended=step.ended.to(policy.device),
            timed_out=step.timed_out.to(policy.device),
            states=self.states,
            next_states=next_states,
        )
        tape.add(self.observations, recorded, policy.records(step.finals))
        tape.extras.add(step.extras)
        self.observations = policy.records(step.observations)
        self.states = next_states * ~recorded.ended[:, None]

    @torch.no_grad()
    def play(self, snapshot: Snapshot, seeds: Sequence[int], max_steps: int) -> list[Episode]:
        """Evaluation episodes: in a second simulator, or in training's, which is then put back."""
        if not seeds:
            return []
        self.policy.load(snapshot)
        play = functools.partial(
            play_episodes,
            policy=self.policy,
            seeds=seeds,
            max_steps=max_steps,
            is_interrupted=self._is_interrupted,
        )
        if self.job.evaluates_in != "training_simulator":
            return self._in_second_simulator(play)
        simulator = self.simulator
        saved = copy.deepcopy(simulator.env.state_dict())
        episodes = play(simulator)
        simulator.env.load_state_dict(saved)
        simulator.is_at_start = self.totals.are_at_start
        return episodes

    def _in_second_simulator(
        self, play: Callable[[TensorSimulator], list[Episode]]
    ) -> list[Episode]:
        """Its failure costs only this evaluation. The pool would replace training's too."""
        job = self.job
        try:
            return play(self._simulators.open_second(job.spec, job.total_envs + self._rank))
        except Exception as error:
            tell(f"Warning: evaluation's simulator {WorkerFault.of(error)}. Training goes on.")
            self._simulators.discard_second()
            return []

    def save(self) -> Sequence[SavedCopy | None]:
        """One entry per copy. The first holds the whole batch."""
        count = len(self.job.envs)
        if not self.simulator.can_save:
            return [None] * count
        held = [self.simulator.env.state_dict(), list(self.observations.values()), self.states]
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
        parts = zip(self.observations.items(), observations, strict=True)
        self.observations = {name: part.to(like) for (name, like), part in parts}
        self.states = states.to(self.policy.device)
        self.continued = continued
        self.totals.restore(totals)
        self.simulator.is_at_start = self.totals.are_at_start
        return []

    def restore_curriculum(self, state: State) -> None:
        """Episodes then begin anew, on the terrain that it says."""
        self.simulator.curriculum.load(state)
        self._begin_episodes()

    def close(self) -> None:
        """Closes training's simulator, and evaluation's if it has one."""
        self._simulators.close()

    @torch.no_grad()
    def _begin_episodes(self) -> None:
        """A staggered episode is shorter than it would be, so it is not logged."""
        job = self.job
        simulator = self.simulator
        set_progress(simulator.env, job.first_fraction_done)
        simulator.seed(self._seed(Stream.TRAINING, job.first_iteration))
        simulator.reset()
        if job.staggers:
            simulator.stagger()
        self.totals.restart(are_whole=simulator.is_at_start)
        self.observations = self.policy.records(simulator.observe())
        self.states = self.policy.zero_states(simulator.count)
        self.continued = [False] * simulator.count

    def _seed(self, stream: Stream, iteration: int) -> int:
        job = self.job
        return derive_seed(job.seed, stream, job.envs.start, iteration, job.restart_count)
