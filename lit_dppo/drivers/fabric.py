"""The `run` driver: the whole training loop, on Fabric."""

from typing import Any

from lightning.fabric import Fabric
from lightning.fabric.strategies import DDPStrategy

from lit_dppo.algorithms.run import Run

TRAINER_KEYS = (
    "accelerator",
    "devices",
    "num_nodes",
    "strategy",
    "precision",
    "logger",
    "callbacks",
)


class FabricDriver:
    def __init__(self, run: Run, options: dict[str, Any], distributed: bool) -> None:
        options = {key: value for key, value in options.items() if key != "callbacks"}
        options["loggers"] = options.pop("logger")
        if distributed:
            # Our buffers agree on every rank already.
            options["strategy"] = DDPStrategy(broadcast_buffers=False)
        self.run, self.fabric = run, Fabric(**options)

    def train(self) -> None:
        run, fabric, agent = self.run, self.fabric, self.run.agent
        fabric.launch()
        model = fabric.setup_module(agent)
        optimizer = agent.configure_optimizers()
        stepper: Any = fabric.setup_optimizers(optimizer)
        run.start(optimizer, fabric.loggers)

        while not run.over:
            run.begin_iteration()
            for index, batch in enumerate(run.dataset):  # collects a rollout first
                loss = model.training_step(batch, index)
                optimizer.zero_grad()
                fabric.backward(loss)  # DDP all-reduces the gradients here
                agent.on_before_optimizer_step(optimizer)
                stepper.step()
                agent.on_train_batch_end(loss, batch, index)
            run.end_iteration()  # and the callbacks take their turns

        run.finish()
        for logger in fabric.loggers:
            logger.finalize("success")
