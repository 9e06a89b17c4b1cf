"""check, plot and sweep."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, TINY, TINY_FLAGS, assert_same_result, checkpoint, logged, train
from PIL import Image

from lit_dppo.analysis.curves import Curve, curve_of, on_one_grid, read_scalars
from lit_dppo.analysis.groups import group_runs
from lit_dppo.checkpoint.format import up_to_date
from lit_dppo.checkpoint.migrations.run_settings import with_decided_values
from lit_dppo.intervals import bootstrap, interquartile_mean


@pytest.mark.parametrize(
    ("env", "status", "message"),
    [
        ("Hopper-v5", 0, "problems: 0, warnings: 0"),
        ("extra_envs:Unseeded", 0, "seeding is not repeatable"),
        ("probe_envs:Probe", 0, "there is no time limit"),
        ("extra_envs:Locked", 0, "its state cannot be restored"),
        ("extra_envs:Hooked", 0, "a resume is exact"),
        ("BipedalWalker-v3", 0, "its state cannot be restored"),
        ("probe_envs:Faulty-v0", 1, "the simulator lost its licence"),
        (
            "probe_envs:Faulty-v0 --env-kwargs '{mode: nan_obs}'",
            1,
            "observation[0] is NaN or infinite at step 50",
        ),
        ("extra_envs:Spaces --env-kwargs '{actions: text}'", 1, "Text actions are not supported"),
    ],
)
def test_check(env, status, message, cli):
    assert message in cli(f"check --env {env} --steps 200", status=status).out


def test_statistics_by_hand():
    assert interquartile_mean(np.array([1000.0, 1, 2, 3, 4, 5, 6, -1000])) == 3.5
    scores = np.random.default_rng(0).standard_normal(400)
    low, high = bootstrap(scores)
    assert high - low == pytest.approx(2 * 1.96 * scores.std() / 20, rel=0.1)


def test_curves_are_compared_over_the_stretch_they_share():
    steps = np.array([0.0, 10, 20])
    curves = [Curve(steps, steps, 2 * steps, 0), Curve(steps[:2], steps[:2], 4 * steps[:2], 0)]
    grid, returns = on_one_grid(curves, "steps")
    assert grid[-1] == 10
    np.testing.assert_allclose(returns, np.outer(grid, [2, 4]))


def group_sizes(folder):
    [groups] = group_runs([Path(folder)]).values()
    return {label: len(curves) for label, curves in groups.items()}


def test_plot_groups_by_config_and_reads_a_run_that_is_still_going(cli):
    for seed, rate in ((0, 0.1), (1, 0.1), (0, 0.2)):
        run = train("probe_envs:Endless-v0", 128, seed=seed, model={"lr": rate}, data=TINY)
    [events] = run.glob("events.*")
    events.write_bytes(events.read_bytes()[:-7])  # caught in mid-write
    assert group_sizes("lightning_logs") == {"PPO lr=0.1": 2, "PPO lr=0.2": 1}
    table = cli("plot lightning_logs --to curves.png --x seconds").out
    assert " ".join(table.splitlines()[1].split()[1:]) == "PPO lr=0.1 2 5 5 to 5 5 5"
    assert Image.open("curves.png").width > 500


def test_plot_counts_the_runs_of_one_seed_once(capsys):
    for out, seed in (("first", 0), ("other", 1)):
        train("probe_envs:Endless-v0", 64, seed=seed, data=TINY, out=f"runs/{out}")
    shutil.copytree("runs/first", "runs/repeat")
    assert group_sizes("runs") == {"PPO": 2}
    assert "has the settings and the seed of" in capsys.readouterr().err


def test_plot_draws_evaluations_when_asked(cli):
    data = TINY | {"episode_steps": 2}  # of 5
    train("probe_envs:Endless-v0", 256, data=data, out="never")
    refusal = cli("plot never --to curves.png --y eval", status=2).err
    assert "none of these runs has logged an evaluation" in refusal
    train("probe_envs:Endless-v0", 256, data=data, eval_every=64, out="run")
    training = curve_of(read_scalars(Path("run")), "train")
    evaluation = curve_of(read_scalars(Path("run")), "eval")
    assert training.values.max() <= 2 and list(evaluation.values) == [5] * 4
    assert list(evaluation.steps) == [64, 128, 192, 256] and all(np.diff(evaluation.seconds) > 0)
    cli("plot run --to curves.svg --y eval")
    assert "evaluation return" in Path("curves.svg").read_text()


def test_plot_draws_any_logged_tag_and_refuses_others(cli):
    train("probe_envs:Privileged-v0", 128, data=TINY, out="runs/secret")
    train("probe_envs:Endless-v0", 128, data=TINY, out="runs/silent")
    printed = cli("plot runs --to curves.svg --y info/reward_secret")
    values = logged("runs/secret", "info/reward_secret")
    [groups] = group_runs([Path("runs")], "info/reward_secret").values()
    assert list(groups["PPO"][0].values) == [values[64], values[128]]
    header, row = printed.out.splitlines()
    assert "last info/reward_secret (IQM)" in header and row.split()[-1] == f"{values[128]:.4g}"
    assert "info/reward_secret (mean, 95% interval)" in Path("curves.svg").read_text()
    assert "silent has logged no finite info/reward_secret yet" in printed.err

    for typed in ("train/kll", "kl"):
        [refusal] = cli(f"plot runs --to other.png --y {typed}", status=2).err.splitlines()
        assert f"has logged {typed}. Did you mean train/kl? --y takes: train, eval, " in refusal
        assert "info/reward_secret" in refusal and not Path("other.png").exists()


def test_a_curve_passes_over_values_that_are_not_finite():
    scalars = {"time/seconds": {1: 1.0, 3: 3.0}, "info/x": {1: 5.0, 2: 6.0, 3: float("nan")}}
    curve = curve_of(scalars, "info/x")
    assert (list(curve.steps), list(curve.values), curve.final) == ([1, 2], [5, 6], 6)


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [
        ("matplotlib.figure", "plot . --to curves.png", "plot"),
        ("optuna", "sweep --env Pendulum-v1 --search model.lr=0:1", "sweep"),
    ],
)
def test_a_missing_extra_is_named(module, line, extra, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"needs the {extra} extra" in cli(line, status=2).err


def test_seeds_are_one_group_whether_their_config_says_auto_or_the_value():
    chosen = {"gae_lambda": 0.88, "entropy_weight": 0.024, "adaptive_kl": 0.03, "layer_norm": True}
    decided = chosen | {"lr": 1.5e-3}, {"rollout_steps": 32, "overlap": True}
    undecided = dict.fromkeys(decided[0], "auto"), dict.fromkeys(decided[1])
    other = decided[0] | {"gae_lambda": 0.5}, decided[1]
    run = train("probe_envs:Endless-v0", 1)
    for seed, (model, data) in enumerate([undecided, undecided, decided, other]):
        path = shutil.copytree(run, Path(f"runs/{seed}")) / "config.yaml"
        config = yaml.safe_load(path.read_text()) | {"seed_everything": seed}
        config["model"]["init_args"] |= model
        config["data"] |= data | {"stagger_episodes": False, "info_keys": []}
        if (model, data) == undecided:
            config["data"]["stagger_episodes"] = None
            del config["data"]["info_keys"]
        path.write_text(yaml.safe_dump(config))
    shutil.rmtree("runs/0/checkpoints")  # its fellow's will do
    assert group_sizes("runs") == {"PPO gae_lambda=0.88": 3, "PPO gae_lambda=0.5": 1}


def test_a_seed_of_format_1_with_short_episodes_was_staggered():
    saved = checkpoint(ROOT / "tests" / "fixtures" / "format_1")
    saved["data"]["first_episode_steps"] = 100
    stored = {"data.first_episode_steps": 100, "data.rollout_steps": 16, "data.overlap": False}
    decided = with_decided_values(stored, up_to_date(saved, "it"))
    assert decided == stored | {"data.stagger_episodes": True}


@pytest.mark.slow
def test_a_sweep_of_seeds_resumes_after_an_interruption(cli, monkeypatch):
    line = (
        f"sweep --env extra_envs:Drifting-v0 {TINY_FLAGS} --steps 320 --workers 0 --seed 5 --out s"
    )
    line += " --trainer.callbacks+=extra_models.Interrupter"
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setenv("STOP_AT", "3")
        patch.setenv("STOP_WITH", "15")
        cli(line)
    printed = cli(f"{line} --seeds 2")
    assert "from step 192" in printed.err and "final score" in printed.out
    same = {"data": TINY}
    assert_same_result("s/seed_5", train("extra_envs:Drifting-v0", 320, seed=5, **same))
    assert "Training" not in cli(f"{line} --seeds 2").err
    for change in ("--model.lr 0.5", "--data.env_kwargs.max_episode_steps 1e1"):
        assert "other settings" in cli(f"{line} {change}", status=2).err
    assert_same_result("s/seed_6", train("extra_envs:Drifting-v0", 320, seed=6, **same))


@pytest.mark.slow
def test_a_sweep_from_an_earlier_release_goes_on_with_its_own_recipe(cli):
    line = f"sweep --env Walker2d-v5 {TINY_FLAGS} --steps 256 --workers 0 --out s --seeds"
    cli(f"{line} 1 --model.optimizer adam")
    assert "other settings" in cli(f"{line} 2", status=2).err
    # As if the recipe had said so itself, in a release without the later keys.
    for path in (Path("s/sweep.yaml"), Path("s/seed_0/config.yaml")):
        saved = yaml.safe_load(path.read_text())
        saved.pop("given", None)
        del saved.get("config", saved)["recipes"]
        del saved.get("config", saved)["data"]["final_reward_min"]
        path.write_text(yaml.safe_dump(saved))

    assert "keeps the settings" in cli(f"{line} 2").err
    assert checkpoint("s/seed_1")["hyper_parameters"]["optimizer"] == "adam"
    assert group_sizes("s") == {"PPO": 2}
    assert "other settings" in cli(f"{line} 2 --model.lr 0.5", status=2).err


def test_a_sweep_that_borrows_another_task_s_recipe_outlives_its_retuning(cli):
    flags = f"{TINY_FLAGS} --steps 256 --workers 0 --out s --seeds"
    line = f"sweep --config Walker2d-v5_ppo --env Hopper-v5 {flags}"
    cli(f"{line} 1 --model.optimizer adam")  # as if the recipe had said so itself
    plan = Path("s/sweep.yaml")
    plan.write_text(plan.read_text().replace("- model.optimizer\n", ""))
    assert "keeps the settings" in cli(f"{line} 2").err
    assert checkpoint("s/seed_1")["hyper_parameters"]["optimizer"] == "adam"
    assert "other settings" in cli(f"sweep --config Ant-v5_ppo {flags} 2", status=2).err


@pytest.mark.slow
def test_a_search_prunes_survives_a_failure_resumes_and_writes_the_best(cli):
    line = "sweep --env probe_envs:FarFromZero-v0 --data.num_envs 8 --data.rollout_steps 16"
    line += " --steps 1280 --model.hidden_sizes [16] --eval-every 0"
    line += " --workers 0 --out s --search model.lr=[0,0.01,1e30] --search model.epochs=4:5"
    first, second = cli(f"{line} --trials 4").out, cli(f"{line} --trials 14").out
    assert (first.count("Trial"), second.count("Trial")) == (4, 10)
    assert "fail with {'model.lr': 1e+30" in first + second
    [pruned, *_] = [row.split()[1][:-1] for row in second.splitlines() if "pruned" in row]
    assert json.loads(Path(f"s/trial_{pruned}/seed_0/summary.json").read_text())["env_steps"] < 1280
    assert yaml.safe_load(Path("s/best.yaml").read_text())["model"]["init_args"]["lr"] == 0.01
    cli("run --config s/best.yaml --out best")
    assert checkpoint("best")["hyper_parameters"]["lr"] == 0.01
    assert "Did you mean gamma?" in cli(f"{line} --search model.gama=0:1", status=2).err
