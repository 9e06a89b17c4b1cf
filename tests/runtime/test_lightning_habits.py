"""What a Lightning user does works under `run`, under `fit` and in their own Trainer."""

import csv
import shlex
import sys
from pathlib import Path

import lightning_habits as habits
import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from extra_models import ResidualPPO, ResidualTD3, WatchedPPO
from helpers import TINY, TINY_FLAGS, TINY_TD3, assert_same_weights, checkpoint, logged, train
from jsonargparse import ArgumentParser
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LearningRateFinder, ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.tuner import Tuner

import lit_dppo

ENV = "extra_envs:Drifting-v0"
FLAGS = f"--env {ENV} {TINY_FLAGS} --workers 0"
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
ITERATION, UPDATES = 64, 3  # environment steps and PPO's updates in each


def data(**options):
    return lit_dppo.RolloutData(ENV, workers=0, **TINY | options)


@pytest.fixture(params=["run", "fit"])
def driver(request):
    return request.param


# With a subclass or a Trainer's key, `run` uses the Trainer just as `fit` does.
EVERY_WAY = pytest.mark.parametrize("go", ["run", "fit", "own"], indirect=True)


@pytest.fixture(params=["run", "own"])
def go(request, cli):
    """Trains into the folder `out`. `trainer` holds Trainer arguments, as a config has them."""

    def by_command(model, out, steps, settings, resume, trainer):
        path = f"{model.__module__}.{model.__name__}"
        config = {"model": {"class_path": path, "init_args": settings}, "trainer": trainer}
        Path("config.yaml").write_text(yaml.safe_dump(config))
        where = f"--resume {resume} --out {out}" if resume else f"--out {out}"
        return cli(f"{request.param} --config config.yaml {FLAGS} --steps {steps} {where}").err

    def in_own_trainer(model, out, steps, settings, resume, trainer):
        parser = ArgumentParser()
        parser.add_class_arguments(Trainer, instantiate=False)
        built = parser.instantiate(parser.parse_object(trainer))
        options = {"max_epochs": steps // ITERATION, "logger": TensorBoardLogger(out, "", "")}
        options |= QUIET | {"log_every_n_steps": 1} | {key: built[key] for key in trainer}
        keeper = ModelCheckpoint(Path(out, "checkpoints"), "last", enable_version_counter=False)
        options["callbacks"] = [*options.get("callbacks", []), keeper]
        path = resume and Path(resume, "checkpoints", "last.ckpt")
        Trainer(**options).fit(model(**settings), datamodule=data(steps=steps), ckpt_path=path)

    def go(model=lit_dppo.PPO, out="run", steps=4 * ITERATION, resume=None, trainer=(), **settings):
        start = in_own_trainer if request.param == "own" else by_command
        return start(model, out, steps, settings, resume, dict(trainer))

    habits.CALLS.clear()
    go.name = request.param
    return go


def weights(run):
    return checkpoint(run)["state_dict"]


def final_rate(run):
    return checkpoint(run)["optimizer_states"][0]["param_groups"][0]["lr"]


# Hooks and callbacks


@pytest.mark.parametrize(("base", "settings"), [(lit_dppo.PPO, {}), (lit_dppo.TD3, TINY_TD3)])
def test_hooks_are_called_and_need_no_super(go, base, settings):
    hooks = *habits.ONCE, *habits.EACH_ITERATION, *habits.EACH_UPDATE
    go(habits.overriding(base, *hooks, "on_save_checkpoint"), **settings)
    updates = checkpoint("run")["global_step"]
    assert habits.CALLS.pop("on_save_checkpoint") > 0 and updates >= 4 * UPDATES
    expected = dict.fromkeys(habits.ONCE, 1) | dict.fromkeys(habits.EACH_ITERATION, 4)
    assert expected | dict.fromkeys(habits.EACH_UPDATE, updates) == habits.CALLS
    stock = train(ENV, 4 * ITERATION, model={"class_path": base, **settings}, data=TINY)
    assert_same_weights(weights("run"), weights(stock))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model lightning_habits.LoggingPPO", "LoggingPPO"),
        ("--trainer.callbacks+=lightning_habits.BatchCounter", "BatchCounter"),
        ("--trainer.callbacks+=lightning_habits.HookedScout", "HookedScout.on_train_start"),
        ("--trainer.max_epochs 1", "trainer.max_epochs"),
        ("--optimizer SGD", "PPO.configure_optimizers"),
        ("--model SAC --trainer.callbacks+=lit_dppo.FilterFreeze", None),
    ],
)
def test_run_uses_the_trainer_for_all_but_our_own_classes(flags, cause, cli):
    said = cli(f"run {FLAGS} --steps 1 {flags}").err
    if cause:
        assert f"Because of {cause}, this run uses Lightning's Trainer." in said
    else:
        assert "Trainer" not in said


@pytest.mark.slow
def test_a_models_and_a_plain_callbacks_state_are_resumed(go):
    trainer = {"callbacks": [{"class_path": "lightning_habits.BatchCounter"}]}
    go(habits.Remembering, "half", 2 * ITERATION, trainer=trainer)
    go(habits.Remembering, "rest", 5 * ITERATION, resume="half", trainer=trainer)
    assert checkpoint("rest")["iterations_seen"] == 5
    assert checkpoint("rest")["callbacks"]["BatchCounter"] == {"batches": 5 * UPDATES}


@EVERY_WAY
def test_a_run_callback_plays_logs_saves_and_stops(go):
    said = go(steps=9 * ITERATION, trainer={"callbacks": ["lightning_habits.Scout"]})
    assert "Lightning's Trainer" not in (said or "")
    assert checkpoint("run")["progress"]["iteration"] == 3
    assert checkpoint("run", "scouted")["progress"]["iteration"] == 2
    ((step, length),) = logged("run", "scout/length").items()
    assert step == 2 * ITERATION and 2 <= length <= 60


def test_train_takes_instances():
    model, counter = lit_dppo.PPO(gamma=0.9), habits.BatchCounter()
    callbacks = [counter, lit_dppo.FilterFreeze()]
    run = lit_dppo.train(model=model, data=data(steps=128), trainer={"callbacks": callbacks})
    assert counter.batches == 2 * UPDATES
    assert_same_weights(model.state_dict(), weights(run))
    assert checkpoint(run)["config"]["model"]["init_args"]["gamma"] == 0.9


def test_an_instance_can_go_from_one_driver_to_the_other_and_keeps_its_settings(capsys):
    model, counter = lit_dppo.PPO(), habits.BatchCounter()
    Path("other.yaml").write_text("model: {gamma: 0.5}")
    train(ENV, 64, model=model, data=TINY, config="other.yaml")
    assert "keeps its own gamma" in capsys.readouterr().err
    train(ENV, 64, model=model, data=TINY, trainer={"callbacks": [counter]})
    assert counter.batches == UPDATES


@pytest.mark.slow
def test_instances_reach_every_rank():
    model, trainer = lit_dppo.PPO(hidden_sizes=[7]), {"callbacks": [habits.RankNoter("seen")]}
    train(ENV, 128, model=model, data=TINY, trainer=trainer, devices=2)
    for rank in (0, 1):
        assert_same_weights(torch.load(f"seen{rank}.pt"), model.state_dict())


# Optimisers and schedulers


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (habits.HalvingPPO, {}),
        (habits.HalvingPPO, {"target_kl": 1e-9, "adaptive_kl": 0.01}),
        (habits.HalvingOursPPO, {"lr": 0.01}),
        (habits.HalvingByHandPPO, {"lr": 0.01}),
        (habits.HalvingTD3, TINY_TD3),
    ],
)
@pytest.mark.slow
def test_an_own_optimiser_and_schedule_are_honoured_and_resumed(go, model, settings):
    said = go(model, "whole", **settings)
    assert final_rate("whole") == pytest.approx(0.01 / 2**4)
    assert said is None or "You control the learning rate" in said
    go(model, "half", 2 * ITERATION, **settings)
    go(model, "rest", resume="half", **settings)
    assert_same_weights(weights("rest"), weights("whole"))


def test_an_own_optimiser_keeps_its_rate_and_may_be_stepped_by_hand(go):
    go(habits.AdamWPPO, "automatic", max_grad_norm=None)
    go(habits.ManualPPO, "manual", max_grad_norm=None)
    assert final_rate("automatic") == 0.01
    assert_same_weights(weights("manual"), weights("automatic"), 1e-5)


def test_a_schedule_over_all_updates_ends_with_the_run(go):
    go(habits.OneCyclePPO)
    (state,) = checkpoint("run")["lr_schedulers"]
    assert state["last_epoch"] == state["total_steps"] == 4 * UPDATES


@pytest.mark.slow
def test_a_finished_cosine_is_stretched_over_a_longer_budget(go):
    go(habits.CosinePPO, "short")
    go(habits.CosinePPO, "long", 10 * ITERATION, resume="short")
    expected = 0.01 * (1 + np.cos(np.pi * 4 / 10)) / 2
    assert logged("long", "train/lr")[5 * ITERATION] == pytest.approx(expected)


def test_a_schedule_may_compute_in_numpy(cli):
    cli(f"run {FLAGS} --steps 128 --model lightning_habits.NumpySchedulePPO --out run")
    assert final_rate("run") == pytest.approx(0.01 * np.exp(-2))


@pytest.mark.slow
def test_the_rate_finder_tries_rates_and_leaves_the_model_as_it_was():
    model, trainer = lit_dppo.PPO(), Trainer(max_epochs=5, logger=False, **QUIET)
    finder = Tuner(trainer).lr_find(model, datamodule=data(), num_training=14, max_lr=0.01)
    assert len(finder.results["lr"]) == 14 and model.hparams.lr == finder.suggestion()
    trainer.fit(model, datamodule=data())
    plain = train(ENV, 5 * ITERATION, model={"lr": model.hparams.lr}, data=TINY)
    assert_same_weights(model.state_dict(), weights(plain))

    finding, logger = LearningRateFinder(num_training_steps=23), TensorBoardLogger("found", "", "")
    Trainer(max_epochs=2, callbacks=[finding], logger=logger, **QUIET).fit(model, datamodule=data())
    assert list(logged("found", "train/kl")) == [ITERATION, 2 * ITERATION]


SECTIONS = "--optimizer AdamW --optimizer.lr 0.01 --lr_scheduler StepLR --lr_scheduler.step_size 1"
SECTIONS += " --lr_scheduler.gamma 0.5"


@pytest.mark.slow
def test_the_optimizer_and_lr_scheduler_sections_are_honoured_and_resumed(cli):
    cli(f"run {FLAGS} {SECTIONS} --steps 256 --out whole")
    assert final_rate("whole") == pytest.approx(0.01 / 2**4)
    assert checkpoint("whole")["optimizer_states"][0]["param_groups"][0]["weight_decay"] == 0.01
    cli(f"run {FLAGS} {SECTIONS} --steps 128 --out half")
    cli("run --resume half --steps 256 --out rest")
    assert_same_weights(weights("rest"), weights("whole"))
    cli("run --resume half --steps 256 --optimizer.lr 0.1 --out faster")
    assert final_rate("faster") == pytest.approx(0.1 / 2**4)
    assert "optimizer" in cli("run --resume half --steps 256 --optimizer SGD", status=2).err


def test_a_scheduler_alone_may_watch_our_figures(cli):
    plateau = "--lr_scheduler lightning.pytorch.cli.ReduceLROnPlateau --lr_scheduler.patience 0"
    plateau += " --lr_scheduler.monitor train/entropy --lr_scheduler.threshold 0.9"
    cli(f"run {FLAGS} {plateau} --steps 256 --out run")
    assert final_rate("run") == pytest.approx(1.5e-3 * 0.1**3)


@pytest.mark.parametrize("model_class", [lit_dppo.PPO, None])
@pytest.mark.slow
def test_a_stock_lightning_cli(model_class, monkeypatch):
    def fit(flags):
        trainer = "--trainer.enable_progress_bar false --trainer.accelerator cpu"
        rollouts = f"--data.env {ENV} --data.workers 0 --data.num_envs 4 --data.rollout_steps 16"
        arguments = shlex.split(f"fit --seed_everything 0 {trainer} {rollouts} {SECTIONS} {flags}")
        arguments += [] if model_class else ["--model", "lit_dppo.PPO"]
        return LightningCLI(model_class, lit_dppo.RolloutData, args=arguments)

    monkeypatch.setattr(sys, "argv", ["script"])
    whole, half = fit("--trainer.max_epochs 4"), fit("--trainer.max_epochs 2")
    rest = fit(
        f"--trainer.max_epochs 4 --ckpt_path {half.trainer.checkpoint_callback.best_model_path}"
    )
    assert rest.trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(0.01 / 2**4)
    assert_same_weights(rest.model.state_dict(), whole.model.state_dict())


@pytest.mark.slow
def test_the_command_resumes_a_stock_lightning_clis_checkpoint(monkeypatch, cli):
    monkeypatch.setattr(sys, "argv", ["script"])
    flags = f"fit --model lit_dppo.PPO --data.env {ENV} --data.workers 0 --trainer.max_epochs 1"
    trainer = LightningCLI(None, lit_dppo.RolloutData, args=flags.split()).trainer
    cli(f"fit --ckpt_path {trainer.checkpoint_callback.best_model_path} --steps 2048 --out run")
    assert checkpoint("run")["progress"]["iteration"] == 2


# Logging


def test_self_log_and_the_rate_monitor_count_environment_steps(go):
    go(habits.LoggingPPO, trainer={"callbacks": ["LearningRateMonitor"]}, lr=1e-3, optimizer="adam")
    steps = [ITERATION * (iteration + 1) for iteration in range(4)]
    for tag in ("by_epoch", "by_step", "at_the_end"):
        assert logged("run", tag) == dict(zip(steps, range(4), strict=True))
    rates = dict(zip(steps, [1e-3, 7.5e-4, 5e-4, 2.5e-4], strict=True))
    assert logged("run", "lr-Adam/actor") == pytest.approx(rates)


@EVERY_WAY
def test_other_loggers_get_the_hyperparameters(go):
    table = {"class_path": "CSVLogger", "init_args": {"save_dir": "table", "name": ""}}
    habits.Notebook.hyperparameters.clear()
    go(gamma=0.9, trainer={"logger": [table, {"class_path": "lightning_habits.Notebook"}]})
    saved = yaml.safe_load(Path("table/version_0/hparams.yaml").read_text())
    for seen in (saved, habits.Notebook.hyperparameters):
        assert (seen["gamma"], seen["num_envs"], seen["env"]) == (0.9, 4, ENV)
    with open("table/version_0/metrics.csv") as file:
        assert [row["step"] for row in csv.DictReader(file) if row["train/kl"]] == ["64", "256"]


@pytest.mark.slow
def test_the_profiler_reports(cli):
    printed = cli(f"run {FLAGS} --steps 128 --trainer.profiler simple --out run")
    reports = [printed.out, printed.err, *(path.read_text() for path in Path("run").glob("*.txt"))]
    assert any("run_training_batch" in report for report in reports)


# Stopping and resuming


def test_max_epochs_counts_the_checkpoints_iterations(go, cli):
    cli(f"run {FLAGS} --steps {4 * ITERATION} --out four")
    go(steps=99 * ITERATION, resume="four", trainer={"max_epochs": 6})
    assert checkpoint("run")["progress"]["iteration"] == 6
    assert checkpoint("run")["global_step"] == 6 * UPDATES


def test_ckpt_path_is_a_flag_too(driver, cli):
    cli(f"{driver} {FLAGS} --steps 128 --out run")
    cli(f"{driver} --ckpt_path run/checkpoints/last.ckpt --steps 192")
    assert checkpoint("run")["progress"]["iteration"] == 3


@pytest.mark.parametrize(
    ("limit", "lifted", "iterations"),
    [
        ({"max_steps": UPDATES + 2}, {"max_steps": -1}, 2),
        ({"max_time": {"microseconds": 1}}, {"max_time": {"days": 1}}, 1),
    ],
)
@pytest.mark.slow
def test_a_stop_inside_an_iteration_loses_no_update(go, limit, lifted, iterations):
    go(out="whole")
    go(out="cut", trainer=limit)
    assert checkpoint("cut")["global_step"] == iterations * UPDATES
    go(out="rest", resume="cut", trainer=lifted)
    assert_same_weights(weights("rest"), weights("whole"))


@pytest.mark.slow
def test_a_checkpoint_from_inside_an_iteration_is_completed():
    def fit(path=None, **options):
        model = lit_dppo.PPO()
        Trainer(logger=False, **QUIET | options).fit(
            model, datamodule=data(steps=256), ckpt_path=path
        )
        return model.state_dict()

    fit(max_steps=7, callbacks=[ModelCheckpoint("kept", every_n_train_steps=7, save_last=True)])
    assert_same_weights(fit("kept/last.ckpt", max_epochs=-1), fit(max_epochs=-1))


def test_a_trainer_that_has_fitted_twice_counts_all_its_epochs():
    model, trainer = lit_dppo.PPO(), Trainer(max_epochs=2, logger=False, **QUIET)
    for trainer.fit_loop.max_epochs in (2, 4):
        trainer.fit(model, datamodule=data())
    trainer.save_checkpoint("four.ckpt")
    trainer = Trainer(max_epochs=6, logger=False, **QUIET)
    trainer.fit(lit_dppo.PPO(), datamodule=data(), ckpt_path="four.ckpt")
    assert trainer.global_step == 6 * UPDATES


def test_a_resume_at_its_limit_says_how_to_go_on(cli):
    cli(f"run {FLAGS} --steps 256 --trainer.max_steps 5 --out run")
    assert "trainer.max_steps is reached" in cli("run --resume run").err


# Own layers


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (ResidualPPO, {}),
        (ResidualTD3, TINY_TD3),
        (habits.ResidualInSetup, {}),
        (habits.OtherActivation, {}),
        (habits.HookedHead, {}),
    ],
)
def test_own_layers_are_what_is_loaded(go, model, settings):
    go(model, **settings)
    trained, saved = model.load_from_checkpoint("run/checkpoints/last.ckpt"), checkpoint("run")
    observations = np.random.default_rng(0).normal(size=(5, 2))
    mean, squares, count = (np.array(saved["filter"][key]) for key in ("mean", "squares", "count"))
    inputs = torch.tensor((observations - mean) / np.sqrt(squares / count), dtype=torch.float32)
    expected = trained.network.actor(inputs)[0].detach().clamp(-1, 1)
    np.testing.assert_allclose(lit_dppo.load("run").act_batch(observations), expected, atol=1e-5)


def test_targets_begin_as_the_changed_networks(go):
    go(habits.BiasedTD3, steps=2 * ITERATION, lr=0, **TINY_TD3)
    assert weights("run")["network.target_actor.head.bias"].tolist() == pytest.approx([0.7, 0.7])


@pytest.mark.long
def test_own_layers_learn_in_workers_and_export(cli):
    options = (
        "--model extra_models.ResidualPPO --workers 1 --eval-every 0"
        " --model.hidden_sizes [32] --model.minibatch_size 128"
    )
    cli(f"run --env probe_envs:FarFromZero-v0 {options} --steps 2e4 --out run")
    observations = np.float32([[999], [1001]])
    actions = lit_dppo.load("run").act_batch(observations)
    np.testing.assert_allclose(actions, [[-0.5], [0.5]], atol=0.1)
    cli("export run --to policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    np.testing.assert_allclose(session.run(None, {"observation": observations})[0], actions, 1e-4)


@pytest.mark.parametrize("base", [ResidualPPO, habits.OtherActivation, habits.HookedHead])
def test_workers_act_as_own_layers_do(base):
    WatchedPPO.seen.clear()
    habits.Watched = type("Watched", (base, WatchedPPO), {"__module__": habits.__name__})
    model = {"class_path": habits.Watched, "lr": 0.03}
    train(ENV, 3 * ITERATION, model=model, data=TINY | {"overlap": False})
    for _, first_ratios in WatchedPPO.seen[::UPDATES]:
        np.testing.assert_allclose(first_ratios, 1, atol=1e-4)
    assert len(WatchedPPO.seen) == 3 * UPDATES


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("ChangedTooLate", "changed after `configure_model`"),
        ("DifferentEachTime", "cannot make"),
        ("LazyPPO", "trunk.weight is lazy"),
    ],
)
def test_an_actor_that_workers_cannot_match_is_refused(model, message, cli):
    said = cli(f"run {FLAGS} --steps 256 --model lightning_habits.{model}", status=2).err
    assert message in said
