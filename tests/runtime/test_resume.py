import shutil
import signal
from pathlib import Path

import pytest
import yaml
from forked import Forked
from helpers import (
    ROOT,
    TINY,
    TINY_FLAGS,
    TINY_TD3,
    assert_same_result,
    checkpoint,
    logged,
    summary,
    train,
)

import lit_dppo

STACKED = [
    {"class_path": "FrameStackObservation", "init_args": {"stack_size": 2}},
    "extra_envs.Doubled",
]
GROWING = {"first_episode_steps": 6, "episode_steps": 20}
BRIEF = {"eval_env_kwargs": {"max_episode_steps": 40}}  # or an Ant stands for 1,000 steps
CASES = {
    "mujoco": ("Hopper-v5", "PPO", {"adaptive_kl": 0.01}, GROWING),
    "own actor": ("Pendulum-v1", "extra_models.ResidualPPO", {}, {}),
    "own actor with replay": ("Pendulum-v1", "extra_models.ResidualTD3", TINY_TD3, {}),
    "soap": ("Hopper-v5", "PPO", {"optimizer": "soap"}, {"reward_min": 1, "final_reward_min": 0}),
    "overlap": ("Ant-v5", "PPO", {"recurrent": True}, GROWING | BRIEF | {"overlap": True}),
    "wrapped mujoco": ("Hopper-v5", "A2C", {"optimizer": "rmsprop"}, {"wrappers": STACKED}),
    "pickled": ("extra_envs:Drifting-v0", "PPO", {"distribution": "beta"}, {"whole_episodes": 2}),
    "pictures": ("shaped_envs:Camera", "TD3", TINY_TD3 | {"n_step": 2, "replay_size": 150}, {}),
    "sac": ("Hopper-v5", "SAC", TINY_TD3, {}),
    "hooked": ("extra_envs:Hooked", "PPO", {}, {}),
    "replay": (
        "Pendulum-v1",
        "TD3",
        TINY_TD3 | {"n_step": 3, "priority_alpha": 0.6, "replay_size": 150},
        {"overlap": True},
    ),
}
SLOW_CASES = ("own actor", "own actor with replay", "overlap", "pictures")


def write_config(case):
    env, algorithm, model, data = CASES[case]
    model = {"class_path": algorithm, "init_args": model}
    config = {"steps": 384, "eval_every": 200, "model": model, "data": TINY | data | {"env": env}}
    config["trainer"] = {"callbacks": ["extra_models.Interrupter"]}
    Path("config.yaml").write_text(yaml.safe_dump(config))


def interrupt(cli, monkeypatch, line):
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "4")
        patch.setenv("STOP_WITH", str(int(signal.SIGTERM)))
        cli(line, status=143)


def case(name, *drivers):
    return pytest.param(name, drivers, marks=pytest.mark.slow if name in SLOW_CASES else ())


@pytest.mark.parametrize(
    ("case", "drivers"),
    [case(name, "run", "fit") for name in CASES]
    + [case(name, "fit", "run") for name in ("soap", "overlap", "replay")],
)
def test_a_resume_is_bit_identical_across_drivers_and_worker_counts(
    case, drivers, cli, monkeypatch
):
    write_config(case)
    cli("run --config config.yaml --workers 0 --out whole")
    interrupt(cli, monkeypatch, f"{drivers[0]} --config config.yaml --workers 0 --out parts")
    assert summary("parts")["status"] == "interrupted"
    assert checkpoint("parts")["progress"]["iteration"] == 4
    # torch's rounding depends on the batch's size.
    workers = {"own actor": 1, "pictures": 1, "own actor with replay": 0}.get(case, 2)
    assert "not exact" not in cli(f"{drivers[1]} --resume parts --workers {workers}").err
    assert_same_result("whole", "parts")
    assert summary("parts")["return_mean"] == summary("whole")["return_mean"]


@pytest.mark.slow
def test_a_resume_after_sigkill_under_ddp_is_bit_identical():
    write_config("overlap")
    Forked("run --config config.yaml --devices 2 --out whole").finish()
    stop = {"STOP_AT": "5", "STOP_WITH": str(int(signal.SIGKILL))}
    Forked("run --config config.yaml --devices 2 --out parts", **stop).finish(-signal.SIGKILL)
    Forked("run --resume parts").finish()
    assert_same_result("whole", "parts")
    assert logged("parts", "eval/return") == logged("whole", "eval/return")


@pytest.mark.parametrize("case", ["overlap", "replay"])
@pytest.mark.slow
def test_a_resume_with_another_device_count_goes_on_from_the_same_state(case, cli, monkeypatch):
    write_config(case)
    line = "run --config config.yaml --workers 0 --model.optimizer adam"  # SOAP magnifies rounding
    cli(f"{line} --out whole")
    interrupt(cli, monkeypatch, f"{line} --out parts")
    Forked("fit --resume parts --devices 2").finish()
    assert summary("parts")["world_size"] == 2
    assert_same_result("whole", "parts", tolerance=2e-3)


@pytest.mark.parametrize("backend", ["gymnasium", "envpool"])
@pytest.mark.slow
def test_box2d_restarts_its_episodes_and_says_so(backend, cli):
    train("LunarLander-v3", 1, data={"backend": backend}, out="r")
    assert "episodes restart" in cli("run --resume r --steps 4000").err
    assert summary("r")["env_steps"] == 4096


@pytest.mark.slow
def test_state_that_no_longer_loads_restarts_the_episodes(cli):
    run = train("extra_envs:Forgetful", 64, data=TINY)
    assert "raised KeyError: 'renamed'" in cli(f"run --resume {run} --steps 128").err


@pytest.mark.parametrize("driver", ["run", "fit"])
@pytest.mark.slow
def test_a_run_interrupted_in_its_last_iteration_finishes(driver, cli, monkeypatch):
    write_config("mujoco")
    interrupt(cli, monkeypatch, "run --config config.yaml --workers 0 --steps 256 --out run")
    cli(f"{driver} --resume run")
    assert (summary("run")["status"], list(logged("run", "eval/return"))) == ("finished", [256])


def test_flags_on_a_resume_win_or_are_refused(cli):
    run = train("Pendulum-v1", 64, data=TINY, model={"lr_schedule": "constant"})
    assert "Raise --steps" in cli(f"run --resume {run}").err
    for flags in ("--model.hidden_sizes [8]", "--seed 5", "--model A2C", "--model.log_std_init 0"):
        assert "error" in cli(f"run --resume {run} --steps 128 {flags}", status=2).err
    assert "cannot resume" in cli(f"run --resume {run} --env Hopper-v5", status=2).err
    assert summary(run)["env_steps"] == 64
    flags = "--model.lr 0.125 --model.epochs 1 --data.filter_clip 3"
    cli(f"run --resume {run}/checkpoints --steps 128 {flags}")
    saved = checkpoint(run)
    assert saved["optimizer_states"][0]["param_groups"][0]["lr"] == 0.125
    assert (saved["global_step"], saved["filter"]["clip"], saved["filter"]["count"]) == (4, 3, 128)
    assert yaml.safe_load((run / "config.yaml").read_text())["steps"] == 128


def forget_recipes(run):
    """As format 1, which did not record them."""
    config = yaml.safe_load((run / "config.yaml").read_text())
    del config["recipes"]
    (run / "config.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("recipe", ["Walker2d-v5_ppo", "configs/Walker2d-v5_ppo.yaml"])
def test_naming_a_runs_recipe_again_changes_nothing(recipe, recorded, cli):
    Path("configs").symlink_to(ROOT / "configs")  # as in a checkout
    earlier = {"optimizer": "adam", "entropy_weight": 0.5}  # as if the recipe had said so itself
    run = train("Walker2d-v5", 64, data=TINY, model=earlier)
    if not recorded:
        forget_recipes(run)
    assert "keeps its own settings" in cli(f"run --config {recipe} --resume {run} --steps 128").err
    assert earlier.items() <= checkpoint(run)["hyper_parameters"].items()
    assert summary(run)["env_steps"] == 128
    assert "cannot resume" in cli(f"run --config Ant-v5_ppo --resume {run}", status=2).err


@pytest.mark.slow
def test_a_recipe_that_is_new_to_a_run_is_applied_on_a_resume(cli):
    Path("own.yaml").write_text("model: {max_lr_factor: 3}")
    run = train("Humanoid-v5", 64, data=TINY, config="own.yaml")
    cli(f"run --config Humanoid-v5_ppo --resume {run} --steps 128 {TINY_FLAGS}")
    assert checkpoint(run)["hyper_parameters"]["max_lr_factor"] == 5
    assert checkpoint(run)["config"]["recipes"] == ["Humanoid-v5_ppo"]


def test_a_lone_checkpoint_resumes_into_a_new_folder(cli):
    run = train("Pendulum-v1", 64, data=TINY, model={"epochs": 2})
    shutil.copy(run / "checkpoints" / "last.ckpt", "lone.ckpt")
    assert "not exact" in cli("run --resume lone.ckpt --steps 128 --out more").err
    assert (checkpoint("more")["global_step"], checkpoint(run)["global_step"]) == (4, 2)


def test_a_run_killed_before_its_first_checkpoint_starts_again(cli):
    whole = train("Pendulum-v1", 128, data=TINY)
    Path("early").mkdir()
    shutil.copy(whole / "config.yaml", "early")
    assert "holds no checkpoint" in cli("run --resume early", status=2).err  # it is no run of ours
    shutil.copy(whole / ".lock", "early")
    assert "from the beginning" in cli("run --resume early").err
    assert_same_result(whole, "early")


def test_format_1_opens_acts_and_resumes(cli):
    """These files stand for what users have stored. Never regenerate them."""
    shutil.copytree(ROOT / "tests" / "fixtures" / "format_1", "old")
    policy = lit_dppo.load("old")
    assert policy.act([0.6, 0.8, -1.0])[0] == pytest.approx(0.034645, abs=1e-5)
    assert policy.value([0.6, 0.8, -1.0]) == pytest.approx(-155.0029, rel=1e-4)
    cli("run --config old/config.yaml --out again")
    assert summary("again")["env_steps"] == 256
    assert "not exact" not in cli("run --resume old --steps 320").err
    assert checkpoint("old")["filter"]["count"] == 320
