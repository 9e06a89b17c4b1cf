"""Which groups of an observation the actor and the critic read."""

import gymnasium as gym
import pytest
from helpers import TINY, checkpoint, train

import lit_dppo

SMALL = {"hidden_sizes": [8], "optimizer": "adam", "epochs": 1}


def trained(groups, env="managed_envs:Managed", **model):
    return train(env, 64, env_kwargs={"groups": groups}, data=TINY, model=SMALL | model)


@pytest.mark.parametrize(
    ("groups", "line"),
    [
        (["obs"], "The actor and the critic read obs (1)."),
        (["actor", "critic"], "The actor reads actor (1), and the critic reads critic (1)."),
        (
            ["state", "privileged_state"],
            "The actor reads state (1), and the critic reads privileged_state (1) and state (1).",
        ),
        (["policy", "critic", "teacher"], "Neither reads teacher (1)"),
    ],
)
def test_names_settle_it_and_the_run_says_how(groups, line, capsys):
    run = trained(groups)
    assert line in capsys.readouterr().err
    assert lit_dppo.load(run).act({groups[0]: [0.5]}).shape == (1,)


@pytest.mark.parametrize(
    "groups", [["policy", "proprio", "perception"], ["obs", "states"], ["critic"]]
)
def test_where_they_do_not_the_run_is_refused_until_told(groups):
    with pytest.raises(ValueError, match=f"actor_keys must be set.*{', '.join(sorted(groups))}"):
        trained(groups)
    run = trained(groups, actor_keys=groups[:2])
    assert checkpoint(run)["architecture"]["actor_keys"] == groups[:2]


def test_a_simulator_may_list_them(capsys):
    trained(["policy", "proprio", "perception"], "managed_envs:Declaring")
    expected = "The actor reads policy (1) and proprio (1), and the critic reads perception (1)."
    assert expected in capsys.readouterr().err


def test_a_stored_policy_reads_what_it_has_learnt_from():
    run = trained(["state", "privileged_state"], actor_keys=["state", "privileged_state"])
    stored = checkpoint(run)
    stored["architecture"]["actor_keys"] = stored["hyper_parameters"]["actor_keys"] = None
    lit_dppo.checkpoint.format.write_checkpoint(stored, run / "checkpoints" / "last.ckpt")
    tuned = train(None, 64, init_from=run)
    assert checkpoint(tuned)["architecture"]["actor_keys"] is None


def with_keys(space):
    env = gym.make("Pendulum-v1")
    return gym.wrappers.TransformObservation(env, lambda _: space.sample(), space)


def test_an_ordinary_environments_privileged_key_is_the_critics_alone():
    box = gym.spaces.Box(0, 1)
    space = gym.spaces.Dict({"angle": box, "critical_load": box, "privileged": box})
    run = train(lambda: with_keys(space), 64, data=TINY, model=SMALL)
    architecture = checkpoint(run)["architecture"]
    assert architecture["actor_keys"] == ["angle", "critical_load"]
    assert architecture["critic_keys"] is None
    with pytest.raises(ValueError, match="would read all/privileged"):
        train(lambda: with_keys(gym.spaces.Dict({"all": space})), 64)
