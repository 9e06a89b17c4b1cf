"""Our defaults beside mjlab's own trainer and tuned settings, on one of its tasks.

Each trains for the same time, and keeps a policy at even intervals. Neither clock has the start-up.
The policies then act side by side in a new simulator, without noise, for one episode of each copy.
Run it in the environment that `make test-mjlab` builds.
"""

import argparse
import contextlib
import copy
import dataclasses
import functools
import io
import json
import tempfile
import time

import torch
from harness import print_machine
from mjlab.rl import MjlabOnPolicyRunner
from mjlab.tasks.registry import load_rl_cfg
from mjlab.utils.torch import configure_torch_backends

import lit_dppo
from lit_dppo.envs.tensor.mjlab_tasks import MjlabTask


def train_ours(options, model):
    """Each kept policy, after the seconds and the steps that it took."""
    saved = []

    class Keep(lit_dppo.RunCallback):
        def on_iteration_end(self, run):
            spent = run.progress.seconds
            if spent >= options.seconds * (len(saved) + 1) / options.policies:
                saved.append((spent, run.progress.env_steps, run.save(str(len(saved)))))
            if len(saved) == options.policies:
                run.stop()

    trainer = {"accelerator": options.device, "callbacks": [Keep()], "enable_progress_bar": False}
    with tempfile.TemporaryDirectory() as out:
        lit_dppo.train(
            f"mjlab:{options.task}",
            model=model,
            data={"num_envs": options.copies},
            trainer=trainer,
            seed=options.seed,
            eval_every=0,
            out=out,
        )
        return [
            (*effort, functools.partial(our_actions, lit_dppo.load(path)))
            for *effort, path in saved
        ]


def our_actions(policy, observations):
    groups = {name: group.cpu().numpy() for name, group in observations.items()}
    return torch.as_tensor(policy.act_batch(groups))


def train_peer(options):
    torch.manual_seed(options.seed)
    env = MjlabTask.find(options.task)(options.copies, options.device, seed=options.seed)
    config = dataclasses.asdict(load_rl_cfg(options.task))
    kept = []
    steps = 0
    with contextlib.redirect_stdout(io.StringIO()):
        runner = MjlabOnPolicyRunner(env, config, None, options.device)
        started = time.perf_counter()
        while len(kept) < options.policies:
            runner.learn(1, init_at_random_ep_len=not steps)
            steps += options.copies * config["num_steps_per_env"]
            spent = time.perf_counter() - started
            if spent >= options.seconds * (len(kept) + 1) / options.policies:
                actor = runner.alg.actor
                actor.distribution._distribution = None  # it holds tensors that cannot be copied
                kept.append((spent, steps, copy.deepcopy(actor).eval()))
    return kept


@torch.no_grad()
def mean_returns(policies, options):
    each = options.copies // len(policies)
    env = MjlabTask.find(options.task)(each * len(policies), options.device, seed=options.seed + 1)
    observations = env.get_observations()
    returns = torch.zeros(env.num_envs, device=options.device)
    is_running = torch.ones_like(returns, dtype=torch.bool)
    while is_running.any():
        shares = zip(policies, observations.split(each), strict=True)
        actions = torch.cat([act(share).to(options.device) for act, share in shares])
        observations, rewards, ended, _ = env.step(actions)
        returns += rewards * is_running
        is_running &= ended == 0
    return returns.view(-1, each).mean(dim=1).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", nargs="?", default="Mjlab-Velocity-Flat-Unitree-Go1")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--copies", type=int, default=4096)
    parser.add_argument("--seconds", type=float, default=120, help="of each one's training")
    parser.add_argument("--policies", type=int, default=4, help="that each one keeps")
    parser.add_argument("--seed", type=int, default=401)
    parser.add_argument("--model", type=json.loads, default={}, help="our settings, as JSON")
    options = parser.parse_args()
    print_machine()
    configure_torch_backends()
    kept = [("lit_dppo", *each) for each in train_ours(options, options.model)]
    kept += [("mjlab", *each) for each in train_peer(options)]
    returns = mean_returns([policy for *_, policy in kept], options)
    for (name, seconds, steps, _), mean in zip(kept, returns, strict=True):
        print(f"{name}: a return of {mean:.1f} after {seconds:.0f} s and {steps:,} steps")


if __name__ == "__main__":
    main()
