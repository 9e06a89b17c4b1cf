"""Makes the checkpoints that Lightning itself writes into ones that load and resume."""

from pathlib import Path

from lightning.pytorch import Trainer
from lightning.pytorch.strategies import Strategy

from lit_dppo.checkpoint.experience import Experience, write_experience
from lit_dppo.checkpoint.format import Checkpoint
from lit_dppo.checkpoint.secrets import without_secrets
from lit_dppo.resume.restore import path_beside
from lit_dppo.runtime.engine import Engine


class TrainerSaving:
    """Stays on the strategy after the fit, for a later `trainer.save_checkpoint`.

    Only checkpoints of the last iteration get the environments and the replay beside them, as
    ModelCheckpoint saves after every one.
    """

    def __init__(self, engine: Engine, strategy: Strategy) -> None:
        self._engine = engine
        self._strategy = strategy
        self._paths: list[Path] = []  # saved since the last iteration ended
        self._experience: Experience | None = None
        self._early: list[Path] = []  # saved inside an iteration
        self.in_iteration = False
        vars(strategy).update(save_checkpoint=self._save, remove_checkpoint=self._remove)

    def between_iterations(self) -> None:
        """Checkpoints from now on are of a whole iteration."""
        self._paths.clear()
        self.in_iteration = False

    def complete_early_saves(self, trainer: Trainer) -> None:
        """One from inside an iteration lacks its other updates, so it is written again."""
        while self._early:
            trainer.save_checkpoint(self._early.pop())

    def at_the_end(self) -> None:
        """Writes the environments and the replay beside the last iteration's checkpoints."""
        if self._experience is None:
            self._experience = self._engine.gather_experience()
            self._write_experience()

    def _save(
        self, checkpoint: Checkpoint, filepath: str | Path, storage_options: object = None
    ) -> None:
        strategy = self._strategy
        engine = self._engine
        is_ours = strategy.lightning_module is engine.agent and "state_dict" in checkpoint
        if is_ours:
            described = engine.checkpoints.describe(engine.run)
            checkpoint = without_secrets(engine.checkpoints.on_cpu(checkpoint) | described)
        type(strategy).save_checkpoint(strategy, checkpoint, filepath, storage_options)
        if is_ours and "optimizer_states" in checkpoint:
            (self._early if self.in_iteration else self._paths).append(Path(filepath))
            self._write_experience()

    def _remove(self, filepath: str | Path) -> None:
        type(self._strategy).remove_checkpoint(self._strategy, filepath)
        self._early = [path for path in self._early if path != Path(filepath)]
        path_beside(Path(filepath)).unlink(missing_ok=True)

    def _write_experience(self) -> None:
        while self._experience and self._paths:
            path = self._paths.pop()
            if self._engine.run.is_first_rank and path.is_file():
                write_experience(self._experience, path_beside(path))
