import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from extra_envs import Trap
from helpers import TINY, checkpoint, job_and_snapshot, train

import lit_dppo
from lit_dppo.checkpoint.format import find_checkpoint
from lit_dppo.envs.seeds import Stream, derive_seed
from lit_dppo.rollout.acting import ActingPolicy
from lit_dppo.rollout.evaluation import Evaluator


@pytest.fixture
def run():
    return train("Pendulum-v1", 64, data=TINY, model={"hidden_sizes": [16]}, out="run")


def test_a_folder_means_solved_else_best_else_last():
    Path("run/checkpoints").mkdir(parents=True)
    for name in ("last", "best", "solved"):
        Path(f"run/checkpoints/{name}.ckpt").touch()
        assert find_checkpoint("run").stem == name


def test_missing_damaged_and_newer_checkpoints_are_explained(run, cli):
    whole = (run / "checkpoints" / "last.ckpt").read_bytes()
    Path("cut.ckpt").write_bytes(whole[:-100])
    middle = len(whole) // 2
    Path("flipped.ckpt").write_bytes(whole[:middle] + bytes(200) + whole[middle + 200 :])
    torch.save(checkpoint(run) | {"format_version": 99}, "newer.ckpt")
    torch.save({"state_dict": {}}, "other.ckpt")
    expected = {
        "runs": "runs does not exist. Did you mean run?",
        "cut.ckpt": "cut.ckpt is damaged",
        "flipped.ckpt": "flipped.ckpt is damaged",
        "newer.ckpt": "format 99, which is newer",
        "other.ckpt": "not a lit_dppo checkpoint",
    }
    for path, message in expected.items():
        for line in (f"evaluate {path}", f"run --resume {path}"):
            assert message in cli(line, status=2).err


class Pickled:
    def __reduce__(self):
        return Trap, ()


def test_a_checkpoint_gets_nothing_called_that_it_names(run, cli):
    saved, trap = checkpoint(run), "extra_envs.Trap"
    entry = {"class_path": trap, "init_args": {}}
    forgeries = [
        {"extra": Pickled()},
        {"env": saved["env"] | {"name": "extra_envs:Trap"}},
        {"env": saved["env"] | {"wrappers": [entry]}},
        {"architecture": saved["architecture"] | {"encoder": trap}},
    ]
    for forgery in forgeries:
        torch.save(saved | forgery, "forged.ckpt")
        cli("evaluate forged.ckpt", status=2)
    for forgery, status in [
        ({"config": {"model": entry}}, 2),
        ({"data": saved["data"] | {"env_kwargs": {"g": entry}, "wrappers": [entry]}}, 2),
        ({"hyper_parameters": saved["hyper_parameters"] | {"encoder_kwargs": {"a": entry}}}, 2),
        ({"config": {"trainer": {"logger": entry, "callbacks": [entry]}}}, 0),
    ]:
        torch.save(saved | forgery, "forged.ckpt")
        cli("run --resume forged.ckpt --steps 128", status=status)
    assert not Path("sprung").exists()


def test_only_a_resume_reads_the_pickled_state(run, cli):
    (run / "checkpoints" / "resume-1.pkl").write_bytes(pickle.dumps(Pickled()))
    cli(f"evaluate {run} --episodes 1")
    assert not Path("sprung").exists()


def test_evaluate_is_the_policy_in_the_stock_environment(run, evaluate):
    result, policy, env = (
        evaluate(run, "--episodes 3 --seed 5"),
        lit_dppo.load(run),
        gym.make("Pendulum-v1"),
    )
    observation, _ = env.reset(seed=derive_seed(5, Stream.SCORING, 2))
    score = 0
    for _ in range(200):
        observation, reward, *_ = env.step(policy.act(observation))
        score += reward
    assert result["returns"][2] == pytest.approx(score) and result["lengths"] == [200] * 3
    assert (result["mean"], result["std"]) == (
        np.mean(result["returns"]),
        np.std(result["returns"]),
    )
    assert result["ci95"][0] < result["mean"] < result["ci95"][1]


def test_evaluation_does_not_favour_short_episodes():
    job, snapshot = job_and_snapshot("probe_envs:UnevenLengths-v0")

    policy = ActingPolicy(job.architecture, job.in_numpy)
    policy.load(snapshot)

    def scores(width, count):
        played = Evaluator(job.spec, job.architecture, width).play(policy, range(count), 100)
        return [episode.score for episode in played]

    many = scores(16, 200)
    assert scores(1, 12) == scores(5, 12) == many[:12]
    assert np.mean(many) == pytest.approx(55, abs=10)  # half last 10 steps, and half are cut off


def test_a_policy_samples_on_request_and_refuses_bad_observations(run):
    policy = lit_dppo.load(run)
    samples = [policy.act([1, 0, 0], deterministic=False)[0] for _ in range(2000)]
    assert np.std(samples) == pytest.approx(2 * np.exp(-1), abs=0.1)
    for observation, message in (
        ([1, 0], "expected one observation"),
        ([1, np.nan, 0], r"\[1\] is not finite"),
    ):
        with pytest.raises(ValueError, match=message):
            policy.act(observation)
