import os
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import yaml
from forked import Forked
from helpers import ROOT, TINY, assert_same_result, checkpoint, command, summary, train

import lit_dppo
from lit_dppo.config.recipes import shipped

CLEAN = """\
seed_everything: 10
steps: 1000000
model:
  class_path: lit_dppo.PPO
  init_args:
    lr: 0.0003
    hidden_sizes: [1000]
data:
  env: Pendulum-v1
trainer:
  max_epochs: 1000
"""
BOMB = "a0: &a0 [0, 0, 0, 0, 0, 0, 0, 0]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 8)}]\n" for level in range(12)
)


@pytest.fixture
def resolved(cli):
    return lambda flags: yaml.safe_load(cli(f"fit {flags} --print_config").out)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace(": ", ":\u00a0").encode(),
        CLEAN.replace("1000000", "1e6").replace("1000", "1e3").replace("0.0003", "3e-4").encode(),
        CLEAN.replace("1000000", "1_000_000").replace(" 10\n", " 010\n").encode(),
        CLEAN.replace("data:\n  env", "data.env").replace("lit_dppo.PPO", "ppo").encode(),
    ],
)
def test_configs_as_people_save_them(content, resolved):
    Path("clean.yaml").write_text(CLEAN)
    Path("mes réglages.yaml").write_bytes(content)
    assert resolved("--config 'mes réglages.yaml'") == resolved("--config clean.yaml")


def test_a_recipe_can_be_added_to_by_a_flag_and_from_a_pipe(resolved):
    reading, writing = os.pipe()
    os.write(writing, b"steps: 77")
    os.close(writing)
    piped = resolved(f"--config Hopper-v5_ppo --config /dev/fd/{reading}")
    os.close(reading)
    assert piped["steps"] == 77
    added = resolved("--config Humanoid-v5_ppo --model.hidden_sizes+=32")
    assert added["model"]["init_args"]["hidden_sizes"] == [128, 128, 32]


def test_a2c_can_borrow_a_ppo_recipe(resolved, cli):
    line = "--config Quadruped-v0_ppo --model A2C"
    assert resolved(line)["model"]["init_args"]["gamma"] == 0.97
    assert "not a setting of A2C" in cli(f"fit {line} --model.adaptive_kl 0.1", status=2).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "steps: 5\n", "line 12: steps is given twice"),
        (CLEAN + "model.lr: 5\n", "model.lr is given twice"),
        (CLEAN.replace("  env", "\tenv"), "('env: Pendulum-v1'): a tab"),
        (CLEAN.replace("0.0003", ".nan"), "model.init_args.lr is NaN"),
        (CLEAN.replace("lr: 0.0003", "gamma: 1.5"), "model.gamma must be a number from 0 to 1"),
        (CLEAN.replace("1000000", "2.5"), "steps must be a whole number"),
        (CLEAN.replace("lr:", "gama:"), "model.gama is not a setting of PPO. Did you mean gamma?"),
        (CLEAN.replace("lr:", "num_envs:"), "Did you mean data.num_envs?"),
        (CLEAN.replace("steps", "step"), "Did you mean steps?"),
        (CLEAN.replace("max_epochs", "max_epoch"), "Did you mean max_epochs?"),
        (CLEAN + "  callbacks: [lit_dppo.EvalGate]\n", "Did you mean EvaluationGate?"),
        (CLEAN.replace("max_epochs: 1000", "max_epochs: many"), "trainer.max_epochs is not valid"),
        (CLEAN.replace("Pendulum-v1", "Pendulum-v1\n  rollout_steps: 1e12"), "GB of memory"),
        (CLEAN + "#" * 300_000, "larger than a config may be"),
        (BOMB, "Check its aliases"),
        ("data: &self {env_kwargs: *self}", "Check its aliases"),
        ("steps: !!python/object/apply:extra_envs.Trap []", "could not determine a constructor"),
        ("- steps", "must hold keys and values"),
    ],
    ids=range(18),
)
def test_a_bad_config_is_refused_with_its_file_and_key(text, message, cli):
    Path("bad.yaml").write_text(text)
    error = cli("fit --config bad.yaml", status=2).err
    assert error.startswith("error: bad.yaml") and message in error and error.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == ["bad.yaml"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "name an environment with --env"),
        ("--env Hoper-v5", "Did you mean Hopper-v5?"),
        ("--env Hopper", "Did you mean Hopper-v5?"),
        ("--env probe_envs:Endles-v0", "Did you mean Endless-v0?"),
        ("--env nowhere:Thing-v0", "cannot import nowhere"),
        ("--config dppo_gausian", "Did you mean dppo_gaussian?"),
        ("--env Hopper-v5 --model TD4", "Did you mean TD3?"),
        ("--env Hopper-v5 --resum x", "Did you mean --resume?"),
        ("--env Hopper-v5 --step 5", "Did you mean --steps?"),
        ("--env Hopper-v5 --steps -5", "steps must be a whole number of at least 1"),
        ("--env Hopper-v5 --model.distribution bata", "Did you mean beta?"),
        ("--env Hopper-v5 --env-kwargs '{\"wings\": 2}'", "unexpected keyword argument 'wings'"),
        ("--env Hopper-v5 --env-kwargs [1]", "must be a JSON object"),
        ("--env Hopper-v5 --model.actor_keys+=a", "no earlier value"),
        ("--env Hopper-v5 --trainer.precision 64 --out run", "trainer.precision must be"),
        ("--env Hopper-v5 --devices 0", "trainer.devices must be a count"),
        ("--env Hopper-v5 --devices 2 --workers 1", "it is a total, and there are 2 ranks"),
        ("--env Hopper-v5 --optimizer AdamV", "optimizer is not valid"),
        ("--env Hopper-v5 --optimizer AdamW --optimizer.rate 1", "rate"),
        ("--env Hopper-v5 --model TD3 --model.replay_size 1e11", "needs 11,600.0 GB of memory"),
    ],
)
def test_a_bad_command_is_refused_before_anything_is_made(flags, message, cli):
    error = cli(f"run {flags}", status=2).err
    assert message in error and error.count("\n") == 1
    assert not list(Path().iterdir())


def test_a_subclass_may_take_an_argument_that_another_algorithm_has(resolved):
    arguments = resolved("--model extra_models.WarmPPO --model.tau 5")["model"]["init_args"]
    assert (arguments["tau"], arguments["epochs"]) == (5, 3)


def test_help_gives_each_settings_limits_and_default(cli):
    assert (
        "--model.tau: a number above 0, up to 1 (default: 0.005)"
        in cli("run --model TD3 --model.help").out
    )
    assert "--data.exclusive: true or false (default: false)" in cli("run --data.help").out


def test_later_sources_win(resolved):
    Path("a.yaml").write_text(
        "{steps: 5, model: {lr: 0.1, gamma: 0.1, epochs: 1}, trainer: {devices: 3}}"
    )
    Path("b.yaml").write_text("model: {init_args: {lr: 0.2, gamma: 0.2}}")
    config = resolved("--model.lr 0.3 --config a.yaml --config b.yaml --seed 2 --seed_everything 4")
    arguments = config["model"]["init_args"]
    assert (arguments["lr"], arguments["gamma"], arguments["epochs"]) == (0.3, 0.2, 1)
    assert (config["steps"], config["seed_everything"], config["trainer"]) == (5, 4, {"devices": 3})
    assert resolved("--config a.yaml --devices 2")["trainer"] == {"devices": 2}


def test_a_tasks_recipe_is_picked_only_without_a_config(cli, resolved):
    Path("empty.yaml").touch()
    assert resolved("--env Humanoid-v5")["model"]["init_args"]["gamma"] == 0.99
    plain = resolved("--env Humanoid-v5 --config empty.yaml")
    assert plain["model"]["init_args"]["gamma"] == "auto"
    assert resolved("--env Walker2d-v5")["model"]["init_args"]["distribution"] == "gaussian"
    printed = cli("run --env Pendulum-v1 --model TD3 --steps 64 --workers 0 --eval-every 0")
    assert "Using the recipe Pendulum-v1_td3" in printed.err


@pytest.mark.parametrize("name", shipped())
def test_every_recipe_is_listed_and_trains(name, cli):
    assert name in cli("recipes").out
    has_replay = "td3" in name or "ddpg" in name
    model, steps = ({"warmup_steps": 8}, 32) if has_replay else (None, 1)
    data = {"num_envs": 1}
    if name in ("Atari_ppo", "MinAtar_ppo"):  # their games are under the GPL
        data |= {"env": "shaped_envs:Camera", "wrappers": None}
    run = train(None, steps, config=name, model=model, data=data)
    saved = checkpoint(run)
    assert summary(run)["status"] == "finished" and saved["config"]["recipes"] == [name]
    [optimizer] = saved["optimizer_states"]
    assert all(group["params"][0] in optimizer["state"] for group in optimizer["param_groups"])


def test_a_runs_config_reproduces_it(cli):
    wrappers = [{"class_path": "ReshapeObservation", "init_args": {"shape": (1, 3)}}]
    run = train(
        "Pendulum-v1", 128, seed=3, env_kwargs={"g": 2.0}, data=TINY | {"wrappers": wrappers}
    )
    cli(f"fit --config {run}/config.yaml --out 'où ça'")
    assert_same_result(run, "où ça")


@pytest.mark.slow
def test_a_function_can_be_trained_on_loaded_and_resumed(cli):
    def make():
        return gym.wrappers.TransformReward(gym.make("probe_envs:Endless-v0"), lambda reward: pay)

    pay = 4
    run = train(make, 64, data=TINY, workers=2)
    assert summary(train(make, 128, resume=run))["return_mean"] == 20
    with pytest.raises(ValueError, match="Resume it with"):
        train(None, 192, resume=run)
    assert lit_dppo.load(run).act([0]).shape == (1,)
    assert "--env" in Forked(f"evaluate {run}").finish(2)
    assert "5.00" in cli(f"evaluate {run} --env probe_envs:Endless-v0").out


def test_help_needs_no_torch():
    commands = ["run", "fit", "evaluate", "play", "export", "plot", "check", "sweep", "recipes"]
    script = f"""
import contextlib, sys
from lit_dppo.cli.main import main
for arguments in [[], *([name] for name in {commands})]:
    with contextlib.suppress(SystemExit):
        main([*arguments, "--help"])
assert "torch" not in sys.modules
"""
    assert command("", program=[sys.executable, "-c", script]).count("usage: lit-dppo") == 10


def test_a_missing_extra_names_the_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool", None)
    error = cli("run --env CartPole-v1 --data.backend envpool", status=2).err
    assert 'pip install ".[envpool]"' in error


@pytest.mark.slow
def test_a_built_wheel_trains_from_its_own_recipes():
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", ".", ROOT]
    command("", program=build)
    [wheel] = Path().glob("*.whl")
    command(f"-m zipfile -e {wheel} site", program=[sys.executable])
    Path("site/lit_dppo/configs/Hopper-v5_ppo.yaml").rename("site/lit_dppo/configs/only_here.yaml")
    command("run --config only_here --steps 1 --eval-every 0 --out run", PYTHONPATH="site")
    assert summary("run")["env"] == "Hopper-v5" and Path("site/lit_dppo/py.typed").exists()
