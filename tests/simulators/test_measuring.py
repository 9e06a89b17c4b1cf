"""Evaluation, resumes and commands leave a tensor simulator's training alone."""

from pathlib import Path

import pytest
import torch
from helpers import TINY, TINY_SAC, assert_same_result, checkpoint, logged, summary, train
from managed_envs import Managed
from PIL import Image

import lit_dppo

ENV = "managed_envs:Managed"
SMALL = {"hidden_sizes": [8], "optimizer": "adam", "epochs": 1}
OPTIONS = {"data": TINY, "model": SMALL}


@pytest.fixture(autouse=True)
def none_built():
    Managed.built.clear()


def levels(simulator):
    return simulator.scene.terrain.terrain_levels.tolist()


@pytest.mark.parametrize(("second", "judge"), [(None, "training"), (True, "evaluation")])
def test_evaluation_never_touches_a_simulator_without_state(second, judge, capsys):
    plain = train(ENV, 256, **OPTIONS)
    data = TINY | {"second_simulator": second}
    gate = {"callbacks": [lit_dppo.EvaluationGate(target=0)]}
    measured = train(ENV, 256, data=data, model=SMALL, eval_every=64, trainer=gate)
    alone, trained, *others = Managed.built
    assert_same_result(plain, measured)
    assert (trained.resets, trained.common_step_counter) == (1, 64)
    assert levels(trained) == levels(alone) == [6] * 4
    assert len(others) == bool(second)
    assert summary(measured)["judged_by"] == judge
    assert ("judged by training's own episodes" in capsys.readouterr().err) == (not second)
    assert list(logged(measured, "eval/return"))[-3:] == [128, 192, 256]


def test_each_evaluation_meets_the_same_curriculum():
    data = TINY | {"second_simulator": True}
    run = train(ENV, 192, data=data, model=SMALL | {"lr": 0}, eval_every=64)
    second = Managed.built[1]
    assert second.resets > 3 and (second.common_step_counter, levels(second)) == (0, [0] * 4)
    assert summary(run)["idle_return"] is not None


@pytest.mark.slow
def test_trainings_episodes_give_the_verdict():
    data = {"num_envs": 32, "rollout_steps": 8}
    options = {"data": data, "eval_every": None}
    model = {"hidden_sizes": [16], "optimizer": "adam", "gamma": 0}
    learnt = train(ENV, 6000, model=model | {"lr": 0.01}, **options)
    result = summary(learnt)
    assert result["verdict"] == "learnt" and result["random_return"] is None
    assert result["policy_return"] == pytest.approx(
        list(logged(learnt, "eval/return").values())[-1]
    )
    assert checkpoint(learnt, "best")["progress"]["env_steps"] == result["env_steps"]
    assert summary(train(ENV, 3000, model=model | {"lr": 0}, **options))["verdict"] == "unknown"


@pytest.mark.slow
@pytest.mark.parametrize("wage", [1, -1])
def test_the_short_episodes_that_end_first_prove_nothing(wage):
    options = {"data": {"num_envs": 1000, "rollout_steps": 8}, "env_kwargs": {"wage": wage}}
    options["model"] = SMALL | {"minibatch_size": None}
    gate = lit_dppo.EvaluationGate(target=-35, strict_episodes=0, stop_when_solved=True)
    trainer = {"callbacks": [gate] if wage < 0 else []}
    result = summary(train("managed_envs:Fated", 9e5, eval_every=None, trainer=trainer, **options))
    assert (result["status"], result["verdict"]) == ("finished", "unknown")
    assert result["policy_return"] == pytest.approx(49 * wage, abs=12)


def test_a_fault_in_the_second_simulator_spares_the_first(capsys):
    data = TINY | {"second_simulator": True}
    run = train("managed_envs:CrashingApart", 128, data=data, model=SMALL, eval_every=64)
    assert capsys.readouterr().err.count("evaluation's simulator raised") == 2
    assert (Managed.built[0].resets, Managed.built[0].common_step_counter) == (1, 32)
    assert summary(run)["verdict"] == "unknown"


@pytest.mark.parametrize("copies", [4, 8])
def test_a_resume_restores_the_curricula(copies, capsys):
    run = train(ENV, 256, **OPTIONS)
    seen = []

    class Look(lit_dppo.RunCallback):
        def on_run_start(self, run):
            simulator = Managed.built[-1]
            seen.extend([simulator.common_step_counter, levels(simulator)])
            terrain = simulator.scene.terrain
            assert simulator.stands_at.equal(terrain.terrain_origins[6, terrain.terrain_types])

    trainer = {"callbacks": [Look()]}
    lit_dppo.train(resume=run, steps=320, data={"num_envs": copies}, trainer=trainer)
    assert seen == [64, [6] * copies]
    assert "curricula are restored" in capsys.readouterr().err


def test_a_checkpoint_alone_restores_the_step_counter():
    run = train(ENV, 256, **OPTIONS)
    next(run.glob("checkpoints/*.pkl")).unlink()
    lit_dppo.train(resume=run, steps=320)
    assert Managed.built[-1].common_step_counter == 80


def test_a_rebuilt_simulator_keeps_the_curricula():
    train("managed_envs:Crashing", 192, data=TINY | {"stagger_episodes": False}, model=SMALL)
    assert (Managed.built[1].common_step_counter, levels(Managed.built[1])) == (56, [5] * 4)
    Managed.built.clear()
    with pytest.raises(RuntimeError, match=r"a planted fault.*not built again"):
        train("managed_envs:Crashing", 192, data=TINY | {"exclusive": True}, workers=None)
    assert len(Managed.built) == 1


@pytest.mark.parametrize("stagger", [None, False])
def test_episodes_start_staggered_and_shortened_ones_are_not_logged(stagger):
    data = {"num_envs": 200, "rollout_steps": 5, "stagger_episodes": stagger}
    run = train(ENV, 4000, data=data, model=SMALL)
    clocks = Managed.built[0].episode_length_buf
    assert set(clocks.tolist()) == ({0} if stagger is False else set(range(10)))
    assert set(logged(run, "rollout/length").values()) == {10}


def test_a_play_configs_evaluation_ends(monkeypatch):
    for module in ("runtime.rollouts", "analysis.scoring"):
        monkeypatch.setattr(f"lit_dppo.{module}.ENDLESS_EPISODE_STEPS", 30)
    data = TINY | {"eval_env_kwargs": {"limit": 2 * 10**11}}
    run = train(ENV, 64, env_kwargs={"limit": 10**11}, data=data, model=SMALL, eval_every=64)
    assert set(logged(run, "eval/cut_episodes").values()) == {10}
    assert lit_dppo.evaluate(run).lengths == [30] * 10


def test_a_signal_stops_an_evaluation(cli):
    flags = "--data.num_envs 4 --data.eval_env_kwargs.limit 100000 --eval-every 64 --out run"
    cli(f"run --env managed_envs:Signalled {flags}", status=143)
    assert len(Managed.built[1].actions) == 3
    assert summary("run")["status"] == "interrupted" and checkpoint("run")["global_step"]


def test_the_default_evaluations_come_at_the_same_steps():
    data = {"num_envs": 2, "rollout_steps": 50, "second_simulator": True}
    run = train(ENV, 900, data=data, model=SMALL, eval_every=None)
    assert list(logged(run, "eval/return")) == [400, 800, 900]


@pytest.mark.parametrize(
    ("line", "copies"),
    [
        ("evaluate run run --episodes 7", 7),
        ("evaluate run --episodes 300", 256),
        ("play run --episodes 2 --video clip.gif", 1),
        (f"check --env {ENV} --steps 30", 1),
    ],
)
def test_each_command_builds_one_simulator(line, copies, cli):
    train(ENV, 64, out="run", **OPTIONS)
    Path("notes.txt").unlink()
    cli(line)
    notes = [line.split()[1:] for line in Path("notes.txt").read_text().splitlines()]
    assert notes == [["open", str(copies)], ["close"]]
    assert "play" not in line or Image.open("clip.gif").n_frames == 10


def test_a_seed_plays_the_same_episodes_for_each_run():
    run = train(ENV, 64, **OPTIONS)
    first, second = lit_dppo.evaluate([run, run], episodes=5)
    assert first.returns == second.returns == lit_dppo.evaluate(run, episodes=5).returns
    assert len({*first.returns, *lit_dppo.evaluate(run, episodes=5, seed=1).returns}) == 10


def test_limits_clip_an_export_and_do_not_scale_the_exploration(cli):
    wide = train(ENV, 64, env_kwargs={"clip": 100.0}, **OPTIONS)
    assert torch.cat(Managed.built[0].actions).std() < 1
    assert lit_dppo.load(wide).action_space.high == 100
    model = SMALL | {"output_gain": 100}
    run = train(ENV, 64, env_kwargs={"clip": 0.25}, data=TINY, model=model)
    cli(f"export {run} --to policy.pt2")
    actions = torch.export.load("policy.pt2").module()(torch.tensor([[-1.0], [1.0]]))
    assert actions.abs().flatten().tolist() == [0.25, 0.25]
    tuned = train(None, 64, init_from=run, env_kwargs={"clip": 0.125})
    assert lit_dppo.load(tuned).action_space.high == 0.125
    spanning = train(ENV, 64, env_kwargs={"clip": 100.0}, data=TINY, model=TINY_SAC)
    assert lit_dppo.load(spanning).action_space.high == 1


def test_an_exclusive_simulator_is_not_built_for_a_second_run():
    data = TINY | {"exclusive": True}
    runs = [train(ENV, 64, env_kwargs={"limit": n}, data=data, workers=None) for n in (3, 4)]
    with pytest.raises(ValueError, match="one by one"):
        lit_dppo.evaluate(runs)
    assert len(Managed.built) == 3


@pytest.mark.parametrize(
    ("env", "data", "problem"),
    [
        ("Pendulum-v1", {"second_simulator": True}, "is for tensor simulators"),
        (ENV, {"second_simulator": True, "exclusive": True}, "despite data.exclusive"),
        (ENV, {"second_simulator": False, "eval_env_kwargs": {"limit": 3}}, "being false"),
    ],
)
def test_a_second_simulator_that_cannot_be_is_refused(env, data, problem):
    with pytest.raises(ValueError, match=problem):
        lit_dppo.train(env, data=data)
    assert len(Managed.built) <= 1
