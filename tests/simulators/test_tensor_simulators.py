from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensor_envs
import torch
from forked import Forked
from helpers import (
    TINY,
    TINY_TD3,
    assert_same_result,
    checkpoint,
    logged,
    summary,
    train,
)

import lit_dppo
from lit_dppo.checkpoint.experience import read_experience

# Short rollouts and small networks, so that a few thousand steps are enough.
SHORT = {"num_envs": 32, "rollout_steps": 8}
FAST = {"hidden_sizes": [16, 16], "lr": 0.01, "optimizer": "adam"}
SMALL = {"hidden_sizes": [8], "optimizer": "adam", "epochs": 1}
RECURRENT = SMALL | {"recurrent": True, "recurrent_size": 4}


def notes():
    return [line.split()[1:] for line in Path("notes.txt").read_text().splitlines()]


@pytest.mark.slow
def test_a_vec_env_learns_and_its_groups_feed_the_actor_and_the_critic(cli):
    options = {"env_kwargs": {"bonus": 1}, "model": FAST | {"gamma": 0}, "eval_every": 10_000}
    run = train("tensor_envs:Aim", 16_000, data=SHORT, **options)
    policy = lit_dppo.load(run)
    assert policy.act({"policy": [0.5]}) == pytest.approx([0.5], abs=0.1)
    values = [policy.value({"policy": [0.0], "critic": [0.0, bonus]}) for bonus in (-0.5, 0.5)]
    assert values[1] - values[0] == pytest.approx(1, abs=0.2)
    assert -1 < lit_dppo.evaluate(run, env_kwargs={"bonus": 0}).mean < 0
    assert set(logged(run, "info/Constant/three").values()) == {3}
    assert set(logged(run, "rollout/length").values()) == {10}
    assert set(logged(run, "eval/length").values()) == {10}
    cli(f"export {run} --to policy.onnx --opset 13")
    feeds = {"observation": np.float32([[-0.5]])}
    assert onnxruntime.InferenceSession("policy.onnx").run(None, feeds)[0] == pytest.approx(
        -0.5, abs=0.1
    )


@pytest.mark.parametrize(
    ("kwargs", "values"),
    [
        ({"name": "Endless", "finals": False}, {0: 10}),
        ({"name": "Countdown"}, {0: 4.095}),
        ({"name": "ReusedArray"}, {0: 9, 1: 10}),
    ],
)
@pytest.mark.slow
def test_probes_give_their_values(kwargs, values, capsys):
    model = FAST | {"gamma": 0.9}
    data = SHORT | {"num_envs": 16}
    policy = lit_dppo.load(
        train(tensor_envs.Probe, 6000, env_kwargs=kwargs, model=model, data=data)
    )
    assert {seen: policy.value({"policy": [seen]}) for seen in values} == pytest.approx(
        values, abs=0.3
    )
    assert capsys.readouterr().err.count('no extras["final_obs"]') == ("finals" in kwargs)


@pytest.mark.parametrize(
    ("model", "steps"),
    [
        ({"class_path": "A2C"}, 20_000),
        ({"class_path": "TD3", "warmup_steps": 256, "updates_per_step": 0.1, "tau": 0.1}, 2500),
        ({"distribution": "beta"}, 7000),
    ],
)
@pytest.mark.slow
def test_other_algorithms_learn(model, steps):
    run = train("tensor_envs:Aim", steps, model=FAST | {"gamma": 0.5} | model, data=SHORT)
    assert lit_dppo.evaluate(run).mean > -1.5


@pytest.mark.parametrize(
    "model",
    [{}, {"distribution": "beta"}, {"distribution": "bounded_gaussian"}, RECURRENT],
)
def test_the_learner_reproduces_the_recorded_log_probabilities(model):
    run = train(tensor_envs.Older, 128, data=TINY, model=SMALL | model | {"lr": 0})
    assert max(logged(run, "train/kl").values()) < 1e-8


def test_the_step_loop_uses_no_numpy_and_waits_for_no_device(monkeypatch):
    calls, at_each_step = [], []
    for name in ("numpy", "__array__", "item", "tolist", "cpu", "__bool__", "__float__"):
        method = getattr(torch.Tensor, name)

        def counted(*arguments, method=method, **options):
            calls.append(method)
            return method(*arguments, **options)

        monkeypatch.setattr(torch.Tensor, name, counted)

    class Watched(tensor_envs.Aim):
        def step(self, actions):
            at_each_step.append(len(calls))
            return super().step(actions)

    train(Watched, 64, data=TINY, model=RECURRENT)
    assert len(at_each_step) == 16 and len(set(at_each_step)) == 1 and len(calls) > at_each_step[0]


@pytest.mark.parametrize(
    "model", [RECURRENT, *(TINY_TD3 | {"class_path": n} for n in ("DDPG", "SAC"))]
)
@pytest.mark.slow
def test_with_its_state_a_resume_is_exact_and_evaluation_leaves_no_trace(model):
    options = {"data": TINY, "model": model}
    whole = train("tensor_envs:Saved", 256, out="whole", **options)
    options |= {"trainer": {"max_epochs": 2}, "eval_every": 64}
    stopped = train("tensor_envs:Saved", 256, out="stopped", **options)
    lit_dppo.train(resume=stopped, trainer={"max_epochs": 100})
    assert_same_result(whole, stopped)


def test_without_its_state_a_resume_says_so(capsys):
    run = train("tensor_envs:Aim", 64, data=TINY, model=SMALL)
    lit_dppo.train(resume=run, steps=128)
    assert "The episodes restart" in capsys.readouterr().err
    assert checkpoint(run)["filter"]["count"] == 128


@pytest.mark.slow
def test_one_simulator_serves_training_evaluation_and_the_gate():
    callbacks = [lit_dppo.EvaluationGate(target=-2, confirmation_episodes=100)]
    options = {"model": FAST | {"gamma": 0}, "data": SHORT, "eval_every": 512}
    options["trainer"] = {"callbacks": callbacks}
    run = train("tensor_envs:Aim", 40_000, env_kwargs={"noted": True}, **options)
    assert [line[:2] for line in notes()] == [["open", "32"], ["close"]]
    assert summary(run)["status"] == "solved"
    assert lit_dppo.evaluate(run, episodes=50).mean > -2.5


@pytest.mark.slow
def test_each_rank_builds_one_simulator_with_its_share_and_its_own_seed():
    flags = "--env tensor_envs:Aim --data.env_kwargs.noted true --data.num_envs 32 --devices 2"
    flags += " --data.rollout_steps 8 --model.hidden_sizes [16,16] --model.lr 0.01 --model.gamma 0"
    Forked(f"fit {flags} --steps 6000 --model.optimizer adam --out run").finish()
    opened = [line for line in notes() if line[0] == "open"]
    assert [line[1] for line in opened] == ["16", "16"] and opened[0] != opened[1]
    assert lit_dppo.evaluate("run").mean > -1


@pytest.mark.parametrize(("eval_kwargs", "score"), [(None, 10), ({"bonus": 2}, 30)])
def test_a_curriculum(eval_kwargs, score):
    data = {"num_envs": 100, "rollout_steps": 10, "eval_env_kwargs": eval_kwargs}
    data["second_simulator"] = True
    run = train("tensor_envs:Level", 4000, data=data, model=SMALL, eval_every=2000)
    assert list(logged(run, "rollout/return").values()) == [0, 2.5, 5, 7.5]
    assert set(logged(run, "eval/return").values()) == {score} == {lit_dppo.evaluate(run).mean}


def test_a_group_without_a_final_observation_is_not_taken_from_the_next_episode():
    class Partial(tensor_envs.Probe):
        def get_observations(self):
            steps = self.episode_length_buf.float()[:, None]
            return {"policy": steps, "critic": steps}

        def step(self, actions):
            *results, extras = super().step(actions)
            return *results, extras | {"final_obs": extras["final_obs"]["policy"]}

    finals = []

    class Watching(lit_dppo.PPO):
        def minibatches(self, rollout):
            finals.append(rollout.segment.final_observations)
            return super().minibatches(rollout)

    data = {"num_envs": 1, "rollout_steps": 5}
    train(Partial, 5, env_kwargs={"name": "Endless"}, data=data, model=Watching)
    assert (finals[0]["policy"], finals[0]["critic"]) == (5, 4)


def test_a_nan_is_named():
    with pytest.raises(RuntimeError, match=r"environment 0\) gave reward = nan at step 4"):
        train(tensor_envs.Broken, 64, data=TINY)


@pytest.mark.parametrize("data", [{"workers": 2}, {"overlap": True}, {"episode_steps": 5}])
def test_what_cannot_be_honoured_is_refused_and_the_simulator_closed(data):
    with pytest.raises(ValueError, match=f"data.{next(iter(data))}"):
        lit_dppo.train(tensor_envs.Aim, data=data, env_kwargs={"noted": True})
    assert notes()[-1] == ["close"]


@pytest.mark.slow
def test_check(cli):
    report = cli("check --env tensor_envs:Saved --steps 50").out
    assert "the tensor back end" in report and "problems: 0" in report
    assert "reward is NaN" in cli("check --env tensor_envs:Broken --steps 50", status=1).out


@pytest.mark.slow
def test_two_ranks_of_unequal_shares_keep_one_replay():
    flags = "--env tensor_envs:Saved --model SAC --data.num_envs 5 --devices 2 --steps 400"
    flags += " --model.hidden_sizes [8] --model.warmup_steps 80 --model.updates_per_step 0.1"
    Forked(f"run {flags} --model.priority_alpha 0.5 --eval-every 0 --out run").finish()
    replay = read_experience(next(Path("run").glob("checkpoints/*.pkl")))["replay"]
    arrays = {name: array[0:400] for name, array in replay["arrays"].items()}
    errors = np.abs(arrays["actions"] - arrays["observations"]["policy"])[:, 0]
    np.testing.assert_allclose(arrays["rewards"], -errors, atol=1e-6)
    assert replay["added"] == 400 == len(set(arrays["rewards"].tolist()))
    assert set(replay["finals"]) == set(np.flatnonzero(~arrays["linked"]))
