import gymnasium as gym
import numpy as np
import pytest
import report_envs
import yaml
from forked import Forked
from helpers import (
    QUICK,
    ROOT,
    TINY,
    TINY_TD3,
    assert_same_result,
    assert_same_weights,
    checkpoint,
    summary,
    train,
)

import lit_dppo

SHAPE = {"hidden_sizes": [12], "activation": "elu", "recurrent": True, "recurrent_size": 6}


@pytest.mark.parametrize("driver", ["run", "fit"])
@pytest.mark.parametrize(
    "model", [SHAPE | {"optimizer": "rmsprop"}, TINY_TD3 | {"class_path": "TD3"}]
)
def test_it_takes_weights_filter_shape_and_task_with_fresh_counters(driver, model, cli):
    source = train("Pendulum-v1", 256, data=TINY | {"filter_clip": 4}, model=model, out="source")
    flags = "--data.num_envs 2 --data.rollout_steps 16 --workers 0 --eval-every 0 --model.lr 0"
    said = cli(
        f"{driver} --init-from source --data.env_kwargs.g 12 --steps 32 {flags} --out new"
    ).err
    assert "Starting from the weights and the observation normalisation of source" in said
    before, after = checkpoint(source), checkpoint("new")
    for stored in (before, after):
        for name in ("network.value_mean", "network.value_std"):
            stored["state_dict"].pop(name, None)
    assert_same_weights(before["state_dict"], after["state_dict"])
    assert (after["filter"]["count"], after["filter"]["clip"]) == (256 + 32, 4)
    assert (after["progress"]["env_steps"], after["progress"]["iteration"]) == (32, 1)
    assert after["hyper_parameters"]["optimizer"] == ("soap" if "recurrent" in model else "adam")
    assert after["env"]["kwargs"] == {"g": 12}


@pytest.mark.slow
def test_it_resumes_without_its_source_and_is_not_mixed_up_with_a_resume(cli):
    source = train("report_envs:Aim-v0", 128, data=TINY, model=SHAPE, out="source")
    whole = train(None, 256, init_from=source, data=TINY, out="whole")
    stopped = train(
        None, 256, init_from=source, data=TINY, trainer={"max_epochs": 2}, out="stopped"
    )
    assert "Choose one" in cli("run --resume stopped --init-from whole", status=2).err
    source.rename("gone")
    lit_dppo.train(resume=stopped, trainer={"max_epochs": 100})
    assert_same_result(whole, stopped)


class Observed(gym.ObservationWrapper):
    """Adds numbers around 1000 for the critic. Their key comes before the sensor's."""

    def __init__(self, env, extra):
        super().__init__(env)
        box, self.extra = gym.spaces.Box(-np.inf, np.inf, (extra,)), extra
        self.observation_space = gym.spaces.Dict({"extra": box, "sensor": env.observation_space})

    def observation(self, observation):
        return {"extra": self.np_random.normal(1000, 5, self.extra), "sensor": observation}


@pytest.mark.parametrize("source_extra", [0, 2])
@pytest.mark.slow
def test_where_only_the_critics_inputs_differ_it_keeps_the_actor(source_extra, capsys):
    def aim(extra):
        env = gym.wrappers.TimeLimit(report_envs.Aim(), 10)
        return Observed(env, extra) if extra else env

    sensor = {"actor_keys": ["sensor"]}
    model = QUICK | (sensor if source_extra else {})
    source = train(aim, 12_000, env_kwargs={"extra": source_extra}, model=model)
    run = train(aim, 2048, env_kwargs={"extra": 3}, init_from=source, model=sensor | {"lr": 0})
    assert "The critic starts anew, because it reads" in capsys.readouterr().err
    seen = np.float32([0.7])
    before = lit_dppo.load(source).act({"sensor": seen} if source_extra else seen)
    assert lit_dppo.load(run).act({"sensor": seen}) == pytest.approx(before, abs=0.03)
    assert before > 0.5
    stored = checkpoint(run)
    extra = (
        slice(1, 4)
        if stored["architecture"]["observation_space"]["keys"][0] == "sensor"
        else slice(3)
    )
    assert stored["filter"]["mean"][extra] == pytest.approx([1000] * 3, abs=1)
    variances = np.array(stored["filter"]["squares"][extra]) / stored["filter"]["count"]
    assert variances == pytest.approx([25] * 3, rel=0.2)


@pytest.mark.parametrize(
    ("env", "model", "words"),
    [
        ("Pendulum-v1", {}, r"the actions are Box\(-2.0"),
        ("MountainCarContinuous-v0", {}, r"the actor reads observation \(a Box of shape \(2,\)\)"),
        (None, {"hidden_sizes": [8]}, r"model.hidden_sizes is \[8\] here, and \[128, 128\] there"),
        (None, {"class_path": "TD3"}, "model.distribution is deterministic here"),
        (None, {"class_path": "extra_models.ResidualPPO"}, "the weight network.actor"),
    ],
)
def test_what_does_not_fit_is_named(env, model, words):
    source = train("report_envs:Aim-v0", 64, data=TINY)
    with pytest.raises(ValueError, match=words):
        train(env, 64, init_from=source, model=model, data=TINY)


def test_kwargs_are_laid_over_the_runs_own_and_exploration_can_be_set_anew():
    source = train("Pendulum-v1", 64, data=TINY, env_kwargs={"g": 3, "max_episode_steps": 9})
    model = {"log_std_init": -3, "lr": 0}
    run = train(None, 64, init_from=source, data=TINY, env_kwargs={"g": 4}, model=model)
    assert checkpoint(run)["env"]["kwargs"] == {"g": 4, "max_episode_steps": 9}
    assert checkpoint(run)["state_dict"]["network.actor.distribution.log_std"] == -3


def test_a_users_model_is_found_again():
    source = train("Pendulum-v1", 64, data=TINY, model="extra_models.ResidualPPO")
    run = train(None, 64, init_from=source, data=TINY)
    config = yaml.safe_load((run / "config.yaml").read_text())
    assert config["model"]["class_path"] == "extra_models.ResidualPPO"


@pytest.mark.parametrize(
    "source",
    sorted((ROOT / "tests/fixtures/format_1_runs").glob("*/checkpoints")),
    ids=lambda p: p.parent.name,
)
def test_a_stored_run_can_be_started_from(source):
    run = train(None, 64, init_from=source.parent, data=TINY, model={"lr": 0})
    actors = [
        {name: weight for name, weight in stored["state_dict"].items() if ".actor." in name}
        for stored in (
            checkpoint(run),
            checkpoint(source.parent, "best" if (source / "best.ckpt").exists() else "last"),
        )
    ]
    assert_same_weights(*actors)


@pytest.mark.long
def test_every_rank_starts_from_it():
    train("report_envs:Aim-v0", 20_000, model=QUICK, out="source")
    Forked("run --init-from source --devices 2 --steps 2048 --model.lr 1e-5 --out new").finish()
    assert summary("new")["return_mean"] > summary("source")["return_mean"] - 0.5 > -3
