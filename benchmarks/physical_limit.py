"""Training speed as a share of bare physics on all cores, replaying the same run's actions.

The limit is `mj_step` as the Python package gives it. Our workers switch off its profiler, so the
share of that quicker physics is printed too.
"""

import argparse
import contextlib
import json
import multiprocessing
import tempfile
import time
from typing import Any
from unittest import mock

import mujoco
import numpy as np
from harness import print_machine
from robots import ROBOTS, robot_kwargs, task_of

import lit_dppo
from lit_dppo.distributed.machine import usable_cores
from lit_dppo.envs.seeds import Stream, derive_seed
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.rollout.backends import make_backend
from lit_dppo.rollout.messages import share
from lit_dppo.tasks import STOCK_TASKS
from lit_dppo.tasks.profiler_off import unprofiled


def train_and_record(env: str, kwargs: dict, steps: int) -> tuple[float, np.ndarray, np.ndarray]:
    """The recipe's steps per second, and its actions and episode ends by (time, environment)."""
    from lit_dppo.data.collector import Collector

    tape, collect = [], Collector.collect

    def recording(*arguments: Any) -> Any:
        segment, acting_filter = collect(*arguments)
        tape.append((segment.actions, segment.ended))
        return segment, acting_filter

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Collector, "collect", recording),
    ):
        run = lit_dppo.train(env, env_kwargs=kwargs, steps=steps, seed=0, eval_every=0, out=folder)
        speed = json.loads((run / "summary.json").read_text())["steps_per_second"]
    return speed, *(np.concatenate(column) for column in zip(*tape, strict=True))


def replay(env: str, index: int, actions: np.ndarray, ended: np.ndarray, stock: bool) -> float:
    """Seconds that `mj_step` alone takes over one environment's whole trajectory."""
    spec = EnvSpec(env)
    layout = Observations(spec.inspect().observation_space)
    backend: Any = make_backend(
        "mujoco", spec, layout, [derive_seed(0, Stream.TRAINING, index, 0, 0)]
    )
    model, data = backend.task.model, mujoco.MjData(backend.task.model)
    controls = Actions(spec.inspect().action_space).decode(actions)
    seconds = 0.0
    for episode in np.split(controls, np.flatnonzero(ended) + 1):
        mujoco.mj_resetData(model, data)
        data.qpos[:], data.qvel[:] = backend.task.initial_state(backend.generators[0])
        mujoco.mj_forward(model, data)
        control, started = data.ctrl, time.perf_counter()
        with contextlib.nullcontext() if stock else unprofiled():
            for control[:] in episode:
                mujoco.mj_step(model, data, backend.task.frame_skip)
        seconds += time.perf_counter() - started
    return seconds


def replay_task(spec: EnvSpec, envs: range, actions: np.ndarray, stock: bool) -> float:
    """The same for a MujocoTask, whose own code runs off the clock."""
    facts = spec.inspect()
    seeds = [derive_seed(0, Stream.TRAINING, index, 0, 0) for index in envs]
    backend: Any = make_backend("mujoco", spec, Observations(facts.observation_space), seeds)
    task, times, ids = backend.task, [], np.arange(len(envs))
    step = task.sim._batch.step

    def timed(*arguments: Any) -> None:
        started = time.perf_counter()
        with contextlib.nullcontext() if stock else unprofiled():
            step(*arguments)
        times.append(time.perf_counter() - started)

    task._start(ids)
    task.sim._batch.step = timed
    for rows in actions:
        outcomes = task._advance(Actions(facts.action_space).decode(rows), ids)
        if len(ended := np.flatnonzero(outcomes.terminated | (task.steps >= backend.limit))):
            task._start(ended)
    return sum(times)


def bare_speed(
    env: str, kwargs: dict, actions: np.ndarray, ended: np.ndarray, stock: bool
) -> float:
    cores, count = usable_cores(), ended.shape[1]
    work, jobs = replay, [(env, i, actions[:, i], ended[:, i], stock) for i in range(count)]
    if env not in STOCK_TASKS:
        shares = [share(count, cores, core) for core in range(cores)]
        work, jobs = replay_task, [(EnvSpec(env, kwargs), s, actions[:, s], stock) for s in shares]
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        return cores * ended.size / sum(pool.starmap(work, jobs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--envs",
        nargs="+",
        default=["Walker2d-v5", "Ant-v5", "Humanoid-v5"],
        help="stock tasks, or robots such as go2 and g1",
    )
    parser.add_argument("--steps", type=int, default=61_440)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rough", action="store_true", help="for robots")
    args = parser.parse_args()
    print_machine()
    for name in args.envs:
        env = name
        kwargs = {}
        if name in ROBOTS:
            env = task_of(name)
            kwargs = robot_kwargs(name) | {"terrain": "rough" if args.rough else "flat"}
        rounds = []
        for _ in range(args.rounds):
            speed, *tape = train_and_record(env, kwargs, args.steps)
            rounds.append(
                [speed, *(bare_speed(env, kwargs, *tape, stock) for stock in (True, False))]
            )
        speed, limit, quicker = np.median(rounds, axis=0)
        # A share is taken within its round, as the machine's speed drifts between rounds.
        shares = [(ours / stock, ours / bare) for ours, stock, bare in rounds]
        of_limit, of_quicker = np.median(shares, axis=0)
        each = ", ".join(f"{of_stock:.0%}" for of_stock, _ in shares)
        print(f"{name}: {speed:,.0f} of {limit:,.0f} steps/s, {of_limit:.0%} ({each})")
        print(f"  without the profiler: {quicker:,.0f} steps/s, {of_quicker:.0%}", flush=True)


if __name__ == "__main__":
    main()
