"""Opt-in changes to what the learner sees. Logged and evaluated returns stay raw."""

import dataclasses

from torch import Tensor


@dataclasses.dataclass(frozen=True)
class Shaping:
    """The `data.reward_*` settings, and how the end of an episode is bootstrapped."""

    scale: float = 1.0
    minimum: float | None = None
    maximum: float | None = None
    timeout_reward: float | None = None
    bootstrap_finish: bool = False
    final_minimum: float | None = None

    def at(self, fraction_done: float) -> "Shaping":
        """With the reward floor that applies at this point of the run."""
        if self.minimum is None or self.final_minimum is None:
            return self
        floor = self.minimum + fraction_done * (self.final_minimum - self.minimum)
        return dataclasses.replace(self, minimum=floor, final_minimum=None)

    def apply(
        self, rewards: Tensor, terminated: Tensor, truncated: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The shaped rewards, and the steps after which no value is bootstrapped."""
        shaped = self.scale * rewards
        if self.minimum is not None or self.maximum is not None:
            shaped = shaped.clamp(self.minimum, self.maximum)
        terminal = terminated & ~(rewards > 0) if self.bootstrap_finish else terminated
        if self.timeout_reward is not None:
            timed_out = truncated & ~terminated
            shaped = shaped.masked_fill(timed_out, self.timeout_reward)
            terminal = terminal | timed_out
        return shaped, terminal
