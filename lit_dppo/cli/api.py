"""Training from Python."""

import signal
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from lit_dppo.cli.request import make_request
from lit_dppo.cli.session import execute
from lit_dppo.deploy.checkpoint import PathLike


def train(
    env: str | Callable[..., gym.Env] | None = None,
    *,
    steps: float | None = None,
    seed: int | None = None,
    model: str | type | Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
    trainer: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    workers: int | None = None,
    devices: int | None = None,
    eval_every: float | None = None,
    ray: str | None = None,
    out: PathLike | None = None,
    resume: PathLike | None = None,
) -> Path:
    """Do what `lit-dppo run` does, and give the run folder. A script needs no main guard.

    Args:
        env: An id, `module:ID`, or a function or class that gives a new environment.
        steps: Environment steps in all.
        seed: The seed. The default is 0.
        model: A name such as `"TD3"`, or the config's `model` section, such as
            `{"gamma": 0.98}` or `{"class_path": "TD3", "lr": 3e-4}`.
        data: The config's `data` section. Wrappers may be classes.
        trainer: The config's `trainer` section.
        config: A file or a recipe, which the other arguments override.
        env_kwargs: Arguments of the environment.
        workers: Worker processes in all. With 0, rollouts run in this process.
        devices: DDP ranks.
        eval_every: Environment steps between evaluations. With 0 there are none.
        ray: `"local"`, or the address of a Ray cluster for the workers.
        out: The run folder. The default is `lightning_logs/version_N`.
        resume: A run to go on with. If its environment was a function, pass that again.

    Raises:
        ValueError: For a bad setting, before any worker starts.
        RuntimeError: When training cannot go on.
        KeyboardInterrupt: After Ctrl-C, once the run is saved.
    """
    settings = {
        "model": model,
        "data": data,
        "trainer": trainer,
        "steps": steps,
        "seed_everything": seed,
        "eval_every": eval_every,
        "data.env": env,
        "data.env_kwargs": env_kwargs,
        "data.workers": workers,
        "data.ray": ray,
        "trainer.devices": devices,
    }
    overrides = [{key: value} for key, value in settings.items() if value is not None]
    files = [] if config is None else [str(config)]
    run = execute(make_request("run", files, overrides, out, resume))
    if run.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if run.signal:
        raise SystemExit(128 + run.signal)
    return run.folder
