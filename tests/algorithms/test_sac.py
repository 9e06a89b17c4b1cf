import math
from types import SimpleNamespace

import pytest
import torch
from gymnasium import spaces
from helpers import TINY, TINY_SAC, TINY_TD3, assert_same_weights, checkpoint, logged, train
from lightning.pytorch import Trainer
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.testing import assert_close

import lit_dppo
from lit_dppo.data.off_policy import ReplayBatch
from lit_dppo.envs.spaces.nested import space_to_plain
from lit_dppo.errors import UsageError
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.distributions import SquashedGaussian

ENV = "extra_envs:Drifting-v0"


def linear_architecture(actions):
    boxes = (space_to_plain(spaces.Box(-1, 1, (size,))) for size in (1, actions))
    return Architecture(*boxes, [], "relu", "squashed_gaussian")


def set_weights(layer, weights, biases):
    layer.load_state_dict({"weight": tensor(weights), "bias": tensor(biases)})


@pytest.mark.parametrize(("has_terminated", "next_bias"), [(False, 2), (True, 2 - 0.3 * (3 - 2))])
def test_the_loss_and_its_gradients_by_hand(has_terminated, next_bias):
    agent = lit_dppo.SAC(temperature_init=0.5, target_entropy=-1, actor_delay=1)
    agent.build(linear_architecture(1))
    agent.run = SimpleNamespace(progress=SimpleNamespace(updates=0))
    agent.load_learner_state({"lr_factor": 1, "has_terminated": has_terminated})
    network = agent.network
    network.value_scale.fill_(4)
    set_weights(network.actor.head, [[0.5], [0.0]], [0.0, 0.0])  # the log deviation is -1.5
    for critic, bias in zip([*network.critic, *network.target_critic], [0, 1, 3, 2], strict=True):
        set_weights(critic.head, [[1.0, 2.0]], [float(bias)])  # observation + 2 x action + bias
    one = tensor([1.0])
    batch = ReplayBatch(
        one[None], 0.25 * one[None], 8 * one, 0.9 * one, -one[None], one, one[None], 1
    )

    def draw(observation):
        action = math.tanh(0.5 * observation + math.exp(-1.5))
        return action, -0.5 - 0.5 * math.log(2 * math.pi) + 1.5 - math.log(1 - action**2)

    (action, log_prob), (next_action, next_log_prob) = draw(1), draw(-1)
    target = 8 / 4 + 0.9 * (-1 + 2 * next_action + next_bias + 0.5 * (1 - next_log_prob))
    critic_loss = (1.5 - target) ** 2 + (2.5 - target) ** 2
    actor_loss = 0.5 * log_prob - (1 + 2 * action)
    loss = agent.loss(batch)
    assert loss.item() == pytest.approx(critic_loss + actor_loss + math.log(0.5) * (1 - log_prob))

    loss.backward()
    for_mean = 0.5 * 2 * action - 2 * (1 - action**2)
    expected = [2 * (1.5 - target), 2 * (2.5 - target), for_mean, 1 - log_prob]
    biases = [module.head.bias.grad[0] for module in (*network.critic, network.actor)]
    assert_close(torch.stack([*biases, network.log_temperature.grad]), tensor(expected))


def test_log_probabilities_are_torchs_and_stay_finite_at_the_bounds():
    torch.manual_seed(0)
    distribution = SquashedGaussian(linear_architecture(3))
    outputs, noise = 0.2 * torch.randn(50, 6).double(), torch.randn(50, 3).double()
    actions, log_probs = distribution.reparameterized(outputs, noise)
    normal = Normal(outputs[:, :3], (3.5 * outputs[:, 3:].tanh() - 1.5).exp())
    assert_close(
        log_probs, TransformedDistribution(normal, TanhTransform()).log_prob(actions).sum(1)
    )
    assert distribution.reparameterized(1e3 * outputs.float(), noise.float())[1].isfinite().all()


@pytest.mark.parametrize(
    ("observations", "actions", "balance", "scales"),
    [
        (8, 2, True, (0.5, 2)),
        (8, 2, False, (1, 1)),
        (2, 8, True, (1, 1)),
        (99, 1, True, (1 / 8, 4)),
    ],
)
def test_critics_balance_actions_against_observations(observations, actions, balance, scales):
    boxes = (space_to_plain(spaces.Box(-1, 1, (size,))) for size in (observations, actions))
    agent = lit_dppo.SAC()
    agent.build(Architecture(*boxes, [], "relu", "squashed_gaussian", balance_inputs=balance))
    critic = agent.network.critic[0]
    set_weights(critic.head, [[1.0] * (observations + actions)], [0.0])
    value = critic(torch.ones(1, observations), torch.ones(1, actions))
    assert value.item() == pytest.approx(observations * scales[0] + actions * scales[1])


@pytest.mark.parametrize("driver", ["run", "fit"])
def test_weight_matrices_decay_in_their_own_updates(driver):
    class Still(lit_dppo.SAC):
        def loss(self, batch):
            return 0 * super().loss(batch)

    def weights(decay):
        settings = TINY_TD3 | {"lr": 0.01, "critic_lr": 0.02, "lr_schedule": "constant"}
        run = train(ENV, 112, driver, data=TINY, model=Still(**settings, weight_decay=decay))
        return checkpoint(run)["state_dict"], checkpoint(run)["progress"]["updates"]

    (first, _), (last, updates) = weights(0), weights(0.5)
    shares = {"actor": 0.995 ** (updates // 3), "critic": 0.99**updates}
    assert updates >= 12
    for name, weight in last.items():
        if (group := name.split(".")[1]) in shares:
            assert_close(weight, first[name] * (shares[group] if weight.ndim == 2 else 1))


def test_an_optimiser_of_your_own_takes_over_the_weight_decay():
    class Own(lit_dppo.SAC):
        def configure_optimizers(self):
            super().configure_optimizers()
            return torch.optim.SGD(self.parameters(), lr=0)

    first, last = (train(ENV, steps, data=TINY, model=Own(**TINY_TD3)) for steps in (1, 112))
    assert checkpoint(last)["progress"]["updates"] >= 12
    assert checkpoint(last)["hyper_parameters"]["weight_decay"] == 0
    head = "network.actor.head.weight"
    assert torch.equal(checkpoint(first)["state_dict"][head], checkpoint(last)["state_dict"][head])
    with pytest.raises(UsageError, match=r"model\.weight_decay needs the built-in"):
        train(ENV, 1, data=TINY, model=Own(**TINY_TD3, weight_decay=0.5))


def test_the_size_of_the_rewards_changes_nothing_but_the_values():
    runs = [train(ENV, 256, data=TINY | {"reward_scale": s}, model=TINY_SAC) for s in (1, 1024)]
    small, large = (checkpoint(run)["state_dict"] for run in runs)
    for name in ("network.value_scale", "network.reward_size"):
        small[name] *= 1024
    assert_same_weights(small, large)


@pytest.mark.parametrize(("target", "direction"), [(-20, -1), (20, 1)])
def test_the_temperature_steers_toward_the_target_entropy(target, direction):
    model = TINY_SAC | {"target_entropy": target, "lr_schedule": "constant", "temperature_lr": 0.1}
    run = train(ENV, 256, data=TINY, model=model)
    moved = checkpoint(run)["state_dict"]["network.log_temperature"].item() - math.log(0.01)
    assert moved == pytest.approx(
        direction * 0.1 * 16, rel=0.02
    )  # Adam's steps on the actor's turns
    assert logged(run, "train/temperature")


def test_fine_tuning_takes_its_own_rewards_and_temperature():
    source = train(ENV, 128, data=TINY, model=TINY_SAC)
    model = TINY_SAC | {"temperature_init": 0.5, "temperature_lr": 0, "gamma": 0.9}
    data = TINY | {"reward_min": -6, "reward_max": -6}
    weights = checkpoint(train(ENV, 128, data=data, model=model, init_from=source))["state_dict"]
    assert weights["network.value_scale"].item() == pytest.approx(6 * 10 / 3)
    assert weights["network.log_temperature"].exp().item() == pytest.approx(0.5)


@pytest.mark.parametrize("reward", [0, 1e-60])
def test_rewards_of_next_to_nothing_do_no_harm(reward):
    data = TINY | {"reward_min": reward, "reward_max": reward}
    weights = checkpoint(train(ENV, 128, data=data, model=TINY_SAC))["state_dict"]
    assert all(weight.isfinite().all() for weight in weights.values())


@pytest.mark.parametrize(
    ("env", "given", "steps"),
    [
        ("Pendulum-v1", {}, 1),  # steps of 0.05 s
        ("Humanoid-v5", {}, 2),  # 0.015 s
        ("Hopper-v5", {}, 3),  # 0.008 s
        (ENV, {}, 2),  # no dt
        ("Hopper-v5", {"n_step": 1}, 1),
    ],
)
def test_targets_span_more_steps_where_steps_are_short(env, given, steps):
    run = train(env, 64, data=TINY, model=TINY_SAC | given)
    assert checkpoint(run)["hyper_parameters"]["n_step"] == steps


def test_a_resume_keeps_the_n_step_that_it_is_not_given():
    run = train(ENV, 128, data=TINY, model=TINY_SAC | {"n_step": 3})
    model = lit_dppo.SAC(**{key: TINY_SAC[key] for key in TINY_SAC.keys() - {"class_path"}})
    trainer = Trainer(logger=False, enable_checkpointing=False, max_epochs=-1)
    rollouts = lit_dppo.RolloutData(ENV, steps=256, workers=0, **TINY)
    trainer.fit(model, rollouts, ckpt_path=run / "checkpoints" / "last.ckpt")
    assert model.settings.n_step == 3
