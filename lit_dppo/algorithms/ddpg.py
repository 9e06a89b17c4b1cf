"""DDPG (Lillicrap et al. 2016), and TD3 (Fujimoto et al. 2018) as settings of it."""

import dataclasses

import numpy as np
from torch import Tensor

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.off_policy import ActorQCritics, OffPolicyAgent
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.off_policy import ReplayBatch
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.networks.actor import Actor
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.messages import Snapshot
from lit_dppo.settings import FLAG, NOT_NEGATIVE, POSITIVE, Setting, takes_settings

_USUAL_REWARDS = (0.1, 10.0)  # the sizes that the default learning rate suits


class DeterministicActorCritics(ActorQCritics):
    """An actor, one or two Q critics, and a target network for each."""

    with_targets = ("actor", "critic")
    target_actor: Actor


@takes_settings()
class DDPG(OffPolicyAgent):
    """A deterministic actor that maximises a Q critic, learnt from replay.

    Noise is in the network's units, where the action bounds are -1 and 1.
    """

    class Settings(OffPolicyAgent.Settings):
        noise_min = Setting(POSITIVE, 0.05, "The exploration noise of the first environment.")
        noise_max = Setting(
            POSITIVE, 0.3, "That of the last. The others lie geometrically between."
        )
        twin_critics = Setting(
            FLAG, False, "Learn two critics, and bootstrap from the smaller.", fixed=True
        )
        target_noise = Setting(
            NOT_NEGATIVE, 0.0, "Noise on the target action, which smooths the critic."
        )
        target_noise_clip = Setting(NOT_NEGATIVE, 0.5, "The limit of that noise.")

    settings: Settings
    network: DeterministicActorCritics

    def actor_loss(self, batch: ReplayBatch) -> Tensor:
        """Minus the first critic's value of the actor's actions."""
        with self.network.frozen_critics():  # for an overridden `loss` too
            values = self.network.value(batch.observations)
        return batch.mean(losses.deterministic_actor_loss(values))

    def _targets(self, batch: ReplayBatch) -> Tensor:
        settings = self.settings
        network = self.network
        actions, _ = network.target_actor(batch.next_observations)
        if settings.target_noise:
            limit = settings.target_noise_clip
            noise = (settings.target_noise * batch.noise).clamp(-limit, limit)
            actions = (actions + noise).clamp(-1, 1)
        values = [critic(batch.next_observations, actions) for critic in network.target_critic]
        return losses.q_targets(batch.rewards, batch.discounts, values)

    def _update_units(self, rollout: Rollout) -> None:
        """Centres the rewards, and brings tiny or huge ones to the nearest usual size."""
        if not self.run.data.normalize_rewards:
            return
        units = self.buffer.units
        units.reward_size = self._centered_reward_size(rollout, units.reward_size)
        if units.is_centered and units.reward_size:
            units.scale = units.reward_size / float(np.clip(units.reward_size, *_USUAL_REWARDS))

    def with_exploration(self, snapshot: Snapshot) -> Snapshot:
        """Each environment gets Gaussian noise of its own size."""
        settings = self.settings
        count = self.buffer.width
        spread = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
        scales = settings.noise_min * (settings.noise_max / settings.noise_min) ** spread
        return dataclasses.replace(super().with_exploration(snapshot), noise_scales=scales)

    def actor_shape(self, facts: EnvFacts) -> dict[str, object]:
        """The actor has no distribution."""
        return super().actor_shape(facts) | {"distribution": "deterministic"}

    def make_network(self, architecture: Architecture) -> ActorQCritics:
        """One critic, or twins."""
        critics = 2 if self.settings.twin_critics else 1
        return DeterministicActorCritics(architecture, critics)


@takes_settings()
class TD3(DDPG):
    """DDPG with twin critics, delayed actor updates and target smoothing."""

    class Settings(DDPG.Settings):
        twin_critics = DDPG.Settings.twin_critics.with_default(True)
        actor_delay = DDPG.Settings.actor_delay.with_default(2)
        target_noise = DDPG.Settings.target_noise.with_default(0.2)
