"""Weight histograms in TensorBoard."""

from lit_dppo.algorithms.hooks import RunCallback
from lit_dppo.algorithms.run import Run
from lit_dppo.callbacks.tensorboard import boards
from lit_dppo.settings import checked


class WeightHistograms(RunCallback):
    """Logs a histogram of each parameter under `weights/`.

    Args:
        every: Environment steps between them.
    """

    def __init__(self, every: int = 50_000) -> None:
        self.every = checked("WeightHistograms", {"every": every})["every"]
        self._due = 0

    def on_iteration_end(self, run: Run) -> None:
        steps = run.progress.env_steps
        if steps < self._due:
            return
        self._due = steps + self.every
        for board in boards(run):
            for name, parameter in run.agent.network.named_parameters():
                if parameter.requires_grad:
                    board.experiment.add_histogram(f"weights/{name}", parameter.detach(), steps)
