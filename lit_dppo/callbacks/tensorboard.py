"""For what only TensorBoard can show: text, histograms and clips."""

from lightning.pytorch.loggers import TensorBoardLogger

from lit_dppo.algorithms.run import Run


def boards(run: Run) -> list[TensorBoardLogger]:
    """The run's TensorBoard loggers. Only the first rank has any."""
    return [logger for logger in run.metrics.loggers if isinstance(logger, TensorBoardLogger)]
