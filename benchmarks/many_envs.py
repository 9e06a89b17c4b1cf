"""The time of one environment step, and of a checkpoint, with few and with many copies."""

import argparse
import tempfile
import time

from harness import print_machine

import lit_dppo
from lit_dppo.resume.last_checkpoint import LastCheckpoint

TASKS = {
    "Hopper-v5": {},
    "Quadruped-v0": {},
    "Pendulum-v1": {},
    "gymnasium:make_vec": {"id": "CartPole-v1"},
}


def measure(env, count, steps):
    """Microseconds per step after the first iteration, and the seconds of one whole save."""
    marks, saves, save = [], [], LastCheckpoint.save

    def timed_save(self):
        started = time.perf_counter()
        save(self)
        saves.append(time.perf_counter() - started)

    class Mark(lit_dppo.RunCallback):
        def on_iteration_end(self, run):
            marks.append((run.progress.seconds - sum(saves), run.progress.env_steps))

    LastCheckpoint.save = timed_save
    with tempfile.TemporaryDirectory() as out:
        lit_dppo.train(
            env,
            env_kwargs=TASKS[env],
            steps=max(steps, 3 * 8 * count),
            data={"num_envs": count, "rollout_steps": 8, "overlap": False},
            trainer={"callbacks": [Mark()], "enable_progress_bar": False},
            eval_every=0,
            out=out,
        )
    LastCheckpoint.save = save
    (began, steps_before), (ended, steps_after) = marks[0], marks[-1]
    return 1e6 * (ended - began) / (steps_after - steps_before), max(saves)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(TASKS))
    parser.add_argument("--counts", nargs="+", type=int, default=[16, 4096])
    options = parser.parse_args()
    print_machine()
    for env in options.envs:
        for count in options.counts:
            step, checkpoint = measure(env, count, steps=10_000)
            print(
                f"{env} x {count}: {step:.0f} us per step, checkpoint {checkpoint:.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
