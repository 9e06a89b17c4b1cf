"""Checks the verdict on runs that learn and on runs that do not, and times it.

Each policy is also scored on further episodes, to show what is true. Runs that are already in
benchmarks/results are not trained again.
"""

import argparse
import json

from harness import ENVIRONMENT, HERE, NO_RECIPE, RESULTS, ours, print_machine, returns

from lit_dppo.analysis.curves import read_scalars

LEARNING = {
    "CartPole-v1": "--steps 1e5",
    "Pendulum-v1": "--steps 1e5",
    "MountainCar-v0": "--steps 2e5",
    "FrozenLake-v1": "--steps 1e5",
    "Blackjack-v1": "--steps 1e5",
    "InvertedPendulum-v5": "--steps 1e5",
    "Reacher-v5": "--steps 2e5",
    "Hopper-v5": "--steps 1e5",
    "HalfCheetah-v5": "--steps 1e5",
    "field_envs:Salary-v0": "--steps 2e3 --model SAC",
}
FAILING = {
    "MountainCarContinuous-v0": "--steps 1e5 --model.novelty_weight 0",
    "field_envs:WideBounds-v0": "--steps 6e4",
    "probe_envs:Recall-v0": "--steps 6e4",
    "probe_envs:Privileged-v0": "--steps 4e4",
    "field_envs:Lives-v0": "--steps 2e4",
    "Taxi-v4": "--steps 3e4",
    "Ant-v5": "--steps 3e4",
    "Walker2d-v5": "--steps 3e4 --model.lr 1e-9",
    "Acrobot-v1": "--steps 4e3",
    "FrozenLake8x8-v1": "--steps 8e3",
}


def is_right(env: str, flags: str, seed: int) -> bool:
    run = RESULTS / "verdicts" / env.rpartition(":")[2] / f"seed_{seed}"
    if not (run / "summary.json").exists():
        ours(f"--env {env} {NO_RECIPE} {flags} --seed {seed} --workers 0", run)
    summary = json.loads((run / "summary.json").read_text())
    [seconds] = read_scalars(run)["time/verdict"].values()
    further = returns(run, 100)
    print(f"{env} {flags}: {summary['verdict']}, {summary['cause']}, in {seconds:.2f} s")
    print(f"  {summary['verdict_lines'][0]} | 100 further episodes {sum(further) / 100:.4g}")
    expected = ("solved", "learnt") if env in LEARNING else ("not_learnt",)
    return summary["verdict"] in expected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=401)
    seed = parser.parse_args().seed
    ENVIRONMENT["PYTHONPATH"] += f":{HERE.parent / 'tests'}"
    print_machine()
    right = [is_right(env, flags, seed) for env, flags in (LEARNING | FAILING).items()]
    print(f"{sum(right)} of {len(right)} verdicts are as expected")


if __name__ == "__main__":
    main()
