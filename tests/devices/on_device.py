"""What must hold on any accelerator. TEST_DEVICE names it: cuda, simulated or simulated_32.

`make test-gpu` runs this on CUDA, and test_simulated.py runs it in a process of its own.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from goal_envs import Line, TensorLine, cue_demos, demonstrate
from helpers import (
    QUICK,
    TINY,
    TINY_FLAGS,
    TINY_TD3,
    assert_same_result,
    assert_same_weights,
    checkpoint,
    command,
    summary,
    train,
)
from precision_checks import MODELS as MIXED_MODELS
from precision_checks import check_mixed_precision
from shaped_envs import Choices

import lit_dppo

IS_REAL = os.environ["TEST_DEVICE"] == "cuda"
if IS_REAL:
    DEVICE = torch.device("cuda", 0)
else:
    from simulated_device import DEVICE, State, trainer_settings

    State.has_float64 = os.environ["TEST_DEVICE"] == "simulated"

real = pytest.mark.skipif(not IS_REAL, reason="it needs a real GPU")
simulated = pytest.mark.skipif(IS_REAL, reason="only the simulated device keeps count")
drivers = pytest.mark.parametrize("driver", ["run", "fit"])

DRIFTING = "extra_envs:Drifting-v0"
SMALL = {"hidden_sizes": [8], "epochs": 2, "minibatch_size": 32, "optimizer": "adam"}
# Each with the most waits for the device that an update may have.
CASES = {
    "gaussian": (DRIFTING, SMALL, 0),
    "beta, stopping early": (DRIFTING, SMALL | {"distribution": "beta", "target_kl": 9}, 1),
    "soap": (DRIFTING, SMALL | {"optimizer": "soap", "distribution": "bounded_gaussian"}, 0),
    "choices": ("CartPole-v1", SMALL | {"optimizer": "amsgrad"}, 0),
    "keys": ("probe_envs:Privileged-v0", SMALL | {"actor_keys": ["sensor"]}, 0),
    "pictures": ("shaped_envs:Camera", SMALL, 0),
    "mixed": (partial(Choices, "mixed", None), SMALL, 0),
    "recurrent": (DRIFTING, SMALL | {"recurrent": True, "recurrent_size": 4}, 1),
    "a2c": (DRIFTING, {"class_path": "A2C", "optimizer": "rmsprop", "encoder": "conv1d"}, 0),
    "ddpg": (DRIFTING, TINY_TD3 | {"class_path": "DDPG", "priority_alpha": 0.6}, 0),
    "td3": (DRIFTING, TINY_TD3 | {"class_path": "TD3", "n_step": 3}, 0),
    "sac": (DRIFTING, TINY_TD3 | {"class_path": "SAC", "optimizer": "adam"}, 0),
}
# The drivers differ only in how they move batches and call the optimizer.
UNDER_BOTH_DRIVERS = ["soap", "pictures", "recurrent", "ddpg"]
SOAP_FINDS_AXES = [1, 5, 13, 25, 41, 81]  # at these updates


@pytest.fixture(autouse=True)
def without_tf32():
    """Most tests compare with the CPU."""
    torch.backends.cuda.matmul.fp32_precision = "ieee"


class Aim:
    """A tensor simulator on the device: answer a target, for ten steps."""

    num_actions = 1
    max_episode_length = 10
    device = DEVICE

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.targets = torch.zeros(num_envs, 1, device=DEVICE)
        self.reset()

    def reset(self):
        self.steps = 0
        self.targets.uniform_(-1, 1)

    def get_observations(self):
        return {"policy": self.targets}

    def step(self, actions):
        rewards = -(actions - self.targets).abs()[:, 0]
        self.steps += 1
        ended = torch.ones_like(rewards) * (self.steps == 10) > 0
        if self.steps == 10:
            self.reset()
        return self.get_observations(), rewards, ended, {"log": {"reward": rewards}}


class Watch(lit_dppo.RunCallback):
    """Counts each update's waits, from the end of the one before it.

    An iteration's first update is counted from its loss on, since its rollout has to be copied.
    """

    def __init__(self, stop_at=None):
        self.stop_at = stop_at
        self.waits = []
        self._before = None

    def on_run_start(self, run):
        assert all(weight.device == DEVICE for weight in run.agent.state_dict().values())
        loss = run.agent.loss
        after_update = run.agent.after_update

        def begin_counting(batch):
            if self._before is None:
                self._before = State.waits
            return loss(batch)

        def count():
            after_update()
            self.waits.append(State.waits - self._before)
            self._before = State.waits

        if not IS_REAL:
            run.agent.loss = begin_counting
            run.agent.after_update = count

    def on_iteration_end(self, run):
        self._before = None
        if run.progress.iteration == self.stop_at:
            run.stop()

    def state_dict(self):
        return {"kept": torch.ones(2, device=DEVICE)}


def train_there(env, steps, driver="run", watch=None, precision="32-true", **options):
    trainer = {"accelerator": "cuda"} if IS_REAL else trainer_settings(driver)
    trainer |= {"callbacks": [watch or Watch()], "precision": precision}
    return train(env, steps, driver=driver, trainer=trainer, **options)


def assert_saved_on_cpu(run):
    paths = list(Path(run).rglob("*.ckpt"))
    places = set()
    for path in paths:
        torch.load(path, lambda storage, place: places.add(place) or storage, weights_only=True)
    assert paths and places == {"cpu"}


def assert_seldom_waited(case, watch, run):
    assert len(watch.waits) == checkpoint(run)["global_step"] > 0
    exempt = SOAP_FINDS_AXES if case == "soap" else []
    waits = [count for update, count in enumerate(watch.waits, 1) if update not in exempt]
    assert max(waits) == CASES[case][2], "an update waited for the device"


@pytest.mark.parametrize(
    ("case", "driver"),
    [(case, "run") for case in CASES] + [(case, "fit") for case in UNDER_BOTH_DRIVERS],
)
def test_it_learns_what_the_cpu_learns_and_seldom_waits(case, driver, subtests):
    env, model, _ = CASES[case]
    watch = Watch()
    options = {"model": model, "data": TINY | {"overlap": True}}
    there = train_there(env, 128, driver, watch, **options)
    here = train(env, 128, trainer={"accelerator": "cpu"}, **options)
    # Where SOAP's axes are not unique, or cuDNN computes in TF32, rounding decides more.
    is_loose = case == "soap" or (IS_REAL and case in ("recurrent", "a2c", "pictures"))
    assert_same_result(here, there, tolerance=2e-2 if is_loose else 1e-3)
    assert_saved_on_cpu(there)
    if IS_REAL:
        with subtests.test("waits"):
            pytest.skip("only the simulated device counts waits")
    else:
        assert_seldom_waited(case, watch, there)


@simulated
@pytest.mark.parametrize("case", ["gaussian", "a2c", "td3"])
def test_a_planted_wait_is_caught(case):
    class Planter(Watch):
        def on_run_start(self, run):
            loss = run.agent.loss
            run.agent.loss = lambda batch: loss(batch) + 0 * batch.actions.sum().item()
            super().on_run_start(run)

    env, model, _ = CASES[case]
    watch = Planter()
    run = train_there(env, 128, watch=watch, model=model, data=TINY)
    with pytest.raises(AssertionError, match="an update waited"):
        assert_seldom_waited(case, watch, run)


@simulated
def test_soap_waits_only_when_it_finds_new_axes():
    watch = Watch()
    train_there(DRIFTING, 64, watch=watch, data=TINY, model=CASES["soap"][1] | {"epochs": 42})
    assert [update for update, waits in enumerate(watch.waits, 1) if waits] == SOAP_FINDS_AXES


@pytest.mark.parametrize(("case", "driver"), [("soap", "run"), ("soap", "fit"), ("td3", "run")])
def test_a_run_resumes_on_the_device_and_on_the_cpu(case, driver):
    env, model, _ = CASES[case]
    whole = train_there(env, 192, driver, model=model, data=TINY)
    for name in ("there", "here"):
        train_there(env, 192, driver, Watch(stop_at=2), model=model, data=TINY, out=name)
    train_there(None, 192, driver, resume="there")
    train(None, 192, resume="here", trainer={"accelerator": "cpu"})
    assert_same_result(whole, "there", tolerance=1e-5)
    assert_same_result(whole, "here", tolerance=2e-2)


@pytest.mark.parametrize(
    ("model", "driver"), [(CASES["recurrent"][1], "fit"), (CASES["td3"][1], "run")]
)
def test_a_tensor_simulator_repeats_with_its_seed(model, driver):
    options = {"model": model, "data": TINY, "workers": None, "eval_every": 128}
    options["data"] = TINY | {"second_simulator": True}
    first, second = (train_there(Aim, 192, driver, **options) for _ in range(2))
    assert_same_result(first, second, tolerance=1e-5)
    assert_saved_on_cpu(first)


def test_demonstrations_and_a_teacher_teach_what_they_do_on_the_cpu():
    model = SMALL | {"actor_keys": ["hint"], "critic_keys": ["hint"], "cloning_updates": 3}
    model |= {"recurrent": True, "recurrent_size": 4}
    guide = {"demos": cue_demos()}
    for _ in range(2):  # the first run teaches the second
        options = {"model": model, "data": TINY} | guide
        there = train_there("goal_envs:Cue", 128, watch=lit_dppo.RunCallback(), **options)
        here = train("goal_envs:Cue", 128, trainer={"accelerator": "cpu"}, **options)
        assert_same_result(here, there, tolerance=2e-2 if IS_REAL else 1e-3)
        guide = {"teacher": here}


def test_goals_are_relabelled_on_a_tensor_simulators_device():
    class Looking(lit_dppo.TD3):
        def loss(self, batch):
            raw = batch.raw_next_observations
            reached = raw["achieved_goal"] == raw["desired_goal"]
            seen.append(torch.stack([reached[:, 0], batch.rewards > 0]).cpu())
            return super().loss(batch)

    seen = []
    demos = demonstrate(Line(), lambda _: np.zeros(1), 1)
    for observation in demos[0]["observations"]:
        del observation["observation"]
    options = {"model": Looking(**TINY_TD3), "demos": demos, "workers": None}
    data = TINY | {"normalize_rewards": False}
    train_there(partial(TensorLine, device=DEVICE), 128, "fit", data=data, **options)
    reached, paid = torch.cat(seen, dim=1)
    assert torch.equal(reached, paid) and 0.2 < paid.float().mean() < 0.6


@simulated
def test_a_tensor_simulators_steps_never_wait():
    def waits_of(steps):
        before = State.waits
        data = {"num_envs": 4, "rollout_steps": steps}
        train_there(Aim, 4 * steps, model={"class_path": "A2C"}, data=data, workers=None)
        return State.waits - before

    assert waits_of(20) >= waits_of(60) > 0


class Costly(Aim):
    """No episode ends. It has a picture, and a cost for `extra_rewards`."""

    max_episode_length = 1000

    def get_observations(self):
        camera = torch.zeros(self.num_envs, 1, 8, 8, dtype=torch.uint8, device=DEVICE)
        return {"policy": self.targets, "camera": camera}

    def step(self, actions):
        rewards = -(actions - self.targets).abs()[:, 0]
        observations = self.get_observations()
        return observations, rewards, rewards > 1, {"cost": rewards, "final_obs": observations}


@simulated
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (lit_dppo.PPO, {"minibatch_size": None, "recurrent": True, "recurrent_size": 4}),
        (lit_dppo.TD3, {"warmup_steps": 0, "priority_alpha": 0.5, "n_step": 2}),
        (lit_dppo.SAC, {"warmup_steps": 0}),
    ],
)
def test_what_reaches_the_host_does_not_grow_with_the_copies(algorithm, settings):
    class Charged(algorithm):
        def extra_rewards(self, transitions):
            return transitions.info["cost"] + transitions.raw_next_observations["policy"][:, 0]

    class Count(Watch):
        def on_iteration_end(self, run):
            counts.append(State.copied)

    copied = []
    for copies in (32, 128):
        counts = []
        own = settings | {"hidden_sizes": [copies // 4]}
        if "warmup_steps" in own:
            own |= {"minibatch_size": copies, "updates_per_step": 0.5 / copies}
        data = {"num_envs": copies, "rollout_steps": 4, "info_keys": ["cost"]}
        options = {"model": Charged(**own), "data": data, "workers": None}
        train_there(Costly, 12 * copies, "fit", Count(), **options)
        copied.append(counts[2] - counts[1])  # a checkpoint follows the first iteration
    assert 0 < copied[0] == copied[1] < 300


@real
def test_tf32_is_on_during_a_run_and_another_librarys_setting_is_no_obstacle():
    class Look(Watch):
        def on_iteration_end(self, run):
            seen.append(torch.backends.cuda.matmul.fp32_precision)

    seen = []
    for chosen in ("none", "tf32"):
        torch.backends.cuda.matmul.fp32_precision = chosen
        train_there(DRIFTING, 64, watch=Look(), model=SMALL, data=TINY)
    assert seen == ["tf32" if torch.cuda.get_device_capability() >= (8, 0) else "ieee", "tf32"]


@real
@pytest.mark.parametrize("model", ["PPO", "TD3", "SAC"])
def test_thousands_of_copies_learn_with_the_defaults(model):
    options = {"model": {"class_path": model}, "data": {"num_envs": 4096}, "workers": None}
    run = train_there(Aim, 3_000_000, **options)
    assert lit_dppo.evaluate(run).mean > -1.5


@simulated
def test_the_devices_generator_is_seeded_for_each_iteration():
    class Seeds(Watch):
        def on_iteration_end(self, run):
            seeds.append(State.seeds[-1])

    seeds = []
    for _ in range(2):
        train_there(DRIFTING, 192, watch=Seeds(), model=SMALL, data=TINY, workers=1)
    assert seeds[:3] == seeds[3:] and len(set(seeds)) == 3


@simulated
def test_a_tensor_left_on_the_cpu_is_caught():
    class Careless(lit_dppo.PPO):
        def loss(self, batch):
            return super().loss(batch) + (batch.actions - torch.zeros(2)).sum()

    with pytest.raises(RuntimeError, match="all tensors on the same device"):
        train_there(DRIFTING, 64, "fit", model=Careless(), data=TINY)


def test_an_export_acts_as_the_policy(cli):
    run = train_there(DRIFTING, 128, model=SMALL, data=TINY)
    cli(f"export {run} --to policy.pt2")
    observations = torch.randn(5, 2)
    exported = torch.export.load("policy.pt2").module()(observations)
    expected = lit_dppo.load(run).act_batch(observations.numpy())
    np.testing.assert_allclose(exported, expected, atol=1e-5)


@real
@drivers
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_it_learns(precision, driver):
    run = train_there("report_envs:Aim-v0", 20_000, driver, precision=precision, model=QUICK)
    assert lit_dppo.evaluate(run).mean > -1


@real
@pytest.mark.parametrize("model", MIXED_MODELS)
def test_mixed_precision(model):
    check_mixed_precision(model, {"accelerator": "cuda"}, tolerance=1e-3)


@real
@drivers
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="NCCL needs two GPUs")
def test_two_gpus_agree_and_a_failing_one_ends_the_run(driver):
    line = f"{driver} --env {DRIFTING} --steps 256 {TINY_FLAGS} --workers 0 --devices 1,0"
    line += " --model.optimizer adam"
    assert "2 x cuda" in command(f"{line} --trainer.callbacks+=extra_models.Dumper --out run")
    assert_same_weights(*(torch.load(f"rank{rank}.pt", "cpu")["weights"] for rank in (0, 1)))
    assert_same_result("run", train(DRIFTING, 256, model={"optimizer": "adam"}, data=TINY), 1e-3)
    assert summary("run")["world_size"] == 2
    assert "a planted fault" in command(f"{line} --model extra_models.FailingPPO", status=1)
