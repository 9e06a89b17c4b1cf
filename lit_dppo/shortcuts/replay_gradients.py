"""The losses of DDPG, TD3 and SAC together with their gradients, worked out without autograd.

A run compares each with its twin in `algorithms` before it relies on this one.
"""

import collections
import math
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_dppo.networks.architecture import LOG_STD_MIDDLE, LOG_STD_REACH
from lit_dppo.shortcuts.backpropagation import Gradients, Pass, Weights, as_loss
from lit_dppo.shortcuts.halves import side_by_side

_FIELDS = "observations actions rewards discounts next_observations importance noise".split()  # noqa: SIM905


class _Share:
    """What some rows of a minibatch add to the loss, to its gradients and to the figures."""

    loss = 0.0

    def __init__(self, agent: Any, networks: Any, batch: Any, rows: slice) -> None:
        self.agent, self.networks, self.weight = agent, networks, np.float32(batch.weight)
        self.batch = SimpleNamespace(**{n: getattr(batch, n).numpy()[rows] for n in _FIELDS})
        self.fraction = len(self.batch.rewards) / len(batch.rewards)
        self.gradients: Gradients = []
        self.figures: dict[str, Any] = {}

    def fit_critics(self, targets: np.ndarray, value_scale: float = 1.0) -> None:
        batch, errors = self.batch, []
        for weights in self.networks.critic:
            critic = Pass(weights, batch.observations, batch.actions)
            errors.append(critic.outputs[:, 0] - targets)
            weighted = self.weight * batch.importance * errors[-1]
            self.loss += weighted @ errors[-1]
            self.gradients += critic.gradients(2 * weighted[:, None])
        self.errors = errors[0]
        q = self.mean(errors[0] + targets) * value_scale
        self.figures |= {"critic_loss": self.loss, "q": q}

    def next_values(self, actions: np.ndarray) -> np.ndarray:
        following, critics = self.batch.next_observations, self.networks.target_critic
        return np.min([Pass(weights, following, actions).outputs[:, 0] for weights in critics], 0)

    def mean(self, per_sample: np.ndarray) -> Any:
        return per_sample.sum() * self.weight


class DeterministicShare(_Share):
    def judge_critics(self) -> None:
        batch, settings = self.batch, self.agent.settings
        actions = np.tanh(Pass(self.networks.target_actor, batch.next_observations).outputs)
        if settings.target_noise:
            limit = settings.target_noise_clip
            noise = (settings.target_noise * batch.noise).clip(-limit, limit)
            actions = (actions + noise).clip(-1, 1)
        self.fit_critics(batch.rewards + batch.discounts * self.next_values(actions))

    def judge_actor(self) -> None:
        actor = Pass(self.networks.actor, self.batch.observations)
        actions = np.tanh(actor.outputs)
        critic = Pass(self.networks.critic[0], self.batch.observations, actions)
        for_actions = critic.for_actions(np.full_like(critic.outputs, -self.weight))
        self.gradients += actor.gradients(for_actions * (1 - actions * actions))
        self.figures["actor_loss"] = -self.mean(critic.outputs)
        self.loss += self.figures["actor_loss"]


class SoftShare(_Share):
    def judge_critics(self) -> None:
        batch, network = self.batch, self.agent.network
        draw = _Draw(self.networks.actor, batch.next_observations, batch.noise)
        surplus, scale = -draw.log_probs - self.agent._target_entropy, float(network.value_scale)
        values = self.next_values(draw.actions) + math.exp(network.log_temperature) * surplus
        self.fit_critics(batch.rewards / scale + batch.discounts * values, scale)

    def judge_actor(self) -> None:
        observations, log_temperature = self.batch.observations, self.agent.network.log_temperature
        temperature = math.exp(log_temperature)
        draw = _Draw(self.networks.actor, observations, self.batch.noise)
        first, second = (Pass(each, observations, draw.actions) for each in self.networks.critic)
        for_first = -self.weight * (first.outputs <= second.outputs)
        for_actions = first.for_actions(for_first) + second.for_actions(-self.weight - for_first)
        self.gradients += draw.gradients(for_actions, float(self.weight) * temperature)

        entropy, share = -self.mean(draw.log_probs), self.weight * len(observations)
        actor_loss = -self.mean(np.minimum(first.outputs, second.outputs)) - temperature * entropy
        surplus = entropy - share * self.agent._target_entropy
        surplus *= bool(self.agent.settings.temperature_lr)
        self.gradients.append((log_temperature, np.array(surplus, np.float32)))
        self.loss += actor_loss + float(log_temperature) * surplus
        self.figures |= {"actor_loss": actor_loss, "entropy": entropy}
        self.figures["temperature"] = temperature * self.fraction


class _Draw:
    """The twin of `SquashedGaussian.reparameterized`."""

    def __init__(self, weights: Weights, observations: np.ndarray, noise: np.ndarray) -> None:
        self._actor, size = Pass(weights, observations), noise.shape[1]
        self._spread = np.tanh(self._actor.outputs[:, size:])
        log_std = LOG_STD_MIDDLE + LOG_STD_REACH * self._spread
        self._offsets = np.exp(log_std) * noise
        drawn = self._actor.outputs[:, :size] + self._offsets
        self.actions, sizes = np.tanh(drawn), np.abs(drawn)
        log_slopes = 2 * (math.log(2) - sizes - np.log1p(np.exp(-2 * sizes)))
        log_densities = -0.5 * (noise * noise + math.log(2 * math.pi)) - log_std
        self.log_probs = np.einsum("ij->i", log_densities - log_slopes)

    def gradients(self, for_actions: np.ndarray, for_log_probs: float) -> Gradients:
        for_drawn = for_actions * (1 - self.actions**2) + 2 * for_log_probs * self.actions
        for_log_std = for_drawn * self._offsets - for_log_probs
        for_spread = for_log_std * LOG_STD_REACH * (1 - self._spread**2)
        return self._actor.gradients(np.concatenate([for_drawn, for_spread], axis=1))


def weights_of(network: Any, activation: str) -> SimpleNamespace:
    """With the names that they have in `network`."""
    found: dict[str, Any] = {}
    for name, child in network.named_children():
        is_list = isinstance(child, torch.nn.ModuleList)
        weights = [Weights(module, activation) for module in (child if is_list else [child])]
        found[name] = weights if is_list else weights[0]
    return SimpleNamespace(**found)


def loss(
    agent: Any, networks: Any, batch: Any, actors_turn: bool, in_halves: bool = False
) -> tuple[Tensor, dict[str, Tensor], Tensor]:
    """A loss whose `backward` hands over the gradients, figures to record, and the TD errors."""

    def judge(rows: slice) -> _Share:
        share = agent._direct_share(agent, networks, batch, rows)
        with torch.no_grad(), np.errstate(all="ignore"):  # divergence is reported afterwards
            share.judge_critics()
            if actors_turn:
                share.judge_actor()
        return share

    middle = len(batch.rewards) // 2
    halves = slice(middle), slice(middle, None)
    first, *others = side_by_side(judge, *halves) if in_halves and middle else [judge(slice(None))]
    figures = collections.Counter(first.figures)
    for other in others:
        figures.update(other.figures)
        for (_, gradient), (_, more) in zip(first.gradients, other.gradients, strict=True):
            gradient += more
    errors = np.concatenate([share.errors for share in (first, *others)])
    total = sum(share.loss for share in (first, *others))
    return *as_loss(total, first.gradients, dict(figures)), torch.from_numpy(errors)
