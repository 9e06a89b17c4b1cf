"""The LightningModule that every algorithm extends.

A run's bookkeeping is not in Lightning's hooks, so a subclass may override any of them.
"""

import collections
import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from lit_dppo import settings as rules
from lit_dppo.algorithms import construction
from lit_dppo.algorithms.optimizers import clip_gradients, make_optimizer
from lit_dppo.checkpoint.format import Checkpoint
from lit_dppo.data.buffer import Buffer, Rollout
from lit_dppo.envs import naming
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.spaces.nested import space_to_plain
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.errors import UsageError
from lit_dppo.networks.actor import seeded
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.layers import ACTIVATIONS, Dense
from lit_dppo.networks.rebuilding import call_network_hooks
from lit_dppo.rollout.messages import Job
from lit_dppo.settings import AUTO, FLAG, NOT_NEGATIVE, BaseSettings, Setting, list_of, one_of
from lit_dppo.shortcuts import amd_kernels

_KEYS = list_of(rules.TEXT, shortest=1).or_null()
# LightningCLI makes its optimiser before the networks exist. A run swaps this for their parameters.
UNBUILT = nn.Parameter(torch.empty(0))


class Agent(LightningModule):
    """The LightningModule behind every algorithm. A subclass may override any Lightning hook.

    Attributes:
        settings: The constructor's arguments, a subclass's too. It is a view of `hparams`.
        network: The actor and the critics. It exists from `setup` on, when the spaces are known.
            `network.actor` has a `trunk`, with `feature_size` outputs, and a `head`. Replace
            layers in `configure_model`.
        architecture: The networks' shape. `architecture.observations.size` counts their inputs.
        run: The `Run` that is training it, from `setup` on.
    """

    class Settings(BaseSettings):
        section = "model"

        hidden_sizes = Setting(
            list_of(rules.whole(1, 16_384)),
            (64, 64),
            "Widths of the dense layers, in the actor and in the critic.",
            fixed=True,
        )
        activation = Setting(one_of(*ACTIVATIONS), "tanh", "Follows each dense layer.", fixed=True)
        layer_norm = Setting(
            FLAG, False, "Normalise each dense layer's outputs before the activation.", fixed=True
        )
        encoder = Setting(
            rules.name_or(type).or_null(),
            None,
            "What comes before the dense layers: `conv1d`, or an `nn.Module` class (or "
            "`module.Class`). It is given the flat observation's size, if it takes an argument. "
            "With null, pictures get a convolutional one.",
            fixed=True,
        )
        encoder_kwargs = Setting(
            rules.MAPPING.or_null(), None, "Further arguments of that class.", fixed=True
        )
        actor_keys = Setting(
            _KEYS,
            None,
            "The keys of a Dict observation that the actor reads. Null is all, or the `policy` "
            "group of a batched simulator or a MujocoTask.",
            True,
        )
        critic_keys = Setting(
            _KEYS, None, "The same for the critic, and its `critic` group.", fixed=True
        )
        gamma = Setting(rules.FRACTION, 0.99, "The discount.")
        lr = Setting(NOT_NEGATIVE, 1e-3, "The learning rate.")
        critic_lr = Setting(NOT_NEGATIVE.or_null(), None, "The critic's rate, if it differs.")
        lr_schedule = Setting(
            one_of("linear", "constant"), "linear", "`linear` falls to zero over the run."
        )
        optimizer = Setting(
            one_of("adam", "amsgrad", "rmsprop", "soap"),
            "adam",
            "`soap` learns more from each sample, and takes longer per update.",
            fixed=True,
        )
        max_grad_norm = Setting(
            rules.POSITIVE.or_null(),
            1.0,
            "The actor's and the critic's gradients are each clipped to this norm.",
        )
        compile = Setting(
            FLAG,
            False,
            "Pass the dense layers through `torch.compile`. It needs a C++ compiler, and replaces "
            "the direct gradients.",
        )

    default_num_envs, default_rollout_steps, default_steps = 16, 128, 1_000_000
    _adapts_rollouts = False  # their length, overlap and staggering follow the environment
    needs_bounded_actions = True
    settings: Settings
    network: Any
    buffer: Buffer
    groups: dict[str, list[Tensor]]  # `parameter_groups`, as they were when the run started

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        calls = construction.constructor_calls(self)
        values = dict(self.Settings.of(settings))
        for arguments in calls:
            values |= self.Settings.check(arguments)
        if isinstance(values["encoder"], type):
            values["encoder"] = naming.remember(values["encoder"])
        self.hparams.update(values | construction.marks_of_lightning_cli())
        self._hparams_initial = copy.copy(self.hparams)
        self.settings = self.Settings.viewing(self.hparams)
        self.constructor_arguments = {name: values[name] for name in calls[-1]}
        self._given_settings = {name for name, value in settings.items() if value != AUTO}
        self.lr_factor = 1.0
        self.run: Any = None
        self.loaded_checkpoint: Checkpoint | None = None  # a later fit takes its filter
        self.default_optimizer: Optimizer | None = None
        self._recorded: dict[str, list[Tensor]] = collections.defaultdict(list)

    # What an algorithm defines

    def actor_shape(self, facts: EnvFacts) -> dict[str, Any]:
        """The fields of `Architecture` that are no setting of the same name."""
        raise NotImplementedError

    def make_network(self, architecture: Architecture) -> nn.Module:
        """A module with an `actor`, and a `value(observations, state)` in reward units."""
        raise NotImplementedError

    def finish_network(self) -> None:
        """Called once a subclass has made its changes, for what must follow them: targets."""

    def make_buffer(self, job: Job) -> Buffer:
        """What holds experience between the workers and `minibatches`."""
        raise NotImplementedError

    def minibatches(self, rollout: Rollout) -> Iterator[Any]:
        """One iteration's. Each is learnt from before the next is asked for."""
        raise NotImplementedError

    def minibatches_per_iteration(self, samples: int) -> int | None:
        """The most that a rollout of so many samples gives, where that is known."""
        return None

    def loss(self, batch: Any) -> Tensor:
        """The summed loss of one minibatch. Override it to change what is learnt."""
        raise NotImplementedError

    def parameter_groups(self) -> dict[str, list[Tensor]]:
        """Each has its own rate and is clipped apart. A subclass's own join the critic's."""
        actor = list(self.network.actor.parameters())
        taken = set(actor)
        others = [p for p in self.parameters() if p.requires_grad and p not in taken]
        return {"actor": actor, "critic": others}

    def learning_rates(self) -> dict[str, float]:
        """Each group's, before any schedule."""
        lr, critic_lr = self.settings.lr, self.settings.critic_lr
        return {"actor": lr, "critic": lr if critic_lr is None else critic_lr}

    def frozen_groups(self) -> Sequence[str]:
        """The groups that sit out the update that is under way."""
        return ()

    def after_update(self) -> None:
        """Called after each step of the optimiser."""

    def adapt(self, metrics: dict[str, float]) -> None:
        """Called after each iteration, with the same recorded means on every rank."""

    def exploration(self, env_steps: int) -> dict[str, Any]:
        """The fields of `Snapshot` that add to the actor's own randomness."""
        return {}

    def choose_shortcuts(self, network_is_stock: bool) -> None:
        """Called before each iteration."""

    def record(self, **values: Tensor) -> None:
        """Log each scalar's mean over the iteration and the ranks as `train/<name>`."""
        for name, value in values.items():
            self._recorded[name].append(value.detach())

    # What a run asks of it

    def describe(self, facts: EnvFacts, masked: bool = False) -> Architecture:
        """The networks' shape, from the settings and an environment's spaces."""
        pictures = [group.name for group in Observations(facts.observation_space).pictures]
        spaces = space_to_plain(facts.observation_space), space_to_plain(facts.action_space)
        names = {field.name for field in dataclasses.fields(Architecture)}
        shape = {name: self.settings[name] for name in names & self.Settings.declared().keys()}
        shape |= {key: shape[key] or getattr(facts, key) for key in ("actor_keys", "critic_keys")}
        shape |= self.actor_shape(facts)
        shape |= {"masked": masked, "convolutional": bool(pictures) and not shape["encoder"]}
        architecture = Architecture(*spaces, pictures=pictures, shift_half_bounded=True, **shape)
        architecture.check()
        return architecture

    def build(self, architecture: Architecture, seed: int = 0) -> None:
        """Make `network`, with new weights."""
        self.architecture = architecture
        with seeded(seed):
            self.network = self.make_network(architecture)
        amd_kernels.install(self.network)
        if self.settings.compile:
            for module in self.network.modules():
                if isinstance(module, Dense):
                    module.compile()

    def take_recorded(self) -> dict[str, float]:
        """The mean of each scalar given to `record` since the last call."""
        means = {
            n: torch.stack(values).float().mean().item() for n, values in self._recorded.items()
        }
        self._recorded.clear()
        return means

    def prepare_gradients(self) -> None:
        """The last thing before each step of the optimiser."""
        resting, limit = self.frozen_groups(), self.settings.max_grad_norm
        for name, parameters in self.groups.items():
            if name in resting:
                for parameter in parameters:
                    parameter.grad = None  # with zeros, Adam's momentum would still move it
            elif limit is not None:
                clip_gradients(parameters, limit)

    def _rollout_steps(self, num_envs: int) -> int:
        """The default, once the spaces are known."""
        return self.default_rollout_steps

    @property
    def _stock_class(self) -> Any:
        return next(cls for cls in type(self).__mro__ if cls.__module__.startswith("lit_dppo."))

    def _keeps_stock_methods(self, names: Sequence[str]) -> bool:
        methods = {name: getattr(getattr(self, name), "__func__", None) for name in names}
        return all(method is getattr(self._stock_class, name) for name, method in methods.items())

    def _stock_twin(self, **changes: Any) -> Any:
        """A new model to try a shortcut on, so that a resumed run decides as the first one did."""
        names = self._stock_class.Settings.declared()
        twin = self._stock_class(**{name: self.settings[name] for name in names} | changes)
        twin.build(self.architecture)
        return twin

    # Lightning's interface

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        """Returns `loss(batch)`."""
        return self.loss(batch)

    def configure_optimizers(self) -> Any:
        """The optimiser that `optimizer` names, with a group for the actor and one for the critic.

        Return another optimiser, or any scheduler, and the rate is yours: `lr_schedule` and
        `adaptive_kl` stand aside. An epoch is an iteration.
        """
        if not hasattr(self, "network"):
            raise UsageError("pass a lit_dppo.RolloutData as the datamodule of Trainer.fit")
        rates, groups = self.learning_rates(), self.parameter_groups()
        options = [{"name": name, "params": groups[name], "lr": rates[name]} for name in groups]
        self.default_optimizer = make_optimizer(self.settings.optimizer, options)
        return self.default_optimizer

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        yield from super().parameters(recurse)
        if "network" not in self._modules:
            yield UNBUILT

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle takes no part in the run."""
        state = super().__getstate__() | {"run": None, "default_optimizer": None, "_fabric": None}
        return {key: value for key, value in state.items() if key != "buffer"}

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # each rollout was moved as a whole

    # Under Fabric, Lightning's own counters would stay at zero.

    @property
    def current_epoch(self) -> int:
        return self.run.progress.iteration if self._fabric else super().current_epoch

    @property
    def global_step(self) -> int:
        return self.run.progress.updates if self._fabric else super().global_step

    @classmethod
    def load_from_checkpoint(
        cls,
        checkpoint_path: Any,
        map_location: Any = None,
        hparams_file: Any = None,
        strict: bool | None = None,
        weights_only: bool | None = True,
        **kwargs: Any,
    ) -> Self:
        """The model in a checkpoint, as in Lightning. Keyword arguments replace its settings.

        A `fit` of it goes on from its weights and its filter, with new counters.
        """
        saved = construction.read_for_loading(checkpoint_path, map_location, weights_only)
        if hparams_file is not None:
            saved["hyper_parameters"] = construction.read_hparams(hparams_file)
        model = cls(**construction.accepted_by(cls, saved["hyper_parameters"] | kwargs))
        architecture = Architecture(**saved["architecture"])
        model.build(architecture)
        call_network_hooks(model, [*architecture.builder["hooks"], "configure_model"])
        model.on_load_checkpoint(saved)
        model.load_state_dict(
            saved["state_dict"], model.strict_loading if strict is None else strict
        )
        model.loaded_checkpoint = saved
        return model.to(next(iter(saved["state_dict"].values())).device)
