"""Callbacks that make ranks differ. Unlike a subclass of a model, they leave `run` on Fabric."""

import dataclasses
import time

import lit_dppo


class LopsidedKL(lit_dppo.RunCallback):
    """Only the second rank's own KL is beyond any target, from each iteration's third update."""

    updates = 0

    def on_run_start(self, run):
        loss = run.agent.loss

        def lopsided_loss(batch):
            self.updates += 1
            if run.ranks.rank == 1 and self.updates >= 3:
                batch.log_probs = batch.log_probs - 1
                batch = dataclasses.replace(batch)  # so this rank measures its KL later
            return loss(batch)

        run.agent.loss = lopsided_loss

    def on_iteration_end(self, run):
        self.updates = 0


class Hanging(lit_dppo.RunCallback):
    """The second rank never comes back from an update of the third iteration."""

    def on_run_start(self, run):
        loss = run.agent.loss

        def hanging_loss(batch):
            if run.ranks.rank == 1 and run.progress.iteration == 2:
                time.sleep(3600)
            return loss(batch)

        run.agent.loss = hanging_loss


class Failing(lit_dppo.RunCallback):
    """The second rank raises in its first update, while the first waits for its gradients."""

    def on_run_start(self, run):
        def failing_loss(batch):
            raise RuntimeError("a planted fault that mentions gloo")

        if run.ranks.rank == 1:
            run.agent.loss = failing_loss
