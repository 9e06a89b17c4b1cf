"""Demonstrations and teachers."""

import copy
import shutil
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from forked import Forked, finish_all, launch_two_ranks
from goal_envs import Cue, Line, cue_demos, demonstrate
from helpers import (
    TINY,
    TINY_FLAGS,
    TINY_SAC,
    assert_same_result,
    assert_same_weights,
    checkpoint,
    logged,
    summary,
    train,
)
from lightning.pytorch import Trainer
from minari.data_collector import EpisodeBuffer

import lit_dppo

CUE = "goal_envs:Cue"
UNPAID = "goal_envs:UnpaidCue"
SMALL = {"hidden_sizes": [16], "optimizer": "adam", "lr": 0.02, "actor_keys": ["truth"]}
SMALL |= {"critic_keys": ["truth"], "cloning_updates": 80}
MEMORY = {"actor_keys": ["hint"], "recurrent": True, "recurrent_size": 8, "sequence_length": 4}


class StopAt(lit_dppo.RunCallback):
    def __init__(self, iteration):
        self.iteration = iteration

    def on_iteration_end(self, run):
        if run.progress.iteration == self.iteration:
            run.stop()


def score(run):
    return lit_dppo.evaluate(run, env=CUE, env_kwargs=checkpoint(run)["data"]["env_kwargs"]).mean


def as_batch(rows):
    if isinstance(rows[0], dict):
        return {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return np.array(rows)


def save_dataset(name, env, episodes, **options):
    buffers = [EpisodeBuffer(**{k: as_batch(v) for k, v in each.items()}) for each in episodes]
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with warnings.catch_warnings(action="ignore"):  # about its author and so on
        minari.create_dataset_from_buffers(name, buffers, **spaces, **options)


@pytest.fixture
def datasets(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").absolute()))
    save_dataset("own/cue-v0", Cue(), cue_demos())


@pytest.fixture(scope="module")
def teachers(tmp_path_factory):
    """One that reads the truth, one that remembers the hint, and one that chooses."""
    folder = tmp_path_factory.mktemp("teachers")
    kinds = {"plain": ({}, False), "memory": (MEMORY, False), "discrete": ({}, True)}
    for name, (model, discrete) in kinds.items():
        options = {"env_kwargs": {"discrete": discrete}, "out": folder / name, "data": TINY}
        train(CUE, 1, model=SMALL | model, demos=cue_demos(discrete=discrete), **options)
    return folder


# Demonstrations


@pytest.mark.parametrize(
    ("model", "discrete", "driver"),
    [
        ({}, False, "fit"),
        ({"distribution": "beta", "class_path": "A2C"}, False, "run"),
        (MEMORY, False, "run"),
        ({}, True, "run"),
    ],
)
def test_they_are_cloned_before_the_first_rollout(model, discrete, driver):
    options = {"env_kwargs": {"discrete": discrete}, "demos": cue_demos(discrete=discrete)}
    run = train(UNPAID, 1, driver, model=SMALL | model, data=TINY, **options)
    assert score(run) > -0.4  # the best guess loses 1.5 or more


def test_cloning_leaves_noise_to_explore_with():
    run = train(CUE, 1, model=SMALL | {"cloning_updates": 300}, data=TINY, demos=cue_demos())
    log_std = checkpoint(run)["state_dict"]["network.actor.distribution.log_std"]
    assert log_std.exp().item() == pytest.approx(np.exp(-0.5) / 3, rel=0.1)


@pytest.mark.slow
def test_rewards_then_improve_on_them_and_their_return_is_never_the_runs(capsys):
    env = Cue()
    timid = demonstrate(env, lambda _: (env.answer() + 2) / 2, 8)
    run = train(CUE, 4000, model=SMALL | {"lr": 0.01}, data=TINY, demos=timid)
    assert "8 episodes, 24 steps, and a mean return of -1.50" in capsys.readouterr().err
    assert summary(run)["demo_return"] == -1.5 and score(run) > -0.5
    assert -1.5 not in checkpoint(run)["history"]["returns"] and summary(run)["env_steps"] == 4032


def test_off_policy_minibatches_hold_their_share_with_n_step_returns():
    class Looking(lit_dppo.TD3):
        def loss(self, batch):
            seen.append(batch)
            return super().loss(batch)

    seen = []
    demos = demonstrate(Line(toll=7), lambda _: np.array([0.25]), 3)
    settings = {"hidden_sizes": [8], "minibatch_size": 40, "warmup_steps": 0, "n_step": 2}
    model = Looking(**settings, gamma=0.5, demo_share=0.25, hindsight=0, priority_alpha=0.5)
    train("goal_envs:Line", 64, model=model, data=TINY | {"normalize_rewards": False}, demos=demos)
    assert len(seen) == 64 and model.settings.layer_norm
    for batch in seen:
        assert (batch.actions[:, 0] == 0.25).tolist() == [False] * 30 + [True] * 10
        is_last = batch.raw_observations["observation"][batch.demo_rows, 0] % 10 == 3
        assert torch.equal(batch.rewards[batch.demo_rows], torch.where(is_last, -8.0, -12.0))
        assert torch.equal(batch.discounts[batch.demo_rows], torch.where(is_last, 0.5, 0.25))


def spoil(key, step, value, part=None):
    def change(episode):
        rows = episode[key]
        if part:
            rows[step][part] = value
        else:
            rows[step] = value

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoil("rewards", 1, np.nan), "step 1: rewards is NaN"),
        (spoil("observations", 3, [np.inf], "truth"), "step 3: observation['truth'] is NaN"),
        (
            spoil("observations", 2, [1, 2], "hint"),
            "step 2: observation['hint'] has the shape (2,)",
        ),
        (spoil("observations", 1, np.full((8, 8, 1), 0.5), "lamp"), "step 1: observation['lamp']"),
        (spoil("observations", 0, [0], "more"), "step 0: observation['more'] is not in the"),
        (spoil("observations", 2, {}), "step 2: observation['hint'] is missing"),
        (spoil("actions", 2, [4.5]), "step 2: action[0] is 4.5, out of bounds (0 to 4)"),
        (spoil("actions", 1, [np.nan]), "step 1: action is NaN"),
        (spoil("actions", 1, "left"), "step 1: action is 'left'"),
        (spoil("actions", 0, (np.ones(1), {})), "step 0: action is (array([1.]), {})"),
        (lambda episode: episode.update(truncations=False), "step 0: truncations must be an array"),
        (spoil("terminations", 1, True), "step 1: the episode ends, and yet goes on"),
        (lambda episode: episode["observations"].pop(), "step 3: observation['hint'] has 3 rows"),
        (lambda episode: episode.pop("truncations"), "step 0: an episode must be a dict, and this"),
    ],
)
def test_what_does_not_fit_is_refused_by_episode_and_step(change, message):
    demos = cue_demos(3)
    change(demos[2])
    with pytest.raises(ValueError) as refusal:
        train(CUE, 64, demos=demos)
    assert f"data.demos does not fit: episode 2, {message}" in str(refusal.value)
    assert not Path("lightning_logs").exists()


def test_a_minari_dataset_by_id_or_folder_is_the_same_as_its_episodes(datasets):
    save_dataset("arrows-v0", Cue(), cue_demos(), data_format="arrow")
    batched = [{key: as_batch(rows) for key, rows in each.items()} for each in cue_demos()]
    options = {"model": SMALL | {"cloning_updates": 3}, "data": TINY}
    plain = train(CUE, 64, demos=cue_demos(), **options)
    untidy = [{key: tuple(rows) for key, rows in each.items()} for each in cue_demos()]
    untidy[0]["observations"] = np.array(untidy[0]["observations"])
    untidy[1]["rewards"] = [0.0, np.zeros(1), 0]
    untidy[2]["actions"] = torch.tensor(np.array(untidy[2]["actions"]), requires_grad=True)
    for demos in ("own/cue-v0", Path("datasets/own/cue-v0"), "arrows-v0", batched, iter(untidy)):
        assert_same_result(plain, train(CUE, 64, demos=demos, **options))


def test_a_wrong_dataset_is_named(datasets, cli, monkeypatch):
    assert "Did you mean own/cue-v0" in cli(f"run --env {CUE} --demos own/cue-v1", status=2).err
    assert "episode 0, step 0" in cli("run --env Pendulum-v1 --demos own/cue-v0", status=2).err
    wider = Cue()
    wider.action_space = gym.spaces.Box(-4, 4, (1,))
    save_dataset("wider-v0", wider, cue_demos())
    assert "its actions are Box(-4.0" in cli(f"run --env {CUE} --demos wider-v0", status=2).err
    wider = Cue()
    wider.observation_space = gym.spaces.Dict(wider.observation_space.spaces.copy())
    wider.observation_space["hint"] = gym.spaces.Box(-9, 9, (1,))
    save_dataset("wider-v1", wider, cue_demos())
    with pytest.raises(ValueError, match="its observations are Dict"):
        train(CUE, 64, demos=minari.load_dataset("wider-v1"))
    monkeypatch.setitem(sys.modules, "minari", None)
    assert "the minari extra" in cli(f"run --env {CUE} --demos own/cue-v0", status=2).err


@pytest.mark.parametrize(
    ("algorithm", "settings"), [(lit_dppo.PPO, {}), (lit_dppo.TD3, {"warmup_steps": 0})]
)
def test_a_training_step_that_would_drop_them_is_refused(algorithm, settings):
    class Own(algorithm):
        def training_step(self, batch, batch_idx):
            return self.loss(batch)

    with pytest.raises(ValueError, match="does not call super"):
        train(CUE, 64, model=Own(**settings), data=TINY, demos=cue_demos())


def test_a_model_that_has_trained_before_clones_them_too(capsys):
    model = lit_dppo.PPO(**SMALL, epochs=1, value_epochs=2)
    train(UNPAID, 64, model=model, data=TINY)
    assert "model.cloning_updates is for data.demos" in capsys.readouterr().err
    assert score(train(UNPAID, 1, model=model, data=TINY, demos=cue_demos())) > -0.4


def test_a_trainer_of_your_own_resumes_from_its_copy(datasets):
    def fit(epochs, **options):
        trainer = Trainer(max_epochs=epochs, enable_progress_bar=False, enable_checkpointing=False)
        data = lit_dppo.RolloutData(CUE, demos="own/cue-v0", workers=0, steps=128, **TINY)
        model = lit_dppo.PPO(**SMALL | {"cloning_updates": 3})
        trainer.fit(model, datamodule=data, **options)
        return trainer

    whole = fit(2).lightning_module.state_dict()
    fit(1).save_checkpoint("elsewhere/first.ckpt")
    shutil.rmtree("datasets")
    assert_same_weights(
        whole, fit(2, ckpt_path="elsewhere/first.ckpt").lightning_module.state_dict()
    )


# Teachers


@pytest.mark.slow
@pytest.mark.parametrize(
    ("teacher", "student", "driver"),
    [
        ("plain", MEMORY, "run"),
        ("plain", {"actor_keys": ["lamp"], "lr": 3e-3}, "fit"),
        ("memory", {"class_path": "A2C"}, "run"),
        ("discrete", {}, "run"),
    ],
)
def test_a_student_that_reads_other_groups_learns_from_its_teacher_alone(
    teacher, student, driver, teachers
):
    options = {"env_kwargs": {"discrete": teacher == "discrete"}, "teacher": teachers / teacher}
    steps = 6000 if student.get("class_path") else 1000
    data = {"num_envs": 4, "rollout_steps": 8}  # so that episodes span rollouts
    run = train(UNPAID, steps, driver, model=SMALL | student, data=data, **options)
    assert score(run) > -0.5


def test_labels_are_the_teachers_own_actions_with_its_memory(teachers):
    class Looking(lit_dppo.A2C):
        def loss(self, batch):
            seen.append(batch)
            return super().loss(batch)

    seen = []
    data = {"num_envs": 2, "rollout_steps": 4}
    train(None, 40, model=Looking(**SMALL | MEMORY), data=data, teacher=teachers / "memory")
    policy = lit_dppo.load(teachers / "memory")
    expected = {}
    for cue in (-1, 1):
        policy.reset()
        expected[1000 + cue] = [policy.act({"hint": [hint]})[0] for hint in (cue, 0, 0)]
    for number, batch in enumerate(seen):
        for time, copy_number in np.ndindex(4, 2):
            truth = batch.raw_observations["truth"][time, copy_number].item()
            label = 2 + 2 * batch.teacher_actions[time, copy_number].item()
            assert label == pytest.approx(expected[truth][(4 * number + time) % 3], abs=1e-5)


def test_init_from_carries_on_by_reinforcement(teachers, cli):
    flags = f"{TINY_FLAGS} --workers 0 --steps 64"
    printed = cli(f"run --teacher {teachers / 'plain'} {flags} --out student").err
    assert f"on {CUE}" in printed and "The actor imitates" in printed
    assert set(logged("student", "train/policy_loss").values()) == {0}
    assert "imitates" not in cli(f"run --init-from student {flags} --out next").err
    assert set(logged("next", "train/policy_loss").values()) != {0}


def test_naming_the_teachers_environment_keeps_its_kwargs(teachers):
    run = train(CUE, 64, data=TINY, teacher=teachers / "discrete")
    assert checkpoint(run)["data"]["env_kwargs"] == {"discrete": True}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env Pendulum-v1", "reads observation['truth']"),
        (f"--env {CUE} --data.env_kwargs.discrete true", "acts in Box(0.0, 4.0"),
        ("--model SAC", "needs PPO or A2C"),
        ("--demos own/cue-v0", "Choose one"),
        (f"--env {CUE} --teacher nowhere", "data.teacher cannot be used"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused(flags, message, teachers, cli):
    assert message in cli(f"run --teacher {teachers / 'plain'} {flags}", status=2).err


# Resumes and ranks

GUIDED = {
    "cloning": f"--env {CUE} --demos own/cue-v0 --model.cloning_updates 5",
    "student": "--teacher teacher --data.rollout_steps 8 --steps 96",
    "goals": "--env goal_envs:Line --env-kwargs '{goal: 3, ends: true}' --demos line-v0 "
    "--model SAC --model.warmup_steps 32 --model.minibatch_size 15 "
    "--model.updates_per_step 0.2 --model.priority_alpha 0.6 --model.replay_size 100",
}
COMMON = f"--steps 192 {TINY_FLAGS} --workers 0 --model.hidden_sizes [8] --model.optimizer adam"


@pytest.fixture
def guides(datasets, teachers):
    shutil.copytree(teachers / "memory", "teacher")
    save_dataset("line-v0", Line(), demonstrate(Line(goal=3, ends=True), lambda _: np.ones(1), 2))


@pytest.mark.parametrize(
    ("case", "driver"), [("cloning", "fit"), ("student", "run"), ("goals", "run")]
)
def test_a_resume_is_exact_after_the_guide_is_gone(case, driver, guides, cli):
    line = f"{driver} {COMMON} {GUIDED[case]}"
    cli(f"{line} --out whole")
    cli(f"{line} --out parts --trainer.max_epochs 2")
    shutil.rmtree("teacher")
    shutil.rmtree("datasets")
    cli(f"{driver} --resume parts --trainer.max_epochs -1")
    assert_same_result("whole", "parts")


@pytest.mark.long
def test_episodes_from_python_reach_another_rank_and_a_later_command():
    options = {"model": TINY_SAC | {"optimizer": "adam", "picture_keys": []}, "data": TINY}
    demos = cue_demos()
    before = copy.deepcopy(demos)
    whole = train(CUE, 192, demos=demos, **options)
    train(CUE, 192, demos=demos, trainer={"callbacks": [StopAt(2)]}, out="parts", **options)
    Forked("run --resume parts --devices 2").finish()
    assert_same_result(whole, "parts", tolerance=2e-4)
    np.testing.assert_equal(demos, before)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "driver"), [("cloning", "run"), ("student", "fit"), ("goals", "fit")]
)
def test_two_ranks_learn_what_one_does(case, driver, guides, cli):
    line = f"{driver} {COMMON} {GUIDED[case]}"
    cli(f"{line} --out one")
    finish_all(launch_two_ranks(f"{line} --out two"))
    assert_same_result("one", "two", tolerance=2e-4)
