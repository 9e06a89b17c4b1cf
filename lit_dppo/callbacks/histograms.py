"""Weight histograms in TensorBoard."""

from lit_dppo.runtime.run import Run, RunCallback
from lit_dppo.runtime.tensorboard import boards
from lit_dppo.settings import BaseSettings, Setting, takes_settings, whole


@takes_settings(positional=1)
class WeightHistograms(RunCallback):
    """Logs a histogram of each parameter under `weights/`."""

    class Settings(BaseSettings):
        section = "WeightHistograms"

        every = Setting(whole(1), 50_000, "Environment steps between them.")

    def __init__(self, **settings: object) -> None:
        self._settings = self.Settings.of(settings)
        self.every = self._settings.every
        self._due = 0

    def on_iteration_end(self, run: Run) -> None:
        """Logs them, if they are due."""
        steps = run.progress.env_steps
        if steps < self._due:
            return
        self._due = steps + self.every
        for board in boards(run):
            for name, parameter in run.agent.network.named_parameters():
                if parameter.requires_grad:
                    board.experiment.add_histogram(f"weights/{name}", parameter.detach(), steps)
