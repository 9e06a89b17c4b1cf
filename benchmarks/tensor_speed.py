"""PPO beside rsl_rl's, at equal settings, on a tensor simulator that costs nothing.

Each contender runs in a process of its own, in turns. The first iteration is not timed.
"""

import argparse
import contextlib
import importlib.util
import io
import json
import resource
import statistics
import sys
import tempfile
import time

import torch

OBSERVATIONS = 235
ACTIONS = 12
SIZES = [512, 256, 128]
ROLLOUT_STEPS = 24
EPOCHS = 5
MINIBATCHES = 4


class Free:
    """It cycles through a few random batches. Episodes last 1,000 steps."""

    num_actions = ACTIONS
    max_episode_length = 1000

    def __init__(self, num_envs, device):
        self.num_envs = num_envs
        self.device = device
        self.cfg = {}
        self.batches = torch.randn(3, num_envs, OBSERVATIONS, device=device)
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long, device=device)
        self.steps = 0

    def get_observations(self):
        return {"policy": self.batches[self.steps % 3]}

    def step(self, actions):
        self.steps += 1
        self.episode_length_buf += 1
        ended = self.episode_length_buf >= self.max_episode_length
        self.episode_length_buf *= ~ended
        return self.get_observations(), -actions[:, 0].square(), ended, {"time_outs": ended}


def clock(device):
    if device != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter()


def ours(options):
    """The times at which iterations end, and the seconds spent outside the networks in each."""
    import lit_dppo

    ends = []
    inside = []

    def timed(owner, name):
        method = getattr(owner, name)

        def call(*arguments, **keywords):
            started = clock(options.device)
            result = method(*arguments, **keywords)
            inside[-1] += clock(options.device) - started
            return result

        setattr(owner, name, call)

    class Watch(lit_dppo.RunCallback):
        def on_run_start(self, run):
            inside.append(0)
            if options.split:  # waiting for a GPU after each call would slow it down
                acting = run._rollouts.collector.pool.handles[0].worker.policy.actor
                timed(acting, "features")
                timed(run.agent.network, "value")
                timed(run.agent, "loss")
                timed(torch.autograd, "backward")
                timed(run.agent.default_optimizer, "step")

        def on_iteration_end(self, run):
            ends.append(clock(options.device))
            inside.append(0)

    samples = options.copies * ROLLOUT_STEPS
    model = {
        "hidden_sizes": SIZES,
        "activation": "elu",
        "layer_norm": False,
        "optimizer": "adam",
        "epochs": EPOCHS,
        "minibatch_size": samples // MINIBATCHES,
        "value_clip": 0.2,
    }
    trainer = {"accelerator": options.device, "callbacks": [Watch()], "enable_progress_bar": False}
    with tempfile.TemporaryDirectory() as out:
        lit_dppo.train(
            Free,
            model=model,
            data={"num_envs": options.copies, "rollout_steps": ROLLOUT_STEPS},
            steps=samples * (1 + options.iterations),
            trainer=trainer,
            eval_every=0,
            out=out,
        )
    return ends, sum(inside[1:])


def peer(options):
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    class Wrapped(Free):
        def get_observations(self):
            return TensorDict(super().get_observations(), [self.num_envs])

    network = {"class_name": "MLPModel", "hidden_dims": SIZES, "obs_normalization": True}
    config = {
        "num_steps_per_env": ROLLOUT_STEPS,
        "save_interval": 10**9,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": EPOCHS,
            "num_mini_batches": MINIBATCHES,
        },
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(network),
    }
    torch.backends.cuda.matmul.allow_tf32 = True  # as mjlab and Isaac Lab run it
    ends = []
    with contextlib.redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(
            Wrapped(options.copies, options.device), config, None, options.device
        )
        for number in range(1 + options.iterations):
            runner.learn(1, init_at_random_ep_len=not number)
            ends.append(clock(options.device))
    return ends, None


def measure(options):
    ends, inside = {"lit_dppo": ours, "rsl_rl": peer}[options.only](options)
    seconds = ends[-1] - ends[0]
    figures = {
        "steps_per_second": options.copies * ROLLOUT_STEPS * options.iterations / seconds,
        "host_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "gpu_mb": torch.cuda.max_memory_allocated() / 2**20 if options.device != "cpu" else 0,
        "outside": 1 - inside / seconds if inside else None,
    }
    print(json.dumps(figures))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--copies", type=int, default=4096)
    parser.add_argument("--iterations", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["lit_dppo", "rsl_rl"], help="measure one, here")
    parser.add_argument("--split", action="store_true", help="with --only, time the networks too")
    options = parser.parse_args()
    if options.only:
        measure(options)
        return
    from harness import output_of, print_machine

    def run(*flags):
        return json.loads(output_of(sys.executable, __file__, *sys.argv[1:], "--only", *flags))

    print_machine()
    names = ["rsl_rl", "lit_dppo"] if importlib.util.find_spec("rsl_rl") else ["lit_dppo"]
    rounds = [{name: run(name) for name in names} for _ in range(options.rounds)]
    for name in names:
        speeds = [each[name]["steps_per_second"] for each in rounds]
        host, gpu = (max(each[name][key] for each in rounds) for key in ("host_mb", "gpu_mb"))
        listed = ", ".join(f"{speed:,.0f}" for speed in speeds)
        memory = f"{host:,.0f} MB" + f", and {gpu:,.0f} MB on the GPU" * bool(gpu)
        print(f"{name}: {statistics.median(speeds):,.0f} steps/s ({listed}), {memory}")
    if "rsl_rl" not in names:
        print("For rsl_rl's figures: pip install rsl-rl-lib")
    print(f"Outside the networks: {run('lit_dppo', '--split')['outside']:.1%} of our time")


if __name__ == "__main__":
    main()
