import numpy as np
import pytest
from helpers import assert_same_weights, checkpoint, logged, summary, train

from lit_dppo.callbacks.gate_rules import GateRules, Stage

RULES = GateRules(target=300, screening_bar=310)
SHORT = {"num_envs": 8, "rollout_steps": 16}  # 128 steps in an iteration
SMALL = {"hidden_sizes": [16, 16], "max_lr_factor": 5}  # it learns within a few iterations


@pytest.mark.parametrize(
    ("scores", "stage"),
    [
        ([], Stage.SCREENING),
        ([299.9], Stage.REJECTED),
        ([400] * 9 + [299], Stage.REJECTED),  # the tenth is still strict
        ([400] * 9 + [300], Stage.SCREENING),
        ([400] * 10 + [0], Stage.SCREENING),  # the eleventh is not
        ([309], Stage.REJECTED),  # twenty like the best would fall short
        ([310], Stage.SCREENING),
        ([311] * 10 + [291], Stage.SCREENING),  # 3401 + 9 x 311 = 6200
        ([311] * 10 + [290], Stage.REJECTED),
        ([309] + [400] * 19, Stage.REJECTED),  # a rejection is final
        ([310] * 20, Stage.REJECTED),  # the mean must be above the bar
        ([311] * 20, Stage.CONFIRMING),
        ([311] * 20 + [-100] * 99, Stage.CONFIRMING),
        ([999] * 20 + [300] * 100, Stage.REJECTED),  # screening does not count twice
        ([311] * 20 + [-100] + [305] * 99, Stage.SOLVED),
    ],
)
def test_rules(scores, stage):
    assert RULES.stage(scores) is stage


def test_waves_end_where_stages_do():
    played = [0]
    while wave := RULES.next_wave(played[-1]):
        played.append(played[-1] + wave)
    assert played == [0, 2, 4, 8, 16, 20, 40, 80, 120]


def callbacks(**arguments):
    return {
        "callbacks": [{"class_path": f"lit_dppo.{n}", "init_args": a} for n, a in arguments.items()]
    }


def gated(steps, **options):
    gate = {"target": -0.05, "rest_ratio": 0} | options.pop("gate", {})
    trainer = callbacks(EvaluationGate=gate, **options.pop("others", {}))
    trainer["callbacks"].append("extra_models.Interrupter")
    options = {"model": SMALL, "data": SHORT} | options
    return train("probe_envs:FarFromZero-v0", steps, trainer=trainer, **options)


@pytest.mark.slow
def test_solving_stops_the_run_and_saves_the_snapshot_that_was_tested():
    constant = SMALL | {"lr_schedule": "constant"}
    run = gated(12_800, gate={"stop_when_solved": True}, model=constant)
    solved, last = checkpoint(run, "solved"), checkpoint(run)
    assert summary(run)["status"] == "solved"
    assert len(solved["gate"]["scores"]) == 100 and np.mean(solved["gate"]["scores"]) > -0.05
    assert solved["epoch"] == last["epoch"] - 7  # eight waves
    assert last["filter"]["count"] == summary(run)["env_steps"] < 12_800
    assert list(logged(run, "eval/gate_stage").values())[-9:] == [0, 1, 1, 1, 1, 2, 2, 2, 3]
    steps = solved["progress"]["env_steps"]
    then = train("probe_envs:FarFromZero-v0", steps, model=constant, data=SHORT)
    assert_same_weights(solved["state_dict"], checkpoint(then)["state_dict"])


@pytest.mark.slow
def test_a_pass_survives_a_resume_and_a_worse_one_replaces_nothing(cli, monkeypatch):
    monkeypatch.setenv("STOP_AT", "14")
    monkeypatch.setenv("STOP_WITH", "2")
    with pytest.raises(KeyboardInterrupt):
        gated(3000, out="run")
    state = checkpoint("run")["callbacks"]["EvaluationGate"]
    assert state["scores"] and state["pinned"]["epoch"] < 14
    cli("run --resume run")
    monkeypatch.delenv("STOP_AT")
    best = checkpoint("run", "solved")["gate"]
    assert best == checkpoint(gated(3000), "solved")["gate"]

    cli("run --resume run --steps 6000 --model.lr 0 --data.filter_clip 0.7")
    assert 3 in [stage for step, stage in logged("run", "eval/gate_stage").items() if step > 3200]
    assert checkpoint("run", "solved")["gate"] == best


@pytest.mark.slow
def test_the_gate_opens_after_the_freeze():
    freeze = {"threshold": -1, "episode_limit": 100, "young_steps": 2500, "warmup_steps": 5000}
    run = gated(7168, others={"FilterFreeze": freeze}, data={"rollout_steps": 32})
    assert list(logged(run, "rollout/filter_stage").values())[:6] == [0, 0, 1, 1, 2, 2]
    assert min(logged(run, "eval/gate_stage")) == 5 * 1024
    saved = checkpoint(run)["filter"]
    assert (saved["frozen"], saved["count"]) == (True, 500 + 3 * 1024)
    assert saved["squares"][0] / saved["count"] == pytest.approx(1, abs=0.01)
    assert checkpoint(train(None, 8000, resume=run))["filter"] == saved

    borrowed = callbacks(FilterFreeze={"load_from": str(run / "checkpoints" / "last.ckpt")})
    assert checkpoint(train("probe_envs:FarFromZero-v0", 1, trainer=borrowed))["filter"] == saved


def test_a_poor_policy_keeps_the_filter_fading():
    trainer = callbacks(FilterFreeze={"threshold": 6, "young_steps": 0, "warmup_steps": 0})
    saved = checkpoint(train("probe_envs:Endless-v0", 384, data=SHORT, trainer=trainer))["filter"]
    assert (saved["frozen"], saved["count"]) == (False, 25)


@pytest.mark.parametrize(
    ("name", "message"),
    [("EvaluationGate", "no reward_threshold"), ("FilterFreeze", "no time limit")],
)
def test_a_missing_threshold_or_limit_is_refused_at_the_start(name, message):
    with pytest.raises(ValueError, match=message):
        train("probe_envs:Countdown-v0", 100, trainer=callbacks(**{name: {}}))


def test_episodes_that_never_end_certify_nothing():
    run = train("probe_envs:Probe", 1, trainer=callbacks(EvaluationGate={"target": 1}))
    assert summary(run)["status"] == "finished" and logged(run, "eval/gate_stage") == {1024: 0}
