"""Trains the legged recipes on published robots, and scores each in its file's own physics.

python benchmarks/legged.py g1 --seeds 401 402 403
python benchmarks/legged.py go2 --transfer
python benchmarks/legged.py go2 --rough --steps 8e6
"""

import argparse
import json
import tempfile
from pathlib import Path

import mujoco
import numpy as np
from robots import ROBOTS, make, robot_kwargs, score, task_of

import lit_dppo

TREAD = 0.3
STAIRS = 6
FIRST_STAIR = 1.0  # metres ahead of the start
LANDING = 1.0
STAIRS_END = FIRST_STAIR + 2 * (STAIRS - 1) * TREAD + LANDING


def on_level_ground(act, name, transfer):
    conditions = {"own": {}}
    if task_of(name) == "Biped-v0":
        conditions["20 ms"] = {"delay": 0.02}
    for damping in (0.1, 2) if transfer else ():
        conditions[f"damping {damping}"] = {"physics": {"damping": damping}}
        conditions[f"damping {damping}, 20 ms"] = {"physics": {"damping": damping}, "delay": 0.02}
    return {label: score(act, make(name, **kwargs)) for label, kwargs in conditions.items()}


def on_rough_ground(act, name):
    """In fixed scenes, and not on the generated ground that it has trained on."""
    rise, degrees = (0.05, 8) if task_of(name) == "Biped-v0" else (0.1, 15)
    return {
        f"crossings of {100 * rise:.0f} cm stairs, of 10": crossings(act, make(name, stairs(rise))),
        f"slope of {degrees} degrees": score(act, make(name, slope(degrees))),
        "level": score(act, make(name)),
    }


def stairs(rise):
    def add(spec):
        middle = (FIRST_STAIR + STAIRS_END) / 2
        for stair in range(STAIRS):
            top = rise * (stair + 1)
            size = [middle - FIRST_STAIR - stair * TREAD, 5, top / 2]
            box = mujoco.mjtGeom.mjGEOM_BOX
            spec.worldbody.add_geom(type=box, pos=[middle, 0, top / 2], size=size)

    return add


def slope(degrees):
    def tilt(spec):
        half = np.radians(degrees) / 2
        floor = next(geom for geom in spec.geoms if geom.type == mujoco.mjtGeom.mjGEOM_PLANE)
        floor.quat = [np.cos(half), 0, -np.sin(half), 0]

    return tilt


def crossings(act, env, tries=10, seconds=20):
    """Told to walk straight at 0.5 m/s. Nothing steers it, and going round does not count."""
    count = 0
    for seed in range(tries):
        observation, _ = env.reset(seed=seed, options={"command": [0.5, 0, 0]})
        for _ in range(round(seconds / env.dt)):
            observation, _, fell, _, _ = env.step(act(observation))
            x, y = env.data.qpos[:2]
            if fell or abs(y) > 4.5:
                break
            if x > STAIRS_END + 0.7:
                count += 1
                break
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", nargs="+", choices=ROBOTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[401])
    parser.add_argument("--steps", type=float, help="in place of the recipe's")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--transfer", action="store_true", help="also with other damping")
    parser.add_argument("--rough", action="store_true", help="train and score on rough ground")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    options = parser.parse_args()
    terrain = "rough" if options.rough else "flat"
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.robots:
            for seed in options.seeds:
                run = lit_dppo.train(
                    task_of(name),
                    env_kwargs=robot_kwargs(name) | {"terrain": terrain},
                    steps=options.steps,
                    seed=seed,
                    workers=options.workers,
                    out=Path(options.keep or scratch, f"{name}_{terrain}_{seed}"),
                    trainer={"enable_progress_bar": False},
                )
                act = lit_dppo.load(run).act
                if options.rough:
                    scores = on_rough_ground(act, name)
                else:
                    scores = on_level_ground(act, name, options.transfer)
                seconds = round(json.loads((run / "summary.json").read_text())["seconds"])
                figures = {"robot": name, "seed": seed, "seconds": seconds}
                print(json.dumps(figures | scores), flush=True)


if __name__ == "__main__":
    main()
