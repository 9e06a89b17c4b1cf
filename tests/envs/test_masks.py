"""`Choices` and `Doors` raise on a forbidden action, so a run without restarts has taken none."""

import json
import math

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from batched_envs import MODES
from easy_learning import learn
from helpers import TAXI, TINY, TINY_FLAGS, assert_same_result, logged, summary, train

import lit_dppo
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.spaces.masks import flat_mask, mask_rows
from lit_dppo.errors import RunError, UsageError

ENV, MASKED = "shaped_envs:Choices", TINY | {"action_mask": True}


@pytest.mark.slow
def test_doors_learns_and_never_tries_a_locked_one(cli):
    run = learn("report_envs:Doors-v0", data={"action_mask": True}, eval_every=1600)
    assert summary(run)["worker_restarts"] == 0
    assert lit_dppo.evaluate(run, episodes=50).mean > 9.5
    assert "problems: 0" in cli("check --env report_envs:Doors-v0 --steps 100").out


@pytest.mark.long
def test_taxi_learns_with_its_mask():
    run = train(TAXI, 200_000, data={"action_mask": True})
    assert lit_dppo.evaluate(run, episodes=100).mean > 0


@pytest.mark.parametrize(
    ("actions", "source"), [("discrete", "method"), ("multi", "observation"), ("mixed", "info")]
)
@pytest.mark.slow
def test_training_and_the_gate_obey_it(actions, source):
    gate = lit_dppo.EvaluationGate(target=0.1, screening_episodes=2, confirmation_episodes=3)
    options = {"env_kwargs": {"actions": actions, "source": source}, "eval_every": 64}
    options |= {"model": {"recurrent": source == "info"}, "trainer": {"callbacks": [gate]}}
    run = train(ENV, 128, data=MASKED, **options)
    assert summary(run)["worker_restarts"] == 0 and len(lit_dppo.evaluate(run).returns) == 10


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", ["method", pytest.param("observation", marks=pytest.mark.slow)])
def test_a_vector_environment_obeys_it(source, mode):
    kwargs = {"mode": mode, "source": source, "actions": "mixed"}
    run = train("shaped_envs:vectorized", 128, data=MASKED, env_kwargs=kwargs, eval_every=128)
    assert summary(run)["worker_restarts"] == 0 and logged(run, "eval/return")


def test_the_entropy_is_that_of_the_allowed_actions():
    model = {"lr": 0, "output_gain": 1e-6}
    run = train(ENV, 64, data=MASKED, model=model, env_kwargs={"actions": "multi"})
    assert logged(run, "train/entropy")[64] == pytest.approx(math.log(2) + math.log(1), abs=1e-4)


@pytest.mark.slow
def test_a_resume_is_exact_and_keeps_the_setting():
    class Stop(lit_dppo.RunCallback):
        def on_iteration_end(self, run):
            run.stop()

    options = {"data": MASKED | {"overlap": True}, "env_kwargs": {"source": "info"}}
    half = train(ENV, 192, trainer={"callbacks": [Stop()]}, **options)
    with pytest.raises(UsageError, match="action_mask"):
        train(None, 192, resume=half, data={"action_mask": False})
    assert_same_result(train(ENV, 192, **options), train(None, 192, resume=half))


@pytest.mark.slow
def test_a_policy_needs_its_mask_and_any_discrete_policy_takes_one():
    learnt = lit_dppo.load(train(ENV, 64, data=MASKED))
    plain = lit_dppo.load(train(ENV, 64, data=TINY, env_kwargs={"source": None}))
    for policy in (learnt, plain):
        for deterministic in (True, False):
            chosen = [policy.act([0, 0], deterministic, mask=row) for row in np.eye(5)]
            assert chosen == [2, 3, 4, 5, 6]
        assert policy.act_batch(np.zeros((5, 2)), mask=np.eye(5)).tolist() == chosen
        shifted = tuple(np.roll(np.eye(5), 1, axis=1))  # as `VectorEnv.call` gives them
        assert policy.act_batch(np.zeros((5, 2)), mask=shifted).tolist() == [3, 4, 5, 6, 2]
        with pytest.raises(ValueError, match="allows nothing"):
            policy.act([0, 0], mask=[0] * 5)
    with pytest.raises(ValueError, match="pass mask="):
        learnt.act([0, 0])
    assert math.isfinite(learnt.value([0, 0]))
    inside = lit_dppo.load(train(ENV, 64, data=MASKED, env_kwargs={"source": "observation"}))
    assert inside.act({"x": [0, 0], "action_mask": np.int8([0, 0, 0, 1, 0])}) == 5


@pytest.mark.parametrize(
    ("recurrent", "flags"), [(False, "a.onnx --opset 13"), (True, "a.onnx"), (False, "a.pt2")]
)
@pytest.mark.slow
def test_an_export_takes_the_mask(recurrent, flags, cli):
    model = {"recurrent": recurrent, "output_gain": 1.0}
    run = train(ENV, 64, data=MASKED, model=model, env_kwargs={"actions": "mixed"})
    assert "action_mask  float32 [batch, 7]" in cli(f"export {run} --to {flags}").out
    feeds = {"observation": np.zeros((2, 2), "f")}
    feeds |= {"state_in": np.zeros((2, 128), "f")} if recurrent else {}
    feeds["action_mask"] = np.float32([[0, 0, 1, 1, 0, 0, 1], [1, 0, 0, 0, 1, 1, 0]])
    if flags == "a.pt2":
        actions = torch.export.load("a.pt2").module()(*map(torch.tensor, feeds.values())).numpy()
    else:
        session = onnxruntime.InferenceSession("a.onnx")
        actions = session.run(["action"], feeds)[0]
        parts = json.loads(session.get_modelmeta().custom_metadata_map["lit_dppo"])["action"][
            "parts"
        ]
        assert [(part["name"], part["start"]) for part in parts] == [
            ("arm/0", 0), ("arm/1", 2), ("grip", 4), ("lamp", 5), ("zoom", 6),
        ]  # fmt: skip
    assert actions[:, [0, 1, 5]].tolist() == [[2, 0, 1], [0, 1, 0]]
    assert (actions[:, 4] == actions[:, 4].round()).all() and (actions[:, 6] % 1 != 0).all()


def test_a_mask_in_parts_is_read_as_gymnasium_reads_it():
    parts = gym.spaces.Dict(a=gym.spaces.Discrete(3), b=gym.spaces.Box(0, 1))
    actions = Actions(gym.spaces.Tuple([gym.spaces.Discrete(2), parts]))
    mask = np.int8([0, 1]), {"b": None, "a": np.int8([1, 0, 0])}
    assert flat_mask(mask, actions, "it").tolist() == [0, 1, 1, 0, 0]
    batch = np.int8([[1, 0], [0, 1]]), {"a": np.int8([[0, 0, 1], [1, 0, 0]])}
    assert flat_mask(*mask_rows(batch, [1]), actions, "it").tolist() == [0, 1, 1, 0, 0]


@pytest.mark.slow
def test_an_unused_mask_gets_one_line(cli):
    line = "offers action_mask in info, which is not applied unless you set data.action_mask"
    assert cli(f"run --env {TAXI} {TINY_FLAGS} --steps 192 --workers 1").err.count(line) == 1
    assert line in cli(f"check --env {TAXI} --steps 20").out
    assert "mask" not in cli(f"run --env CartPole-v1 {TINY_FLAGS} --steps 1 --workers 0").err


def test_a_mask_that_allows_nothing_ends_the_run():
    message = r"Choices \(environment \d\) gave an action mask that allows nothing at step \d+ \("
    with pytest.raises(RunError, match=message):
        train(ENV, 256, data=MASKED, env_kwargs={"empty_at": 30})


@pytest.mark.parametrize(
    ("env", "kwargs", "data", "message"),
    [
        ("CartPole-v1", {}, {}, "data.action_mask is true, but CartPole-v1 gave no mask"),
        ("Pendulum-v1", {}, {}, "data.action_mask needs discrete actions"),
        (TAXI, {}, {"backend": "envpool"}, "gives no action mask"),
        ("shaped_envs:BadDoors", {"mask": [1, 0]}, {}, "has 2 entries, but Discrete.6. has 6"),
        ("shaped_envs:BadDoors", {"mask": [0, 1, 2, 3, 4, 5]}, {}, "must hold only 0 and 1"),
    ],
)
def test_a_mask_that_cannot_be_used_is_refused(env, kwargs, data, message):
    with pytest.raises(UsageError, match=message):
        train(env, 64, data=MASKED | data, env_kwargs=kwargs)
