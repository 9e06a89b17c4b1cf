"""Which value a setting takes: the user's, the checkpoint's, a rule's or the default."""

from pathlib import Path

import gymnasium as gym
import pytest
import torch
import yaml
from gymnasium.envs.mujoco.humanoid_v5 import HumanoidEnv
from helpers import TINY, TINY_FLAGS, assert_same_result, checkpoint, train
from lightning.pytorch import Trainer

import lit_dppo
from lit_dppo.config.plan import Stored, make_plan
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.request import make_request
from lit_dppo.tasks import Quadruped

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
SMALL = {"hidden_sizes": [8]}


def planned(env, algorithm="PPO", model=None, **data):
    facts = EnvSpec(env).inspect()
    plan = make_plan(
        getattr(lit_dppo, algorithm), model or {}, {"env": env} | data, facts, Stored()
    )
    return dict(plan.model) | dict(plan.data)


@pytest.mark.parametrize(
    ("env", "num_envs", "expected"),
    [
        ("Hopper-v5", None, (0.88, 0.008, 32, 0.03)),
        ("Pendulum-v1", 3, (0.88, 0.024, 342, 0.03)),
        ("Pendulum-v1", 64, (0.88, 0.024, 32, 0.03)),
        ("CartPole-v1", None, (0.95, 0.01, 64, None)),
    ],
)
def test_defaults_follow_the_actions_and_the_number_of_copies(env, num_envs, expected):
    found = planned(env, num_envs=num_envs)
    keys = ("gae_lambda", "entropy_weight", "rollout_steps", "adaptive_kl")
    assert tuple(found[key] for key in keys) == expected


@pytest.mark.parametrize(
    ("given", "lr", "adaptive_kl"),
    [
        ({}, 1.5e-3, 0.03),
        ({"lr": 1e-4}, 1e-4, None),
        ({"critic_lr": 1e-4}, 1.5e-3, None),
        ({"lr_schedule": "constant"}, 1.5e-3, None),
        ({"target_kl": 0.1}, 1.5e-3, None),
        ({"lr": 1e-4, "adaptive_kl": 0.01}, 1e-4, 0.01),
    ],
)
def test_a_rate_that_you_choose_is_not_adapted_unless_you_ask(given, lr, adaptive_kl):
    found = planned("Pendulum-v1", model=given)
    assert (found["lr"], found["adaptive_kl"]) == (lr, adaptive_kl)


@pytest.mark.parametrize(
    ("env", "given", "copies", "expected"),
    [
        ("Pendulum-v1", {}, None, (0.99, 0.997)),
        ("Pendulum-v1", {"gamma": 0.99}, None, (0.99, None)),
        ("Pendulum-v1", {"gamma": 0.9, "final_gamma": 0.95}, None, (0.9, 0.95)),
        ("Pendulum-v1", {}, 512, (0.99, None)),
        ("CartPole-v1", {}, None, (0.99, None)),
    ],
)
def test_a_discount_that_you_choose_stays_as_it_is(env, given, copies, expected):
    found = planned(env, model=given, num_envs=copies)
    assert (found["gamma"], found["final_gamma"]) == expected


@pytest.mark.parametrize(("flags", "after"), [("", 0.997), ("--model.gamma 0.9", None)])
def test_a_resume_keeps_the_growing_horizon_unless_you_give_a_discount(flags, after, cli):
    run = train("Pendulum-v1", 64, data=TINY, model=SMALL)
    cli(f"run --resume {run} --steps 128 {flags}")
    assert checkpoint(run)["hyper_parameters"]["final_gamma"] == after


@pytest.mark.parametrize(
    ("env", "log_std"),
    [
        ("MountainCarContinuous-v0", -0.5),  # it has no dt
        ("Hopper-v5", -0.5),
        ("Swimmer-v5", -0.83),
        ("HalfCheetah-v5", -1),
    ],
)
def test_the_first_noise_is_smaller_where_steps_are_longer(env, log_std):
    assert planned(env)["log_std_init"] == log_std
    assert planned(env, model={"log_std_init": 0})["log_std_init"] == 0
    assert planned(env, "A2C")["log_std_init"] == -0.5


@pytest.mark.parametrize(
    ("options", "overlap", "staggers"),
    [
        ({}, True, True),
        ({"algorithm": "A2C"}, False, False),
        ({"whole_episodes": 1}, False, False),
        ({"timeout_reward": -1}, True, False),
        ({"rollout_steps": 200}, True, False),
        ({"overlap": False, "stagger_episodes": False}, False, False),
    ],
)
def test_overlap_and_staggering_are_on_where_they_can_help(options, overlap, staggers):
    found = planned("Pendulum-v1", **options)
    assert (found["overlap"], found["stagger_episodes"]) == (overlap, staggers)


def test_config_yaml_shows_the_values_that_were_used_and_repeats_the_run():
    run = train("Pendulum-v1", 128, data=TINY, model=SMALL)
    config = yaml.safe_load((run / "config.yaml").read_text())
    saved = checkpoint(run)
    assert config["model"]["init_args"] == saved["hyper_parameters"]
    assert config["model"]["init_args"]["entropy_weight"] == 0.024
    assert config["data"]["overlap"] is config["data"]["stagger_episodes"] is True
    assert_same_result(run, lit_dppo.train(config=run / "config.yaml"))


@pytest.mark.parametrize(("given", "after"), [({}, None), ({"adaptive_kl": 0.03}, 0.03)])
def test_a_rate_given_on_a_resume_is_adapted_only_if_you_had_asked(given, after):
    run = train("Pendulum-v1", 64, data=TINY, model=SMALL | given)
    lit_dppo.train(resume=run, steps=128)
    assert checkpoint(run)["hyper_parameters"]["adaptive_kl"] == 0.03
    lit_dppo.train(resume=run, steps=192, model={"lr": 1e-4})
    assert checkpoint(run)["hyper_parameters"]["adaptive_kl"] == after


@pytest.mark.parametrize(
    ("before", "flags", "expected"),
    [
        ({}, "--data.whole_episodes 1", {"overlap": False, "stagger_episodes": False}),
        ({"overlap": True}, "--data.whole_episodes 1", {"overlap": True}),
        ({"rollout_steps": None, "num_envs": 32}, "--data.num_envs 16", {"rollout_steps": 64}),
        ({}, "--data.num_envs 16", {"rollout_steps": 16}),
        ({}, "--data.rollout_steps null", {"rollout_steps": 256}),
        ({}, "--model.gae_lambda auto", {"gae_lambda": 0.88, "rollout_steps": 16}),
    ],
)
def test_a_resume_decides_anew_only_what_follows_its_changes(before, flags, expected, cli):
    run = train("Pendulum-v1", 1, data=TINY | before, model=SMALL | {"gae_lambda": 0.5})
    cli(f"run --resume {run} --steps {checkpoint(run)['progress']['env_steps'] + 1} {flags}")
    used = checkpoint(run)["hyper_parameters"] | checkpoint(run)["data"]
    assert {key: used[key] for key in expected} == expected


def test_an_edit_to_a_decided_value_in_config_yaml_wins():
    run = train("Pendulum-v1", 64, data=TINY, model=SMALL)
    file = run / "config.yaml"
    file.write_text(file.read_text().replace("gae_lambda: 0.88", "gae_lambda: 0.5"))
    assert (
        checkpoint(lit_dppo.train(resume=run, steps=128))["hyper_parameters"]["gae_lambda"] == 0.5
    )


class Wider(lit_dppo.PPO):
    def configure_model(self):
        width = self.settings.hidden_sizes[-1]
        self.network.actor.trunk = torch.nn.Linear(self.architecture.observations.size, width)


@pytest.mark.parametrize("model_class", [lit_dppo.PPO, Wider])
def test_a_setting_that_is_not_given_takes_the_checkpoints_value(model_class):
    model = SMALL | {"class_path": model_class, "epochs": 6, "lr": 1e-3, "shared_trunk": True}
    model["lr_schedule"] = "constant"
    data = TINY | {"env_kwargs": {"g": 3.0}, "reward_scale": 0.5}
    path = train("Pendulum-v1", 64, model=model, data=data) / "checkpoints" / "last.ckpt"
    whole = train("Pendulum-v1", 128, model=model, data=data)

    trainer = Trainer(max_epochs=2, **QUIET)
    trainer.fit(model_class(), lit_dppo.RolloutData("Pendulum-v1", workers=0), ckpt_path=path)
    trainer.save_checkpoint("bare/checkpoints/last.ckpt")
    assert_same_result(whole, "bare")
    assert lit_dppo.load("bare").value([1, 0, 0]) == lit_dppo.load(whole).value([1, 0, 0])

    trainer = Trainer(max_epochs=2, **QUIET)
    trainer.fit(
        model_class(epochs=3), lit_dppo.RolloutData("Pendulum-v1", workers=0), ckpt_path=path
    )
    assert trainer.global_step == 6 + 3


class Impatient(lit_dppo.PPO):
    def __init__(self, gamma: float = 0.5, **kwargs):
        kwargs.setdefault("minibatch_size", 16)
        super().__init__(gamma=gamma, **kwargs)
        self.unused = torch.nn.Linear(2, 2)


def test_a_subclass_of_a_model_gets_the_recipe_but_for_its_own_defaults(capsys):
    run = train("Humanoid-v5", 1, model=Impatient, data=TINY)
    used = checkpoint(run)["hyper_parameters"]
    assert used["max_lr_factor"] == 5
    assert (used["gamma"], used["minibatch_size"]) == (0.5, 16)
    printed = capsys.readouterr().err
    assert "Using the recipe Humanoid-v5_ppo." in printed
    assert "Impatient keeps its own gamma, minibatch_size" in printed
    assert_same_result(run, lit_dppo.train(config=run / "config.yaml"))


def test_a_subclasss_sweep_that_began_without_the_recipe_goes_on_without_it(cli):
    model = "--model extra_models.PulledPPO"
    line = f"sweep --env Humanoid-v5 {model} --steps 1 --out s {TINY_FLAGS}"
    cli(f"{line} --workers 0 --seeds 1 --data.episode_steps 4 --config /dev/null")
    said = cli(f"{line} --workers 0 --seeds 2 --data.episode_steps 4").err
    assert "this sweep keeps the settings" in said
    assert checkpoint("s/seed_1")["hyper_parameters"]["max_lr_factor"] == 2


def test_an_instance_is_told_of_the_recipe_that_it_goes_without(capsys):
    train("Humanoid-v5", 1, model=lit_dppo.PPO(**SMALL), data=TINY)
    assert "an instance, so the recipe Humanoid-v5_ppo is not used" in capsys.readouterr().err


class MyRobot(Quadruped):
    pass


class Unpushed(Quadruped):
    def __init__(self, **kwargs):
        super().__init__(pushes=0, **kwargs)


class MyHumanoid(HumanoidEnv):
    pass


def test_a_subclass_of_a_task_gets_its_recipe(monkeypatch, cli):
    def request(env):
        return make_request("run", [], [{"data.env": env}])

    registration = gym.envs.registration.EnvSpec("Mine-v0", MyHumanoid, max_episode_steps=99)
    monkeypatch.setitem(gym.registry, "Mine-v0", registration)
    assert request(MyRobot).recipe == "Quadruped-v0_ppo"
    assert request(MyRobot).config.values["data"]["eval_env_kwargs"] == {"pushes": 0}
    assert request(Unpushed).recipe == "Quadruped-v0_ppo"
    assert "eval_env_kwargs" not in request(Unpushed).config.values["data"]
    assert request("Mine-v0").config.values["model"]["max_lr_factor"] == 5
    assert request(MyHumanoid).recipe == "Humanoid-v5_ppo"
    assert request("probe_envs:Endless-v0").recipe is None

    Path("my_dog.py").write_text("from lit_dppo.tasks import Quadruped\nclass Dog(Quadruped): ...")
    flags = "--steps 1 --data.num_envs 2 --workers 0 --eval-every 0 --out run"
    assert "Using the recipe Quadruped-v0_ppo." in cli(f"run --env my_dog:Dog {flags}").err
    assert checkpoint("run")["hyper_parameters"]["gamma"] == 0.97
    assert checkpoint("run")["data"]["env"] == "my_dog:Dog"


@pytest.mark.parametrize(
    ("env", "model", "data", "expected"),
    [
        ("Hopper-v5", {}, {"steps": 250_000}, (64, 1024, True)),
        ("Hopper-v5", {}, {"steps": 249_999}, (32, 512, False)),
        ("Hopper-v5", {}, {"steps": None}, (32, 512, False)),
        ("Hopper-v5", {}, {"num_envs": 8}, (256, 1024, True)),
        ("Hopper-v5", {}, {"num_envs": 512}, (32, 1024, False)),
        ("Hopper-v5", {}, {"rollout_steps": 16}, (16, 512, True)),
        ("Hopper-v5", {"minibatch_size": 64}, {}, (32, 64, True)),
        ("Hopper-v5", {"entropy_weight": 0.01}, {}, (64, 1024, False)),
        ("Hopper-v5", {"entropy_decay": False}, {}, (64, 1024, False)),
        ("CartPole-v1", {}, {}, (64, 512, False)),
        ("CarRacing-v3", {}, {}, (32, 512, False)),
        ("CarRacing-v3", {"picture_keys": []}, {}, (64, 1024, True)),
    ],
)
def test_a_long_run_has_large_batches_and_a_fading_entropy_bonus(env, model, data, expected):
    found = planned(env, model=model, **{"steps": 1_000_000} | data)
    assert (found["rollout_steps"], found["minibatch_size"], found["entropy_decay"]) == expected


@pytest.mark.parametrize(
    ("model", "steps", "expected"),
    [
        ({}, 250_000, 0.97),
        ({}, 249_999, None),
        ({"value_lambda": None}, 250_000, None),
        ({"gae_lambda": 1}, 250_000, None),
        ({"gamma": 0.99}, 250_000, None),
        ({"final_gamma": None}, 250_000, None),
        ({"gamma": 0.9, "final_gamma": 0.99}, 250_000, 0.97),
    ],
)
def test_a_horizon_that_grows_far_gives_the_critic_longer_targets(model, steps, expected):
    assert planned("Hopper-v5", model=model, steps=steps)["value_lambda"] == expected


def test_a_resume_with_a_long_budget_keeps_its_batches(cli):
    run = train("Pendulum-v1", 1024, model=SMALL, data={"workers": 0})
    cli(f"run --resume {run} --steps 1e6 --trainer.max_epochs 2")
    saved = checkpoint(run)
    assert (saved["progress"]["env_steps"], saved["progress"]["updates"]) == (2048, 12)
    assert saved["hyper_parameters"]["entropy_decay"] is False
    assert saved["hyper_parameters"]["value_lambda"] is None
