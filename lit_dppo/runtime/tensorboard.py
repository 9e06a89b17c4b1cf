"""The run folder's TensorBoard logger, and the hyperparameters that all loggers get."""

from collections.abc import Mapping

from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from tensorboard.compat.proto.summary_pb2 import Summary

from lit_dppo.redaction import redact
from lit_dppo.runtime.run import Run


class RunBoard(TensorBoardLogger):
    """Writes straight into the run folder."""

    def __init__(self, run: Run) -> None:
        # TensorBoard is told to drop what a killed run logged after its last checkpoint.
        purge_step = run.progress.env_steps + 1
        super().__init__(run.folder, "", "", default_hp_metric=False, purge_step=purge_step)

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """As one event. An event for each value would take a twentieth of a fast run."""
        values = [Summary.Value(tag=tag, simple_value=float(v)) for tag, v in metrics.items()]
        self.experiment._get_file_writer().add_summary(Summary(value=values), step)


def boards(run: Run) -> list[TensorBoardLogger]:
    """For text, histograms and clips, which only TensorBoard shows. Only the first rank has any."""
    return [logger for logger in run.metrics.loggers if isinstance(logger, TensorBoardLogger)]


def hyperparameters(run: Run) -> dict[str, bool | int | float | str]:
    """The model's and the data's settings, as loggers take them."""
    settings = {"algorithm": type(run.agent).__name__, **run.agent.settings, **run.data}
    return {
        name: value if isinstance(value, bool | int | float | str) else str(value)
        for name, value in redact(settings).items()
        if value is not None and name[0] != "_"
    }


def send_hyperparameters(run: Run) -> None:
    """The run folder's board gets them at the end instead, with the final score."""
    for logger in run.metrics.loggers:
        if not isinstance(logger, RunBoard):
            logger.log_hyperparams(hyperparameters(run))
            logger.save()
