"""A rank's tensor simulators: training's, and any second one for evaluation."""

import dataclasses

from lit_dppo.envs.seeds import keeping_globals, seed_globals
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.tensor.simulator import TensorSimulator

EVALUATION_COPIES = 64  # at most


@dataclasses.dataclass
class Simulators:
    """Each is built once, and again only after it has failed."""

    training: TensorSimulator
    second: TensorSimulator | None = None

    def rebuild_training(self, spec: EnvSpec, count: int, number: int) -> None:
        """The new one goes on with the curriculum of the old."""
        curriculum = self.training.curriculum.save()
        self.training.discard()
        self.training = self._open(spec, count, number)
        self.training.curriculum.load(curriculum)

    def open_second(self, spec: EnvSpec, number: int) -> TensorSimulator:
        """It is built on first use, with evaluation's kwargs."""
        if self.second is None or self.second.is_closed:
            with keeping_globals():
                seed_globals(0)
                count = min(self.training.count, EVALUATION_COPIES)
                self.second = self._open(spec.for_evaluation(), count, number)
        return self.second

    def discard_second(self) -> None:
        """After it has failed. The next evaluation builds another."""
        if self.second:
            self.second.discard()

    def close(self) -> None:
        """Closes both."""
        self.training.close()
        if self.second:
            self.second.close()

    def _open(self, spec: EnvSpec, count: int, number: int) -> TensorSimulator:
        device = str(self.training.device)
        return TensorSimulator(spec.make_batch(count, number, lambda: device), spec.name)
