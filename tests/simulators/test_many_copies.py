"""The defaults that follow the number of copies."""

import pytest
import yaml
from helpers import checkpoint, train

import lit_dppo
from lit_dppo import session
from lit_dppo.config.many_copies import default_budget, model_defaults
from lit_dppo.request import make_request


def planned(env, copies, model="PPO", **settings):
    asked = {"data": {"env": env, "num_envs": copies}, "model": {"class_path": model, **settings}}
    config = session.check(make_request("run", [], [asked]))
    return config["model"]["init_args"] | {"steps": config["steps"]}


@pytest.mark.parametrize("model", [lit_dppo.PPO, lit_dppo.A2C, lit_dppo.TD3, lit_dppo.SAC])
def test_few_copies_change_nothing_and_more_never_shrink_anything(model):
    for copies in (1, 32, model.few_copies):
        assert model_defaults(model, copies, 2048) == {}
        assert default_budget(model, copies) == model.default_steps
    counts = [model.few_copies + 1, 300, 1000, 4096, 50_000]
    budgets = [default_budget(model, copies) for copies in counts]
    sizes = [model_defaults(model, copies, None).get("minibatch_size", 0) for copies in counts]
    assert budgets == sorted(budgets) and sizes == sorted(sizes)


def test_ppo_makes_48_updates_however_many_copies_there_are():
    for copies in (512, 4096):
        run = train(
            "managed_envs:Managed", 1, data={"num_envs": copies}, model={"hidden_sizes": []}
        )
        assert checkpoint(run)["global_step"] == 48
        config = yaml.safe_load((run / "config.yaml").read_text())
        assert config["model"]["init_args"]["minibatch_size"] == 2 * copies


@pytest.mark.parametrize("model", ["TD3", "SAC"])
def test_off_policy_algorithms_owe_64_updates(model):
    values = planned("managed_envs:Managed", 4096, model)
    assert values["updates_per_step"] * 4096 * 16 == 64
    assert (values["minibatch_size"], values["steps"]) == (16_384, 1500 * 4096 * 16)
    assert values["hidden_sizes"] == [512, 256, 128]


def test_what_a_user_or_a_subclass_sets_stays():
    class Narrow(lit_dppo.PPO):
        class Settings(lit_dppo.PPO.Settings):
            hidden_sizes = lit_dppo.PPO.Settings.hidden_sizes.with_default((8,))

    expected = {"minibatch_size": 8192, "final_gamma": None, "max_lr_factor": 5}
    assert model_defaults(Narrow, 4096, None) == expected
    assert planned("managed_envs:Managed", 4096, minibatch_size=512)["minibatch_size"] == 512


def test_a_resume_with_more_copies_keeps_its_values():
    run = train("managed_envs:Managed", 64, data={"num_envs": 2}, model={"epochs": 1})
    lit_dppo.train(resume=run, steps=2000, data={"num_envs": 1024, "rollout_steps": 1})
    settings = checkpoint(run)["hyper_parameters"]
    assert (list(settings["hidden_sizes"]), settings["minibatch_size"]) == ([128, 128], 512)


def test_a_recipes_sizes_give_way_to_many_copies():
    values = planned("Quadruped-v0", 4096)
    assert values["minibatch_size"] == 4096 * 12 / 16 and values["steps"] > 1e8
    assert values["gamma"] == planned("Quadruped-v0", 256)["gamma"] < 0.99
