"""The `run` driver: the whole training loop, on Fabric."""

import contextlib
import itertools
from typing import Any

import torch
from lightning.fabric import Fabric
from lightning.fabric.strategies import DDPStrategy
from lightning.fabric.wrappers import _FabricModule
from lightning.pytorch import LightningModule
from torch.optim import Optimizer

from lit_dppo.runtime.engine import Engine


class FabricDriver:
    """It calls no Lightning hook. `choice.py` gives a run that has any to the Trainer."""

    def __init__(self, engine: Engine, options: dict[str, Any], distributed: bool) -> None:
        unused = ("callbacks", "default_root_dir", "enable_progress_bar")  # the session has them
        options = {key: value for key, value in options.items() if key not in unused}
        options["loggers"] = options.pop("logger")
        if distributed:
            # Our buffers agree on every rank already.
            options["strategy"] = DDPStrategy(broadcast_buffers=False)
        # Fabric's own mixed precision does nothing with one rank, and rounds the batch with two.
        self._is_mixed = options.pop("precision", None) == "bf16-mixed"
        self.engine = engine
        self.fabric = Fabric(**options, precision="32-true")
        self.strategy = self.fabric.strategy

    def train(self) -> None:
        """Runs to the end, and leaves the model free for another driver."""
        self.fabric.launch()
        status = "failed"
        try:
            self._train(*self._set_up())
            status = "success"
        finally:
            for logger in self.fabric.loggers:
                logger.finalize(status)
            for module in self.engine.agent.modules():  # so that a Trainer can take it next
                if isinstance(module, LightningModule):
                    module._fabric = module._trainer = None

    def _set_up(self) -> tuple[_FabricModule, Optimizer]:
        engine = self.engine
        fabric = self.fabric
        agent = self.engine.agent
        engine.connect()
        engine.finish_network()
        if engine.resume:
            engine.resume.restore_weights_and_callbacks(agent, engine.run.callbacks)
        model = fabric.setup_module(agent)
        optimizer = agent.configure_optimizers()
        engine.take_optimizers([optimizer], [])
        engine.start(fabric.loggers, update_counts=lambda: [agent.global_step])
        wrapped = fabric.setup_optimizers(optimizer)
        assert isinstance(wrapped, Optimizer)
        return model, wrapped

    def _train(self, model: _FabricModule, optimizer: Optimizer) -> None:
        engine = self.engine
        autocast: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        if self._is_mixed:
            autocast = torch.autocast(self.fabric.device.type, torch.bfloat16, cache_enabled=False)
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        while not engine.run.over:
            engine.begin_iteration()
            indices = itertools.count()  # `enumerate` would hold on to the batch
            for batch in engine.minibatches():  # collects a rollout first
                with autocast:
                    loss = model.training_step(batch, next(indices))
                del batch  # or its pictures would still be held while the next is made
                for parameter in parameters:  # `zero_grad` takes five times as long
                    parameter.grad = None
                self.fabric.backward(loss)  # DDP all-reduces the gradients here
                engine.agent.prepare_gradients()
                optimizer.step()
                engine.end_update()
            engine.end_iteration()  # and the callbacks take their turns
            engine.close_iteration()
        engine.finish()
