"""The LightningModule that every algorithm extends."""

import collections
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from lit_dppo.algorithms.optimizers import Adam, clip_gradients
from lit_dppo.algorithms.run import Run
from lit_dppo.algorithms.soap import Soap
from lit_dppo.data.collector import Collector
from lit_dppo.data.dataset import IterationDataset
from lit_dppo.data.module import RolloutData
from lit_dppo.deploy.checkpoint import Checkpoint, check_format
from lit_dppo.envs import naming
from lit_dppo.envs.spaces import space_to_plain
from lit_dppo.envs.spec import EnvFacts
from lit_dppo.errors import UsageError
from lit_dppo.networks.actor_critic import build_network, numpy_weights
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.layers import Dense
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.messages import Snapshot
from lit_dppo.settings import checked

_SHARED_SHAPE = (
    "hidden_sizes",
    "activation",
    "encoder",
    "encoder_kwargs",
    "actor_keys",
    "critic_keys",
)


class Agent(LightningModule):
    """Settings that all algorithms have.

    Args:
        hidden_sizes: Widths of the dense layers, in the actor and in the critic.
        activation: `tanh`, `relu`, `leaky_relu` or `silu`.
        encoder: What comes before the dense layers: `conv1d`, or an `nn.Module` class (or
            `module.Class`). It is given the flat observation's size, if it takes an argument.
        encoder_kwargs: Further arguments of that class.
        actor_keys: The keys of a Dict observation that the actor reads. The default is all.
        critic_keys: The same for the critic.
        gamma: The discount.
        lr: The learning rate.
        critic_lr: The critic's learning rate, if it differs.
        lr_schedule: `linear` falls to zero over the run; `constant` does not.
        optimizer: `adam`, `amsgrad`, `rmsprop` or `soap`, which learns more from each sample and
            takes longer per update.
        max_grad_norm: The actor's and the critic's gradients are each clipped to this norm.
        compile: Pass the dense layers through `torch.compile`. It needs a C++ compiler, and
            replaces PPO's own quick route for small networks.
    """

    default_num_envs, default_rollout_steps, default_steps = 16, 128, 1_000_000
    network: Any

    def __init__(
        self,
        *,
        hidden_sizes: Sequence[int] = (64, 64),
        activation: str = "tanh",
        encoder: str | type | None = None,
        encoder_kwargs: dict[str, Any] | None = None,
        actor_keys: list[str] | None = None,
        critic_keys: list[str] | None = None,
        gamma: float = 0.99,
        lr: float = 1e-3,
        critic_lr: float | None = None,
        lr_schedule: str = "linear",
        optimizer: str = "adam",
        max_grad_norm: float | None = 1.0,
        compile: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)  # the subclasses' arguments too
        self.settings: Any = self.hparams
        self.settings.update(checked("model", self.settings))
        if isinstance(encoder, type):
            self.settings["encoder"] = naming.remember(encoder)
        self.lr_factor = 1.0
        self.run: Run | None = None
        self._recorded: dict[str, list[Tensor]] = collections.defaultdict(list)
        self._loaded: Checkpoint | None = None

    # What an algorithm defines

    def network_shape(self, facts: EnvFacts) -> dict[str, Any]:
        """The fields of `Architecture` that are the algorithm's own."""
        raise NotImplementedError

    def make_dataset(self, collector: Collector) -> IterationDataset:
        raise NotImplementedError

    def loss(self, batch: Any) -> Tensor:
        """The one summed loss of a minibatch. Override it to change what is learnt."""
        raise NotImplementedError

    def resting_groups(self) -> Sequence[str]:
        """Which of `actor` and `critic` sit out the update that is under way."""
        return ()

    def take_snapshot(self, version: int, filter: Filter) -> Snapshot:
        return Snapshot(version, numpy_weights(self.network.actor), filter)

    def adapt(self, metrics: dict[str, float]) -> None:
        """Called after each iteration, with the same recorded means on every rank."""

    def record(self, **values: Tensor) -> None:
        """Log each scalar's mean over the iteration as `train/<name>`, under either driver."""
        for name, value in values.items():
            self._recorded[name].append(value.detach())

    # What a Run asks of it

    def describe(self, facts: EnvFacts) -> Architecture:
        shape = {name: self.settings[name] for name in _SHARED_SHAPE} | self.network_shape(facts)
        spaces = (space_to_plain(facts.observation_space), space_to_plain(facts.action_space))
        architecture = Architecture(*spaces, **shape)
        architecture.check()
        return architecture

    def build(self, architecture: Architecture, seed: int = 0) -> None:
        self.architecture = architecture
        self.network = build_network(architecture, seed)
        if self.settings.compile:
            for module in self.network.modules():
                if isinstance(module, Dense):
                    module.compile()

    def take_recorded(self) -> dict[str, float]:
        means = {
            n: torch.stack(values).float().mean().item() for n, values in self._recorded.items()
        }
        self._recorded.clear()
        return means

    # Lightning's hooks. The Fabric loop calls the same ones.

    def setup(self, stage: str) -> None:
        if self.run is None or self.run.closed:  # a user's own Trainer
            trainer: Any = self.trainer
            if not isinstance(trainer.datamodule, RolloutData):
                raise UsageError("pass a lit_dppo.RolloutData as the datamodule of Trainer.fit")
            self.run = Run.in_trainer(self, trainer)

    def configure_optimizers(self) -> Optimizer:
        actor = list(self.network.actor.parameters())
        taken = set(actor)  # a subclass's own parameters learn with the critic
        others = [p for p in self.parameters() if p.requires_grad and p not in taken]
        groups = [{"name": "actor", "params": actor}, {"name": "critic", "params": others}]
        if self.settings.optimizer == "rmsprop":
            return torch.optim.RMSprop(groups, eps=1e-5, foreach=True)
        if self.settings.optimizer == "soap":
            return Soap(groups, betas=(0.9, 0.99), eps=1e-5, fused=True)
        amsgrad = self.settings.optimizer == "amsgrad"
        return Adam(groups, eps=1e-5, amsgrad=amsgrad, fused=True)

    def on_train_start(self) -> None:
        assert self.run is not None
        self.run.start(self.trainer.optimizers[0], self.trainer.loggers)
        self.trainer.should_stop |= self.run.over

    def on_train_epoch_start(self) -> None:
        assert self.run is not None
        self.run.begin_iteration()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self.loss(batch)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        assert self.run is not None
        self.run.progress.updates += 1
        resting = self.resting_groups()
        for group in optimizer.param_groups:
            if group["name"] in resting:
                for parameter in group["params"]:
                    parameter.grad = None  # with zeros, Adam's momentum would still move it
            elif self.settings.max_grad_norm is not None:
                clip_gradients(group["params"], self.settings.max_grad_norm)

    def on_train_epoch_end(self) -> None:
        assert self.run is not None
        self.run.end_iteration()
        # For stock callbacks that monitor a metric. The loggers have theirs already.
        latest = {name: torch.tensor(value) for name, value in self.run.metrics.latest.items()}
        self.trainer.callback_metrics.update(latest)
        self.trainer.should_stop |= self.run.over

    def on_train_end(self) -> None:
        assert self.run is not None
        self.run.finish()

    def teardown(self, stage: str) -> None:
        if self.run is not None:
            self.run.close()

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint.update(self.run.describe() if self.run else {})

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        check_format(checkpoint, "the checkpoint")
        if self.run is None or self.run.closed:
            self.build(Architecture(**checkpoint["architecture"]))
            self._loaded = checkpoint  # a later fit needs the filter that goes with the weights
        else:
            self.run.restore(checkpoint)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs.setdefault("weights_only", True)
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)
