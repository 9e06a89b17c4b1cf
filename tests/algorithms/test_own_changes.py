"""A researcher's changes to a loss take effect, and cost none of the bookkeeping."""

import dataclasses
import pickle

import pytest
import torch
from forked import Forked
from helpers import TINY, TINY_FLAGS, TINY_TD3, assert_same_result, checkpoint, logged, train
from torch.nn.utils import prune

import lit_dppo
from lit_dppo.algorithms import losses
from lit_dppo.errors import UsageError

ENV = "extra_envs:Drifting-v0"
SMALL = {"hidden_sizes": [8]}
MODELS = {"PPO": SMALL, "A2C": SMALL, "TD3": TINY_TD3, "SAC": TINY_TD3}


def trained(model_class, steps=128, **settings):
    name = model_class if isinstance(model_class, str) else model_class.stock_class().__name__
    return train(
        ENV, steps, data=TINY, model={"class_path": model_class, **MODELS[name] | settings}
    )


def weights(run, part):
    saved = checkpoint(run)["state_dict"]
    return torch.cat(
        [w.flatten() for name, w in saved.items() if name.startswith(f"network.{part}")]
    )


@pytest.mark.parametrize(
    ("algorithm", "function", "part"),
    [
        ("PPO", "clipped_policy_loss", "actor"),
        ("PPO", "value_loss", "critic.head"),
        ("A2C", "policy_gradient_loss", "actor"),
        ("TD3", "q_loss", "critic"),
        ("TD3", "deterministic_actor_loss", "actor"),
        ("SAC", "q_loss", "critic"),
        ("SAC", "soft_actor_loss", "actor"),
        ("SAC", "temperature_loss", "log_temperature"),
    ],
)
def test_an_edit_to_losses_py_is_what_trains(algorithm, function, part, monkeypatch):
    """A loss that is edited to zero leaves its weights where they began."""
    others = {"PPO": {"entropy_weight": 0, "bounds_weight": 0}, "SAC": {"weight_decay": 0}}
    quiet = others.get(algorithm, {})
    still = {"lr": 0} | ({"temperature_lr": 0} if algorithm == "SAC" else {})
    untrained = weights(trained(algorithm, **quiet | still), part)
    assert not torch.equal(weights(trained(algorithm, **quiet), part), untrained)
    original = getattr(losses, function)
    monkeypatch.setattr(losses, function, lambda *given: 0 * original(*given))
    assert torch.equal(weights(trained(algorithm, **quiet), part), untrained)


class OwnObjective(lit_dppo.PPO):
    def policy_loss(self, log_probs, batch):
        ratios = (log_probs - batch.log_probs).exp()
        centres = 1.0 if batch.start_ratios is None else batch.start_ratios
        return batch.mean(losses.clipped_policy_loss(ratios, batch.advantages, 0.2, centres))


class OwnWholeLoss(OwnObjective):
    def loss(self, batch):
        outputs, values = self.network(batch.observations)
        log_probs = self.network.actor.distribution.log_prob(outputs, batch.actions)
        value_loss = batch.mean(losses.value_loss(values, batch.returns, batch.values, None))
        return self.policy_loss(log_probs, batch) + value_loss


class WithASecondBatch(lit_dppo.PPO):
    def loss(self, batch):
        other = dataclasses.replace(batch, log_probs=batch.log_probs - 5)
        return 0 * super().loss(other) + super().loss(batch)


@pytest.mark.parametrize("settings", [{}, {"target_kl": 1e-9}], ids=["adaptive", "target"])
@pytest.mark.parametrize("model_class", [OwnObjective, OwnWholeLoss, WithASecondBatch])
def test_kl_control_outlasts_an_override(model_class, settings):
    settings = settings | {"entropy_weight": 0, "bounds_weight": 0, "optimizer": "adam"}
    ours = trained("PPO", 192, **settings)
    theirs = trained(model_class, 192, **settings)
    assert_same_result(ours, theirs, tolerance=1e-6)
    for tag in ("train/kl", "train/lr"):
        assert logged(theirs, tag) == pytest.approx(logged(ours, tag), rel=1e-3, abs=1e-9)
    if "target_kl" in settings:
        assert checkpoint(theirs)["global_step"] < 9
    else:
        assert checkpoint(theirs)["learner"]["lr_factor"] == pytest.approx(1.2**3)


@pytest.mark.parametrize("base", [lit_dppo.TD3, lit_dppo.SAC])
def test_off_policy_hooks_are_what_trains(base):
    class Pulled(base):
        def actor_loss(self, batch):
            actions, _ = self.network.actor(batch.observations)
            return batch.mean((actions + 0.5).square().sum(-1))

        def critic_loss(self, batch):
            values = [critic(batch.observations, batch.actions) for critic in self.network.critic]
            return batch.mean(sum((value - 2).square() for value in values))

    model = Pulled(**TINY_TD3 | {"lr": 0.03, "updates_per_step": 0.5, "optimizer": "adam"})
    run = train("probe_envs:Endless-v0", 320, data=TINY, model=model)
    observation = model.normalize([[0.0]])
    action, _ = model.network.actor(observation)
    assert action.item() == pytest.approx(-0.5, abs=0.05)
    assert model.network.critic[1](observation, action).item() == pytest.approx(2, abs=0.1)
    for tag in ("train/actor_loss", "train/critic_loss", "train/q"):
        assert logged(run, tag)


@pytest.mark.parametrize("algorithm", ["TD3", "SAC"])
def test_priorities_and_the_temperature_outlast_overrides(algorithm):
    class Retyped(getattr(lit_dppo, algorithm)):
        def critic_loss(self, batch):
            with torch.no_grad():
                targets = self._targets(batch)
            critics = self.network.critic
            errors = [critic(batch.observations, batch.actions) - targets for critic in critics]
            return batch.mean(batch.importance * sum(error.square() for error in errors))

        def actor_loss(self, batch):
            return super().actor_loss(batch)

    settings = {"priority_alpha": 0.8, "optimizer": "adam"}
    ours = trained(algorithm, 192, **settings)
    assert_same_result(ours, trained(Retyped, 192, **settings), tolerance=1e-5)
    [file] = ours.glob("checkpoints/resume-*.pkl")
    assert len(set(pickle.loads(file.read_bytes())["replay"]["priorities"])) > 50


def test_an_override_of_the_targets_is_honoured():
    class Constant(lit_dppo.TD3):
        def _targets(self, batch):
            return torch.full_like(batch.rewards, -3.0)

    model = Constant(**TINY_TD3 | {"lr": 0.03, "updates_per_step": 0.5})
    run = train("probe_envs:Endless-v0", 320, data=TINY | {"normalize_rewards": False}, model=model)
    assert lit_dppo.load(run).value([0.0]) == pytest.approx(-3, abs=0.2)


@pytest.mark.parametrize(
    ("algorithm", "hook", "right_one"),
    [
        ("SAC", "policy_loss", "actor_loss"),
        ("DDPG", "_critic_loss", "critic_loss"),
        ("PPO", "actor_loss", "policy_loss"),
        ("A2C", "critic_loss", "loss"),
    ],
)
def test_a_hook_that_the_algorithm_lacks_is_refused(algorithm, hook, right_one):
    mine = type("Mine", (getattr(lit_dppo, algorithm),), {hook: lambda self, *_: None})
    message = f"Mine defines {hook}, which {algorithm} never calls. Override {right_one} instead"
    with pytest.raises(UsageError, match=message):
        train(ENV, 64, model=mine)


CHANGES = {
    "pruning": lambda agent: prune.l1_unstructured(agent.network.critic.head, "weight", 0.5),
    "hook": lambda agent: agent.network.critic.register_forward_hook(lambda *seen: 2 * seen[2]),
    "objective": lambda agent: setattr(agent, "policy_loss", lambda log_probs, _: log_probs.mean()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_callbacks_change_to_a_stock_model_is_honoured(change):
    class Changing(lit_dppo.RunCallback):
        def on_run_start(self, run):
            CHANGES[change](run.agent)

    changed = train(ENV, 128, data=TINY, model=SMALL, trainer={"callbacks": [Changing()]})
    assert not torch.equal(weights(changed, "actor"), weights(trained("PPO"), "actor"))


def test_settings_hold_the_arguments_of_every_constructor():
    class Mixin:
        def __init__(self, share=0.25, **kwargs):
            super().__init__(**kwargs)

    class Leaf(Mixin, lit_dppo.PPO):
        def __init__(self, width, hidden_sizes=None, lr=0.5, **kwargs):
            super().__init__(hidden_sizes=hidden_sizes or [width], lr=lr / 100, **kwargs)

    model = Leaf(5, gamma=0.5)
    settings = model.settings
    assert (settings.width, settings.share, settings.gamma) == (5, 0.25, 0.5)
    assert settings.hidden_sizes == [5]
    run = lit_dppo.train(resume=train(ENV, 64, data=TINY, model=model), steps=128)
    assert checkpoint(run)["hyper_parameters"]["lr"] == 0.005
    assert Leaf.load_from_checkpoint(run / "checkpoints" / "last.ckpt").settings.lr == 0.005


def test_the_stock_actor_loss_leaves_the_critics_alone_in_an_own_loss():
    class Summed(lit_dppo.DDPG):
        def loss(self, batch):
            return self.critic_loss(batch) + self.actor_loss(batch)

    ours = train(ENV, 128, data=TINY, model={"class_path": "DDPG", **TINY_TD3})
    assert_same_result(ours, train(ENV, 128, data=TINY, model=Summed(**TINY_TD3)))


@pytest.mark.slow
def test_a_multiplier_and_a_cost_train_alike_on_one_rank_and_on_two(cli):
    line = f"run --env {ENV} --model extra_models.ConstrainedTD3 --steps 128 {TINY_FLAGS}"
    line += " --workers 0 --model.warmup_steps 64 --model.hidden_sizes [8]"
    cli(f"{line} --out one")
    Forked(f"{line} --devices 2 --out two").finish()
    assert checkpoint("two")["state_dict"]["multiplier"] != 1
    assert_same_result("one", "two", tolerance=1e-4)


def test_fine_tuning_brings_a_class_that_changes_only_the_loss():
    model = SMALL | {"class_path": "extra_models.PulledPPO", "goal": 0.25}
    tuned = train(None, 64, init_from=train(ENV, 64, data=TINY, model=model), data=TINY)
    assert checkpoint(tuned)["hyper_parameters"]["goal"] == 0.25
    assert logged(tuned, "train/pull")
