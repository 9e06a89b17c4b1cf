"""Our module, data and callbacks in a user's own Lightning code."""

import csv
from pathlib import Path

import pytest
from helpers import TINY, assert_same_weights, checkpoint, logged, train
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import lit_dppo

QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def data(**options):
    return lit_dppo.RolloutData("extra_envs:Drifting-v0", workers=0, **TINY | options)


@pytest.mark.slow
def test_stock_checkpoint_early_stopping_and_csv_logger():
    keeper = ModelCheckpoint(monitor="rollout/return", mode="max")
    stopper = EarlyStopping("rollout/return", mode="max", stopping_threshold=5, patience=99)
    callbacks = [keeper, stopper, lit_dppo.Evaluation(every=2048), lit_dppo.FilterFreeze()]
    trainer = Trainer(max_epochs=60, callbacks=callbacks, logger=CSVLogger("logs"), **QUIET)
    model = lit_dppo.PPO(gamma=0.5, hidden_sizes=[16], lr=3e-3)
    trainer.fit(model, datamodule=data(num_envs=16, rollout_steps=64))

    assert 1 < trainer.current_epoch < 60 and keeper.best_model_score > 5
    with Path(trainer.log_dir, "metrics.csv").open() as file:
        steps = [int(row["step"]) for row in csv.DictReader(file) if row["rollout/return"]]
    assert steps == [1024 * (epoch + 1) for epoch in range(trainer.current_epoch)]
    loaded = lit_dppo.PPO.load_from_checkpoint(keeper.best_model_path)
    assert loaded.hparams.gamma == 0.5
    assert_same_weights(loaded.state_dict(), model.state_dict())
    latest = [6.4 * trainer.current_epoch, 0.0]  # the observations drift
    assert lit_dppo.load(keeper.best_model_path).act(latest)[0] > 0.1  # it starts at 0
    best = lit_dppo.load(Path(trainer.log_dir, "checkpoints", "best.ckpt"))
    assert lit_dppo.load(trainer.log_dir).act(latest).tolist() == best.act(latest).tolist()


def test_an_own_trainer_gives_what_the_command_gives():
    model = lit_dppo.PPO()
    Trainer(max_epochs=-1, logger=False, **QUIET).fit(model, datamodule=data(steps=256, seed=4))
    run = train("extra_envs:Drifting-v0", 256, seed=4, data=TINY)
    assert_same_weights(model.state_dict(), checkpoint(run)["state_dict"])


def test_ckpt_path_and_a_loaded_model_go_on_from_our_checkpoint():
    path = train("extra_envs:Drifting-v0", 128, data=TINY) / "checkpoints" / "last.ckpt"
    resumed = Trainer(max_epochs=-1, logger=False, **QUIET)
    resumed.fit(lit_dppo.PPO(), datamodule=data(steps=192), ckpt_path=path)
    resumed.save_checkpoint("more/checkpoints/last.ckpt")
    assert checkpoint("more")["progress"]["updates"] == 9

    loaded = lit_dppo.PPO.load_from_checkpoint(path, lr=0)
    tuned = Trainer(max_epochs=1, logger=False, **QUIET)
    tuned.fit(loaded, datamodule=data())
    tuned.save_checkpoint("tuned/checkpoints/last.ckpt")
    assert checkpoint("tuned")["filter"]["count"] == 192
    head = "network.actor.head.weight"
    assert_same_weights(
        loaded.state_dict()[head], checkpoint(path.parent.parent)["state_dict"][head]
    )


@pytest.mark.slow
def test_a_subclass_with_a_changed_loss_trains_from_the_command_line(cli):
    flags = (
        "--model extra_models.PulledPPO --model.goal -0.4 --model.lr 0.01 --data.rollout_steps 64"
    )
    cli(f"run --env probe_envs:Endless-v0 {flags} --steps 1e4 --workers 0 --out run")
    assert lit_dppo.load("run").act([0.0])[0] == pytest.approx(-0.4, abs=0.03)
    assert logged("run", "train/pull")[10_240] < 1e-3


@pytest.mark.slow
def test_fit_takes_stock_callbacks_and_loggers_from_the_command_line(cli):
    stock = "--trainer.callbacks+=ModelCheckpoint --trainer.callbacks.dirpath=kept"
    stock += " --trainer.max_epochs 2"
    logger = "--trainer.logger=CSVLogger --trainer.logger.save_dir=table"
    cli(f"fit --env Pendulum-v1 --workers 0 --eval-every 0 {stock} {logger} --out run")
    assert [path.name for path in Path("kept").glob("*.ckpt")] == ["epoch=1-step=12.ckpt"]
    assert list(Path("table").glob("**/metrics.csv")) and logged("run", "train/kl")
    cli("fit --resume run --trainer.max_epochs 3")
    assert checkpoint("run")["progress"]["env_steps"] == 3 * 2048
