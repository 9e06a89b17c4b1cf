"""The pool of a tensor simulator: one inline worker for each rank."""

from collections.abc import Callable

import numpy as np
import torch

from lit_dppo.envs.tensor.curriculum import State
from lit_dppo.errors import RunError
from lit_dppo.rollout.messages import Job
from lit_dppo.rollout.pool import Handle, InlineHandle, Pool, WorkerFault
from lit_dppo.rollout.tensor.simulators import Simulators
from lit_dppo.rollout.tensor.worker import TensorWorker


class TensorPool(Pool):
    """Its worker takes over the simulators that the spaces were read from."""

    def __init__(
        self,
        job: Job,
        simulators: Simulators,
        device: torch.device,
        is_interrupted: Callable[[], bool],
    ) -> None:
        super().__init__([job], step_timeout=np.inf)
        self._simulators = simulators
        self._device = device
        self._is_interrupted = is_interrupted

    def launch(self, index: int) -> Handle:
        """A worker that replaces a failed one finds the simulators closed, and builds them anew."""
        return InlineHandle(
            lambda job: TensorWorker(job, self._simulators, self._device, self._is_interrupted)
        )

    def save_curriculum(self) -> State:
        """That of training's simulator."""
        return self._simulators.training.curriculum.save()

    def restore_curriculum(self, state: State) -> None:
        """Episodes begin anew, on the terrain that it says."""
        self._send(0, "restore_curriculum", state)
        self._answers()

    def _report(self, index: int, fault: WorkerFault, in_a_row: int) -> None:
        spec = self.jobs[index].spec
        if spec.exclusive:
            advice = "With data.exclusive it is not built again, so resume the run."
            raise RunError(f"{spec.name} {fault}. {advice}") from None
        super()._report(index, fault, in_a_row)
