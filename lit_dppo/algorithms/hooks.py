"""The base of the callbacks that work under both drivers."""

from typing import TYPE_CHECKING

from lightning.pytorch import Callback

if TYPE_CHECKING:
    from lit_dppo.algorithms.run import Run


class RunCallback(Callback):
    """Sees a Run, because under Fabric there is no Trainer to ask.

    Every hook runs on every rank, and callbacks take turns by `order`, lowest first.
    """

    order = 0

    def on_run_built(self, run: "Run") -> None:
        """Refuse bad settings here: no worker has started yet."""

    def on_run_start(self, run: "Run") -> None: ...

    def on_iteration_end(self, run: "Run") -> None: ...

    def on_run_end(self, run: "Run") -> None: ...

    def on_run_closed(self, run: "Run") -> None:
        """Also after a failure, when the other ranks may be gone."""
