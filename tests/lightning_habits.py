"""Models and callbacks as a Lightning user writes them."""

import collections
import itertools

import numpy as np
import torch
from extra_models import Residual
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

import lit_dppo

CALLS = collections.Counter()
ONCE = ("setup", "on_fit_start", "on_train_start", "on_train_end", "on_fit_end", "teardown")
EACH_ITERATION = ("on_train_epoch_start", "on_train_epoch_end")
EACH_UPDATE = (
    *("on_train_batch_start", "on_before_zero_grad", "on_before_backward", "on_after_backward"),
    *("on_before_optimizer_step", "on_train_batch_end"),
)


def overriding(base, *hooks):
    """A subclass whose hooks count their calls, and never call super()."""

    def counting(hook):
        return lambda self, *arguments, **options: CALLS.update([hook])

    name = f"{base.__name__}_{hooks[0] if len(hooks) == 1 else 'all'}"
    globals()[name] = type(name, (base,), {hook: counting(hook) for hook in hooks})
    return globals()[name]


class Remembering(lit_dppo.PPO):
    iterations_seen = 0

    def on_train_epoch_end(self):
        self.iterations_seen += 1

    def on_save_checkpoint(self, checkpoint):
        checkpoint["iterations_seen"] = self.iterations_seen

    def on_load_checkpoint(self, checkpoint):
        self.iterations_seen = checkpoint["iterations_seen"]


class BatchCounter(Callback):
    batches = 0

    def on_train_batch_end(self, *_):
        self.batches += 1

    def state_dict(self):
        return {"batches": self.batches}

    def load_state_dict(self, state_dict):
        self.batches = state_dict["batches"]


class RankNoter(Callback):
    def __init__(self, prefix):
        self.prefix = prefix

    def on_train_end(self, trainer, module):
        torch.save(module.state_dict(), f"{self.prefix}{trainer.global_rank}.pt")


class WithHalvingAdamW:
    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)]


class HalvingPPO(WithHalvingAdamW, lit_dppo.PPO):
    pass


class HalvingTD3(WithHalvingAdamW, lit_dppo.TD3):
    pass


class HalvingOursPPO(lit_dppo.PPO):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.5**epoch)
        return {"optimizer": optimizer, "lr_scheduler": scheduler}


class HalvingByHandPPO(lit_dppo.PPO):
    def on_train_epoch_end(self):
        for group in self.optimizers().param_groups:
            group["lr"] = 0.01 * 0.5 ** (self.current_epoch + 1)


class AdamWPPO(lit_dppo.PPO):
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


class ManualPPO(AdamWPPO):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        optimizer = self.optimizers()
        optimizer.zero_grad()
        self.manual_backward(self.loss(batch))
        optimizer.step()


class OneCyclePPO(lit_dppo.PPO):
    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        updates = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=updates)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class LoggingPPO(lit_dppo.PPO):
    """Logs the iteration's number in three ways."""

    def loss(self, batch):
        self.log("by_epoch", float(self.current_epoch), on_step=False, on_epoch=True, batch_size=1)
        self.log("by_step", float(self.current_epoch))
        return super().loss(batch)

    def on_train_epoch_end(self):
        self.log("at_the_end", float(self.current_epoch))


class Notebook(Logger):
    """Takes what a W&B logger takes, and keeps it in this process."""

    name, version = "notebook", 0
    hyperparameters, rows = {}, []

    def log_hyperparams(self, params):
        self.hyperparameters.update(params)

    def log_metrics(self, metrics, step=None):
        self.rows.append((step, metrics))


class Scout(lit_dppo.RunCallback):
    """Plays, logs and saves after the second iteration, and stops after the third."""

    def on_iteration_end(self, run):
        if run.progress.iteration == 2:
            run.log({"scout/length": sum(episode.length for episode in run.play([1, 2]))})
            run.save("scouted")
        if run.progress.iteration == 3:
            run.stop()


def residual_trunk(model):
    actor = model.network.actor
    actor.trunk = Residual(model.architecture.observations.size, actor.feature_size)


class ResidualInSetup(lit_dppo.PPO):
    def setup(self, stage):
        residual_trunk(self)


class OtherActivation(lit_dppo.PPO):
    """Its weights have the stock names and shapes."""

    def configure_model(self):
        self.network.actor.trunk.dense.activation = torch.sin


class HookedHead(lit_dppo.PPO):
    def configure_model(self):
        self.network.actor.head.register_forward_hook(lambda _, inputs, outputs: outputs + 0.3)


class ChangedTooLate(lit_dppo.PPO):
    def on_train_epoch_end(self):
        self.network.actor.trunk.dense.activation = torch.sin


class DifferentEachTime(lit_dppo.PPO):
    shifts = itertools.cycle([1, 2, 4, 8, 16])

    def configure_model(self):
        shift = next(self.shifts)
        self.network.actor.head.register_forward_hook(lambda _, inputs, outputs: outputs + shift)


class CosinePPO(lit_dppo.PPO):
    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs)
        return [optimizer], [schedule]


class NumpySchedulePPO(lit_dppo.PPO):
    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda e: np.exp(-e))]


class BiasedTD3(lit_dppo.TD3):
    def configure_model(self):
        torch.nn.init.constant_(self.network.actor.head.bias, 0.7)


class HookedScout(lit_dppo.RunCallback):
    def on_train_start(self, trainer, pl_module):
        CALLS["on_train_start"] += 1


class LazyPPO(lit_dppo.PPO):
    def configure_model(self):
        self.network.actor.trunk = torch.nn.LazyLinear(self.network.actor.feature_size)
