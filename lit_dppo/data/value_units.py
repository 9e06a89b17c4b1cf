"""Reward centring (Naik et al. 2024) and scaling, which leave every policy's rank as it is."""

import dataclasses

import numpy as np


@dataclasses.dataclass
class ValueUnits:
    """The critics learn `(value - offset) / scale`, where the value is in the rewards' units.

    Attributes:
        offset: The value of a good early reward, were it paid for ever.
        scale: It differs from 1 only for DDPG and TD3. The others scale inside their networks.
        is_centered: Whether `offset` is final: rewards have varied, or an episode has terminated.
        reward_size: The root mean square of all centred rewards, which `scale` follows.
    """

    offset: float = 0.0
    scale: float = 1.0
    is_centered: bool = False
    reward_size: float = 0.0

    def center_on(self, rewards: np.ndarray, terminal: np.ndarray, gamma: float) -> None:
        """Chooses `offset` from early steps. Call it again while `is_centered` is false."""
        if gamma == 1 or terminal.any():  # a terminal state's zero is the natural level then
            self.is_centered = True
            return
        # With the mean alone, new states would look no better than known ones.
        level = float(rewards.mean() + rewards.std())
        self.is_centered = bool(np.ptp(rewards))
        # While every step only costs the same, values that sink where the policy has been are
        # all that drives it to explore.
        if self.is_centered or level > 0:
            self.offset = level / (1 - gamma)

    def rewards(self, rewards: np.ndarray, discounts: np.ndarray) -> np.ndarray:
        """The rewards that give such values. `discounts` are those of the value that follows.

        A terminal step, whose discount is 0, gives up the whole offset. So ending an episode is
        worth exactly what it was.
        """
        return (rewards - self.offset * (1 - discounts)) / self.scale

    def size(self, rewards: np.ndarray, terminal: np.ndarray, gamma: float) -> float:
        """The root mean square of single steps' rewards, once they are centred."""
        centered = rewards - self.offset * (1 - gamma * ~terminal)
        rounding = np.finfo(np.float32).eps * abs(self.offset) * (1 - gamma)
        return float(max(np.sqrt(np.square(centered).mean()), rounding))
