"""Training and evaluating from Python."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import gymnasium as gym

from lit_dppo.analysis.scoring import Score, Trial
from lit_dppo.checkpoint.format import PathLike
from lit_dppo.envs import naming
from lit_dppo.errors import SettingError
from lit_dppo.redaction import scrubbing_errors
from lit_dppo.request import make_request, resume_request
from lit_dppo.settings import FLAG, SEED, whole


@scrubbing_errors()
def train(
    env: str | Callable[..., object] | None = None,
    *,
    steps: float | None = None,
    seed: int | None = None,
    model: object = None,
    data: object = None,
    trainer: Mapping[str, object] | None = None,
    config: PathLike | None = None,
    env_kwargs: Mapping[str, object] | None = None,
    workers: int | None = None,
    devices: int | list[int] | None = None,
    eval_every: float | None = None,
    ray: str | None = None,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    init_from: PathLike | None = None,
    demos: PathLike | Iterable[object] | None = None,
    teacher: PathLike | None = None,
) -> Path:
    """Do what `lit-dppo run` does, and give the run folder. A script needs no main guard.

    Args:
        env: An id, `module:ID`, `module:function`, or a function or class that gives a new
            environment. One that takes `num_envs` may give a `VectorEnv`, or a simulator like
            rsl_rl's `VecEnv`.
        steps: Environment steps in all.
        seed: The seed. The default is 0.
        model: A name such as `"TD3"`, a class, or the config's `model` section, such as
            `{"gamma": 0.98}` or `{"class_path": "TD3", "lr": 3e-4}`. Or an instance, which is
            trained in place, and which no task recipe is picked for.
        data: The config's `data` section, or a `RolloutData`. Wrappers may be classes.
        trainer: The config's `trainer` section. Callbacks, loggers and so on may be instances.
        config: A file or a recipe, which the other arguments override.
        env_kwargs: Arguments of the environment.
        workers: Worker processes in all. With 0, rollouts run in this process.
        devices: DDP ranks, or a list of the GPUs to use.
        eval_every: Environment steps between evaluations. With 0 there are none.
        ray: `"local"`, or the address of a Ray cluster for the workers.
        out: The run folder. The default is `lightning_logs/version_N`.
        resume: A run to go on with. Pass any function or instance that it was given again.
        init_from: A run whose weights, observation normalisation and networks' shape a new run
            starts from.
        demos: Demonstrations: a local Minari dataset's id or folder, or a list of episodes. Each
            is a dict of `observations` (one row more), `actions`, `rewards`, `terminations` and
            `truncations`.
        teacher: A run whose policy this one imitates, in place of learning from rewards.

    Raises:
        ValueError: For a bad setting, before any worker starts.
        RuntimeError: When training cannot go on.
        KeyboardInterrupt: After Ctrl-C, once the run is saved.
    """
    from lit_dppo.data.settings import DataSettings
    from lit_dppo.session import execute  # `evaluate` needs no Lightning

    sections, instances = _sections_and_instances(model, data)
    settings: dict[str, object] = {
        "trainer": trainer,
        "steps": steps,
        "seed_everything": seed,
        "eval_every": eval_every,
        "init_from": init_from and os.fspath(init_from),
        "data.env": env,
        "data.env_kwargs": env_kwargs,
        "data.demos": DataSettings.check({"demos": demos})["demos"],
        "data.teacher": teacher and os.fspath(teacher),
        "data.workers": workers,
        "data.ray": ray,
        "trainer.devices": devices,
    }
    overrides = [*sections, *({key: value} for key, value in settings.items() if value is not None)]
    files = [] if config is None else [str(config)]
    with contextlib.chdir(os.getcwd()):  # importing a user's module may change it
        if resume is None:
            request = make_request("run", files, overrides, out, "model" in instances)
        else:
            request = resume_request("run", files, overrides, out, resume)
        request.instances = instances
        run = execute(request)
    if run.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if run.signal:
        raise SystemExit(128 + run.signal)
    return run.folder


def _sections_and_instances(
    model: object, data: object
) -> tuple[list[dict[str, object]], dict[str, object]]:
    from lit_dppo.algorithms.agent import Agent
    from lit_dppo.runtime.drivers.datamodule import RolloutData

    instances: dict[str, object] = {}
    budget: dict[str, object] = {}
    if isinstance(model, Agent):
        instances["model"] = model
        model = type(model)
    if isinstance(model, type):
        model = {"class_path": model}
    if isinstance(model, Mapping) and isinstance(model.get("class_path"), type):
        model = {**model, "class_path": naming.class_path(model["class_path"])}
    if not isinstance(model, str | Mapping | None):
        raise SettingError(
            "model", f"must be a model of lit_dppo, or its settings; got {model!r:.60}"
        )
    if isinstance(data, RolloutData):
        if type(data) is not RolloutData:
            instances["data"] = data
        data = dict(data._arguments)
        budget = {"steps": data.pop("steps", None), "seed_everything": data.pop("seed", None)}
    sections = {"model": model, "data": data, **budget}
    return [{key: value} for key, value in sections.items() if value is not None], instances


@overload
def evaluate(run: PathLike, **options: Any) -> Score: ...
@overload
def evaluate(run: Sequence[PathLike], **options: Any) -> list[Score]: ...
@scrubbing_errors()  # type: ignore[misc]
def evaluate(
    run: PathLike | Sequence[PathLike],
    *,
    episodes: int = 10,
    seed: int = 0,
    env: str | Callable[..., gym.Env] | None = None,
    env_kwargs: Mapping[str, object] | None = None,
    wrappers: Sequence[object] | None = None,
    max_steps: int | None = None,
    sample: bool = False,
) -> Score | list[Score]:
    """Do what `lit-dppo evaluate` does: play whole episodes, without reward shaping.

    Args:
        run: A checkpoint, or a run folder, which means its solved, else best, else last one.
            Or a list of them, which all play the same episodes.
        episodes: How many to play.
        seed: Decides the episodes' seeds, none of which training has used.
        env: Another environment with the same spaces: an id, or a function that gives one.
        env_kwargs: They override the run's own, or the arguments of `env`.
        wrappers: In place of the run's own.
        max_steps: A time limit of your own: only this many steps of each episode count.
        sample: Draw each action from the policy's distribution, instead of taking the likeliest.
            The same seed draws the same. DDPG and TD3 have no distribution, and are refused.

    Returns:
        A `Score`, or for a list, one for each run.

    Raises:
        ValueError: For a bad argument, a missing checkpoint or spaces that do not fit.
        RuntimeError: When the environment fails.
    """
    trial = Trial(
        whole(1).check("episodes", episodes),
        SEED.check("seed", seed),
        whole(1).or_null().check("max_steps", max_steps),
        env,
        env_kwargs,
        wrappers,
        FLAG.check("sample", sample),
    )
    with trial:
        if isinstance(run, str | os.PathLike):
            return trial.score(*trial.open(run))
        opened = [trial.open(each) for each in run]  # a bad one fails before any is played
        return [trial.score(*each) for each in opened]
