"""A run folder stands for the best policy for its present task, on evidence."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from field_envs import Track
from forked import Forked
from helpers import QUICK, TINY, checkpoint, logged, train

import lit_dppo
from lit_dppo.analysis.curves import curve_of, read_scalars
from lit_dppo.callbacks.comparison import chance_of, leads
from lit_dppo.checkpoint.format import find_checkpoint
from lit_dppo.envs.seeds import Stream, derive_seed
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.redaction import redact
from lit_dppo.resume.task import is_same_task
from lit_dppo.rollout.messages import Episode

STILL = {"lr": 0, "epochs": 1, "hidden_sizes": [4], "optimizer": "adam"}
DIAL = f"{__name__}:Dial"
PERIODIC_SEEDS = [derive_seed(0, Stream.EVALUATION, index) for index in range(10)]


class Dial(Track):
    """One step, which pays the action. `luck` comes only in periodic evaluation, to low actions."""

    def __init__(self, luck=(0.0,), sign=1.0):
        self.luck = luck
        self.sign = sign

    def reset(self, *, seed=None, options=None):
        is_periodic = seed in PERIODIC_SEEDS
        self.bonus = self.luck[PERIODIC_SEEDS.index(seed) % len(self.luck)] if is_periodic else 0
        return super().reset(seed=seed)

    def step(self, action):
        reward = self.sign * float(action[0]) + self.bonus * (action[0] < 0.3)
        return self.observe(), reward, True, False, {}


class Script(lit_dppo.RunCallback):
    """After each iteration, makes the policy take the next of these actions."""

    def __init__(self, actions: list[float], interrupt_at: int = 0):
        self.actions = actions
        self.interrupt_at = interrupt_at

    def on_iteration_end(self, run):
        head = run.agent.network.actor.head
        with torch.no_grad():
            head.weight.zero_()
            head.bias.fill_(self.actions[run.progress.iteration - 1])
        if run.progress.iteration == self.interrupt_at:
            run.heard_signal = 2


def script(actions, *others, **options):
    arguments = {"actions": actions} | options
    return {"callbacks": [{"class_path": f"{__name__}.Script", "init_args": arguments}, *others]}


def scripted(actions, *others, **options):
    options = {"eval_every": 64, "trainer": script(actions, *others)} | options
    return train(DIAL, 64 * len(actions), model=STILL, data=TINY, **options)


def action_of(run):
    return pytest.approx(float(lit_dppo.load(run).act(np.float32([0]))[0]))


def files(run):
    return {path.stem for path in Path(run, "checkpoints").glob("*.ckpt")}


def test_the_paired_test_keeps_its_risk_and_sees_a_small_steady_lead():
    random = np.random.default_rng(0)
    assert 4 <= sum(chance_of(random.normal(size=10)) < 0.05 for _ in range(200)) <= 18
    starts = random.normal(0, 100, 10)
    ahead = leads([Episode(s + 1, 5) for s in starts], [Episode(s, 5) for s in starts])
    assert chance_of(ahead) < 0.005 and chance_of(-ahead) == chance_of(0 * ahead) == 1


def test_unstable_episodes_count_as_the_worst_and_endless_ones_by_their_rate():
    exploded = [Episode(1e9, 5, unstable=True), Episode(2, 5)]
    assert leads(exploded, [Episode(3, 5), Episode(1, 5)]).tolist() == [-2, 1]
    assert leads([Episode(1000, 1000, cut_off=True)], [Episode(5000, 5000)]) > 0
    assert leads([Episode(10, 10, cut_off=True)], [Episode(50, 50, cut_off=True)]) == 0


@pytest.mark.parametrize("driver", ["run", "fit"])
def test_an_earlier_policy_wins_where_it_is_better(driver, capsys):
    run = scripted([0.1, 0.9, 0.4], driver=driver)
    assert action_of(run) == 0.9 and files(run) == {"best", "last"}
    assert "policy of step 128" in capsys.readouterr().err
    assert logged(run, "eval/return")[192] == pytest.approx(0.4)
    assert logged(run, "eval/final_return") == {192: pytest.approx(0.9)}
    assert curve_of(read_scalars(run)).final == pytest.approx(0.9)  # what a sweep reports


def test_a_policy_that_was_lucky_in_every_evaluation_loses_on_fresh_episodes():
    run = scripted([0.1, 0.5, 0.6], env_kwargs={"luck": [5]})
    assert logged(run, "eval/return")[64] == pytest.approx(5.1)
    assert action_of(run) == 0.6


def test_luck_does_not_keep_later_policies_out_of_a_run_that_is_interrupted():
    trainer = script([0.1, 0.5, 0.6, 0.7, 0.8], interrupt_at=3)
    with pytest.raises(KeyboardInterrupt):
        scripted([0] * 5, env_kwargs={"luck": [50, -20]}, trainer=trainer, out="run")
    assert action_of("run") == 0.6 and action_of("run/checkpoints/peak.ckpt") == 0.1
    lit_dppo.train(resume="run")
    assert action_of("run") == 0.8 and files("run") == {"best", "last"}


def test_a_peak_that_noise_has_hidden_wins_in_the_end():
    run = scripted([0.9, 0.1, 0.2], env_kwargs={"luck": [20, -20]})
    assert action_of(run) == 0.9 and files(run) == {"best", "last"}


@pytest.mark.long
def test_every_rank_takes_part_in_the_choice():
    config = {"steps": 128, "eval_every": 64, "model": STILL, "trainer": script([0.9, 0.1, 0.2])}
    config["data"] = TINY | {"env": DIAL, "env_kwargs": {"luck": [20, -20]}, "workers": 0}
    Path("config.yaml").write_text(json.dumps(config))
    Forked("run --config config.yaml --devices 2 --out run").finish()
    Forked("run --resume run --steps 192").finish()
    assert action_of("run") == 0.9


def test_a_resume_keeps_the_best_of_the_same_task_and_sets_aside_that_of_another():
    actions = [0.9, 0.5, 0.2, 0.4]
    run = scripted(actions[:1], trainer=script(actions))
    lit_dppo.train(resume=run, steps=128)
    assert action_of(run) == 0.9
    lit_dppo.train(resume=run, steps=256, env_kwargs={"sign": -1})
    assert action_of(run) == 0.2 and lit_dppo.evaluate(run).mean == pytest.approx(-0.2)
    assert action_of(run / "checkpoints/best-until-128.ckpt") == 0.9
    assert action_of(run / "checkpoints/last-until-128.ckpt") == 0.5


def test_a_resume_without_evaluation_means_its_last_policy():
    run = scripted([0.5], trainer=script([0.5, 0.7]))
    lit_dppo.train(resume=run, eval_every=0)  # it has no steps left, so nothing is out of date
    assert files(run) == {"best", "last"}
    lit_dppo.train(resume=run, steps=128, eval_every=0)
    assert action_of(run) == 0.7 and files(run) == {"best-until-64", "last"}


@pytest.mark.parametrize(
    ("target", "kwargs", "name"),
    [(0.3, {}, "solved"), (0.8, {}, "best"), (None, {}, "best"), (0.3, {"sign": -1}, "best")],
)
def test_a_certificate_lasts_as_long_as_its_task_and_its_gate(target, kwargs, name):
    def gated(target):
        arguments = {"target": target, "screening_episodes": 2, "confirmation_episodes": 2}
        gates = [{"class_path": "lit_dppo.EvaluationGate", "init_args": arguments}]
        return script([0.5, 0.4], *(gates if target else []))

    run = scripted([0.5], trainer=gated(0.3))
    lit_dppo.train(resume=run, steps=128, env_kwargs=kwargs, trainer=gated(target))
    assert find_checkpoint(run).stem == name
    assert ("solved-until-64" in files(run)) == (name != "solved")
    assert logged(run, "eval/final_return")[128] == pytest.approx(lit_dppo.evaluate(run).mean)


def test_what_counts_as_another_task():
    def is_same(kwargs, **options):
        stored = EnvSpec.of("Env", {"mass": 1, "port": 1}, index_kwarg="port")
        spec = EnvSpec.of("Env", stored.kwargs | kwargs, index_kwarg="port", **options)
        return is_same_task({"env": vars(stored)}, spec)

    assert is_same({"port": 2, "render_mode": "human"}, exclusive=True, eval_kwargs={"mass": 1})
    assert not is_same({"mass": 2})
    assert not is_same({"max_episode_steps": 5})
    assert not is_same({}, eval_kwargs={"mass": 2})
    assert not is_same({}, wrappers=[gym.wrappers.ClipAction])


def test_arrays_count_by_their_contents_and_secrets_not_at_all():
    def spec(gain, key):
        return EnvSpec.of("Env", {"gain": np.array([gain]), "api_key": key})

    stored = {"env": redact(vars(spec(1.0, "made-up-1")))}
    assert is_same_task(stored, spec(1.0, "made-up-2"))
    assert not is_same_task(stored, spec(-1.0, "made-up-1"))


def test_another_task_with_no_steps_left_is_refused():
    run = scripted([0.5])
    with pytest.raises(ValueError, match="Raise --steps"):
        lit_dppo.train(resume=run, env_kwargs={"sign": -1})
    assert lit_dppo.evaluate(run).mean == pytest.approx(0.5)


@pytest.mark.slow
def test_a_mirror_that_is_resumed_with_another_task_means_that_tasks_policy(cli):
    data = {"num_envs": 8, "rollout_steps": 32}
    model = QUICK | {"hidden_sizes": [16], "lr": 0.01, "lr_schedule": "constant"}
    run = train("field_envs:Mirror-v0", 2048, data=data, model=model, eval_every=1024)
    assert lit_dppo.load(run).act(np.float32([0.8]))[0] > 0.3
    lit_dppo.train(resume=run, steps=8192, env_kwargs={"sign": -1, "fee": 0.5})
    assert lit_dppo.load(run).act(np.float32([0.8]))[0] < -0.3
    printed = cli(f"evaluate {run} --json")
    best = str(run / "checkpoints/best.ckpt")
    assert json.loads(printed.out)["checkpoint"] == best and best in cli(f"evaluate {run}").err
    assert -8 < json.loads(printed.out)["mean"] < -5
    assert best in cli(f"export {run} --to policy.pt2").out
    exported = torch.export.load("policy.pt2").module()
    assert exported(torch.tensor([[0.8]])) < -0.3


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_a_run_with_lucky_scores_is_no_worse_than_its_last_policy(seed):
    run = train("field_envs:Lucky-v0", 30_000, seed=seed, eval_every=2000)
    runs = [run, run / "checkpoints/last.ckpt"]
    chosen, last = lit_dppo.evaluate(runs, env="field_envs:Track-v0", episodes=100)
    assert chosen.mean > last.mean - 0.2
    assert checkpoint(run, "best")["progress"]["env_steps"] > 10_000
