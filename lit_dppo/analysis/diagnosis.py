"""Tries an environment out, and says what would trouble training."""

import contextlib
import os
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env
from gymnasium.vector.utils import batch_space

from lit_dppo.analysis.traces import MOST_SECONDS, Trace, random_trace
from lit_dppo.envs.copies import EnvCopy
from lit_dppo.envs.curricula import set_progress
from lit_dppo.envs.explaining import explain
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.independence import outlives_reset, require_independent
from lit_dppo.envs.seeds import globals_state, keeping_globals, restore_globals, seed_globals
from lit_dppo.envs.spaces import masks
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spaces.refusal import require_readable
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.state.env_state import EnvState, UnsavableState
from lit_dppo.envs.tensor.simulator import TensorSimulator
from lit_dppo.envs.tensor.view import TensorView
from lit_dppo.envs.wrappers import episode_limit
from lit_dppo.errors import SettingError, UsageError, describe
from lit_dppo.networks.reading import choose_reading
from lit_dppo.rollout import stability
from lit_dppo.rollout.backends import choose_backend, make_backend

_BATCH_COPIES = 3
_RESUME_ADVICE = (
    "A resume restarts the episodes. For an exact one, add state_dict() and load_state_dict()."
)


class Finding(NamedTuple):
    """One line of `lit-dppo check`, with what to do about it."""

    level: str  # ok, warning, or problem: training would fail
    text: str
    advice: str = ""


def diagnose(spec: EnvSpec, steps: int) -> Iterator[tuple[str, Finding]]:
    """Findings by topic. A trial that raises is a finding too."""
    facts = spec.inspect(kept_count=1)
    trials: dict[str, Callable[[], Iterator[Finding]]] = {
        "spaces": lambda: _spaces(spec, facts),
        "mask": lambda: _mask(spec),
        "checker": lambda: _checker(spec),
        "seeding": lambda: _seeding(spec),
        "stepping": lambda: _stepping(spec.open(), steps),
        "copies": lambda: _copies(spec),
        "state": lambda: _state(spec, facts),
        "resume": lambda: _resume(spec),
    }
    if simulator := facts.simulator:  # some can be built only once in a process
        trials = {
            "spaces": trials["spaces"],
            "resume": lambda: _state_of_tensors(simulator),
            "stepping": lambda: _stepping(_first_copy(simulator), steps),
        }
    if facts.kind == "vector":  # it makes its own copies, and is no `gym.Env`
        del trials["checker"], trials["copies"]
        trials["resume"] = lambda: _resume_of_batch(spec)
        trials["autoreset"] = lambda: _autoreset(spec, facts, steps)
    if facts.kind == "task":
        trials["batch"] = lambda: _as_a_batch(spec, facts)
    causes = set()
    for topic, trial in trials.items():
        try:
            with contextlib.chdir(os.getcwd()), keeping_globals():
                yield from ((topic, finding) for finding in trial())
        except Exception as error:
            cause = str(error) if isinstance(error, UsageError) else explain(error)
            if cause not in causes:
                yield topic, Finding("problem", cause, "Fix this first: training would fail too.")
            causes.add(cause)
            if topic == "spaces":
                return


def _spaces(spec: EnvSpec, facts: EnvFacts) -> Iterator[Finding]:
    require_readable(facts.observation_space, facts.kind == "vector", bool(spec.wrappers))
    size = Observations(facts.observation_space).size
    if facts.description:
        yield Finding("ok", facts.description)
    yield Finding(
        "ok", f"observations: {_brief(facts.observation_space)}, {size} numbers when flat"
    )
    try:
        choose_reading(facts, None, None, None, None, None)
    except SettingError as error:
        yield Finding("warning", str(error))
    if Actions(facts.action_space).bounded or facts.kind == "tensor":
        yield Finding("ok", f"actions: {_brief(facts.action_space)}")
    else:
        advice = "Give the Box finite bounds: Beta, DDPG, TD3 and SAC need them."
        yield Finding("warning", f"actions are unbounded: {_brief(facts.action_space)}", advice)
    yield Finding("ok", f"training would use the {choose_backend(spec, facts, 'auto')} back end")


def _mask(spec: EnvSpec) -> Iterator[Finding]:
    with spec.open() as copy:
        if not copy.masks.actions.choices:
            return
        copy.reset(seed=0)
        if source := copy.masks.source(*copy.latest):
            yield Finding("warning", masks.notice(spec.name, source))
            try:
                copy.mask()
            except UsageError as error:
                yield Finding("warning", str(error), "data.action_mask would refuse it.")


def _brief(space: gym.Space) -> str:
    with np.printoptions(threshold=6, edgeitems=2, precision=3, linewidth=10_000):
        return " ".join(str(space).split())


def _checker(spec: EnvSpec) -> Iterator[Finding]:
    complaints = []
    if list(_mask(spec)):
        yield Finding("ok", "Gymnasium's checker is left out, as it would take forbidden actions")
        return
    with spec.open() as copy, warnings.catch_warnings(record=True, action="always") as caught:
        try:
            check_env(copy.env.unwrapped, skip_render_check=True, skip_close_check=True)
        except Exception as error:
            complaints.append(describe(error))
    for warning in caught:
        text = str(warning.message).replace("\x1b[33mWARN: ", "").replace("\x1b[0m", "")
        # Observation normalisation and action scaling make these harmless.
        if not any(word in text for word in ("infinity", "symmetric and normalized")):
            complaints.append(text)
    for text in dict.fromkeys(complaints):
        advice = "Gymnasium's own checker reports this: make the environment follow its API."
        yield Finding("warning", " ".join(text.split())[:300], advice)
    if not complaints:
        yield Finding("ok", "Gymnasium's checker finds nothing that matters to training")


def _seeding(spec: EnvSpec) -> Iterator[Finding]:
    def repeats(global_seeds: tuple[int, int]) -> bool:
        traces = []
        for seed in global_seeds:
            seed_globals(seed)
            with spec.open() as copy:
                traces.append(random_trace(copy, 100, reset_seed=0))
        return traces[0].equals(traces[1])

    advice = "Call super().reset(seed=seed), and draw only from self.np_random."
    if repeats((0, 1)):
        yield Finding("ok", "seeding is repeatable")
    elif repeats((0, 0)):
        text = "seeding is not repeatable by itself: it draws from a global generator"
        yield Finding("warning", text, f"Training then depends on the worker count. {advice}")
    else:
        yield Finding("warning", "seeding is not repeatable: one seed gave two episodes", advice)


def _copies(spec: EnvSpec) -> Iterator[Finding]:
    if spec.exclusive:
        yield Finding("ok", "with data.exclusive, each copy has a process of its own")
    else:
        require_independent(spec, (0, 1), lambda: None, thorough=True)
        yield Finding("ok", "two copies in one process showed no sign of disturbing each other")


def _state(spec: EnvSpec, facts: EnvFacts) -> Iterator[Finding]:
    if line := facts.bypass.describe():
        yield Finding("warning" if facts.bypass.exposed else "ok", line)
    if outlives_reset(spec, wear=lambda copy: random_trace(copy, 500, reset_seed=1)):
        text = "some state outlives a reset: a used copy plays another episode than a new one"
        advice = (
            "Evaluation and the saved policy will not have it. Remove running means and counters "
            "from the environment and its wrappers, or clear them in reset."
        )
        yield Finding("warning", text, advice)
    else:
        yield Finding("ok", "no state was seen to outlive a reset")


def _first_copy(simulator: TensorSimulator) -> EnvCopy:
    set_progress(simulator.env, 0.0)
    return EnvCopy(TensorView(simulator), simulator.name)


def _state_of_tensors(simulator: TensorSimulator) -> Iterator[Finding]:
    if simulator.can_save:
        yield Finding("ok", "its state can be saved, for evaluation and for an exact resume")
    elif simulator.is_mjlab:
        yield Finding("ok", "a resume restores its curricula, and restarts its episodes")
    else:
        text = "its state cannot be saved, so a policy is judged by training's own episodes"
        yield Finding("warning", text, _RESUME_ADVICE)


def _stepping(copy: EnvCopy, steps: int) -> Iterator[Finding]:
    with copy:
        trace = random_trace(copy, steps, reset_seed=0)
        limit = episode_limit(copy.env)
        layout = Observations(copy.env.observation_space, pictures=())
    if trace.unstable:
        text = f"the simulation went unstable in {trace.unstable:,} of {trace.episodes:,} episodes"
        level = "problem" if trace.unstable > trace.episodes / 4 else "warning"
        yield Finding(level, text, stability.ADVICE)
        if len(trace.rewards) < 2:
            return
    count = len(trace.rewards)
    speed = count / trace.seconds
    if speed >= 200:
        yield Finding("ok", f"{speed:,.0f} steps per second on one core")
    else:
        advice = "Use more --workers or --ray, or --model TD3 or SAC, which need fewer steps."
        yield Finding("warning", f"slow: {speed:,.1f} steps per second on one core", advice)
    if trace.episodes or limit:
        yield Finding(
            "ok", f"{trace.episodes} episodes ended in {count:,} steps; time limit: {limit}"
        )
    else:
        advice = "Add a TimeLimit wrapper, or max_episode_steps: returns are logged per episode."
        yield Finding(
            "warning", f"no episode ended in {count:,} steps, and there is no time limit", advice
        )

    bad = np.argwhere(~np.isfinite(np.column_stack([trace.observations, trace.rewards])))
    if len(bad):
        step, column = bad[0]
        field = layout.label(column) if column < layout.size else "reward"
        advice = "Look for a division by zero or an unstable simulation, and end the episode there."
        yield Finding("problem", f"{field} is NaN or infinite at step {step}", advice)
    else:
        yield Finding("ok", "no NaN or infinite value")
        yield from _scales(trace)


def _scales(trace: Trace) -> Iterator[Finding]:
    spreads = trace.observations.std(axis=0)
    size = np.abs(trace.observations).max()
    spread_range = f"{spreads.min():.3g} to {spreads.max():.3g}"
    text = f"observation scale: up to {size:.3g}, with spreads from {spread_range}"
    if spreads.max() == 0:
        yield Finding(
            "warning", text, "No observation ever changed, so the policy has nothing to go by."
        )
    elif size > 1e6:
        advice = "Observation normalisation copes, but an export's float32 input loses digits."
        yield Finding("warning", text, advice)
    else:
        yield Finding("ok", text)
    rewards = trace.rewards[1:]
    text = f"reward scale: {rewards.min():.3g} to {rewards.max():.3g}, mean {rewards.mean():.3g}"
    if not rewards.any():
        yield Finding(
            "warning", text, "Random actions earned nothing. Add a denser reward, or --demos."
        )
    elif not 1e-3 <= np.abs(rewards).max() <= 1e3:
        yield Finding(
            "warning", text, "For DDPG and TD3, bring it near 1 with --data.reward_scale."
        )
    else:
        yield Finding("ok", text)


def _as_a_batch(spec: EnvSpec, facts: EnvFacts) -> Iterator[Finding]:
    """A task's copies must not depend on which others share their batch."""
    layout = Observations(facts.observation_space)
    space = facts.action_space
    space.seed(0)
    actions = np.array([[space.sample() for _ in range(3)] for _ in range(5)])
    traces = []
    for seeds in ([0, 1, 2], [2]):
        ids = np.arange(len(seeds))
        backend = make_backend("mujoco", spec, layout, seeds)
        with contextlib.closing(backend):
            backend.set_progress(0.0)
            backend.reset(ids)
            steps = [backend.step(rows[seeds], ids) for rows in actions]
            backend.set_progress(1.0)  # it also refuses a task that has changed its model
        rows = [np.append(layout.vectors(s.observations)[-1], s.rewards[-1]) for s in steps]
        traces.append(np.array(rows))
    if np.allclose(traces[0], traces[1], atol=1e-6, equal_nan=True):
        yield Finding("ok", "a copy behaves the same alone and in a batch")
    else:
        advice = "Look for a sum without axis=1, and draw only with self.uniform and self.normal."
        yield Finding("warning", "a copy behaves differently in a batch than alone", advice)


def _autoreset(spec: EnvSpec, facts: EnvFacts, steps: int) -> Iterator[Finding]:
    """Steps a batch as training does, which refuses one that resets otherwise than it says."""
    if list(_mask(spec)):
        steps = 0  # random actions might be forbidden
    ids = np.arange(_BATCH_COPIES)
    space = batch_space(facts.action_space, len(ids))
    space.seed(0)
    ends = 0
    deadline = time.monotonic() + MOST_SECONDS
    backend = make_backend("vector", spec, Observations(facts.observation_space), ids.tolist())
    with contextlib.closing(backend):
        backend.set_progress(0.0)
        backend.reset(ids)
        for _ in range(steps):
            step = backend.step(space.sample(), ids)
            ended = step.terminated | step.truncated
            ends += int(ended.sum())
            backend.reset(ids[ended])
            if time.monotonic() > deadline:
                break
    yield Finding("ok", f"nothing contradicts its autoreset mode at {ends:,} episodes' ends")


def _resume_of_batch(spec: EnvSpec) -> Iterator[Finding]:
    with spec.open() as copy:
        view: Any = copy.env
        copy.reset(seed=0)
        can_save = EnvState(view.batch).save_if_possible()
    if can_save:
        yield Finding("ok", "its state can be saved, for a resume with the same workers and ranks")
    else:
        yield Finding("warning", "its state cannot be saved", _RESUME_ADVICE)


def _resume(spec: EnvSpec) -> Iterator[Finding]:
    with spec.open() as original:
        state = EnvState(original.env)
        random_trace(original, 7, reset_seed=0)
        try:
            saved = state.save()
        except UnsavableState as error:
            yield Finding("warning", f"its state cannot be restored: {error}", _RESUME_ADVICE)
            return
        globals_then = globals_state()
        expected = random_trace(original, 50)
    with spec.open() as copy:
        state = EnvState(copy.env)
        copy.reset(seed=1)
        state.restore(saved)
        restore_globals(globals_then)
        is_exact = random_trace(copy, 50).equals(expected)
    if is_exact:
        yield Finding("ok", "its state can be restored, so a resume is exact")
    else:
        advice = "Some state lives outside the object. Add state_dict() and load_state_dict()."
        yield Finding("warning", "a restored copy behaves differently from the original", advice)
