"""The LightningModule that every algorithm extends.

A run's bookkeeping is not in Lightning's hooks, so a subclass may override any of them.
"""

import collections
import copy
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, ClassVar, Protocol, Self

import torch
from lightning.fabric.utilities.types import _MAP_LOCATION_TYPE
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities import AttributeDict
from torch import Tensor, nn
from torch.optim import Optimizer

from lit_dppo.algorithms import construction
from lit_dppo.algorithms.optimizers import clip_gradients, make_optimizer
from lit_dppo.algorithms.settings import ModelSettings
from lit_dppo.checkpoint.format import Checkpoint, PathLike
from lit_dppo.config.plan import Plan, model_before_environment
from lit_dppo.data.buffer import Buffer, Minibatch, Rollout
from lit_dppo.data.demonstrations import Demonstrations
from lit_dppo.data.normalize import normalized
from lit_dppo.data.progress import Progress
from lit_dppo.data.settings import DataSettings
from lit_dppo.data.transitions import Transitions
from lit_dppo.deploy.model import LoadedModel
from lit_dppo.distributed.ranks import Ranks
from lit_dppo.envs import naming
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.spaces.nested import space_to_plain
from lit_dppo.errors import SettingError, UsageError
from lit_dppo.networks.actor import seeded
from lit_dppo.networks.actor_critic import Networks
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.layers import Dense
from lit_dppo.networks.reading import choose_reading
from lit_dppo.networks.rebuilding import call_network_hooks
from lit_dppo.redaction import blanked, redact
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.messages import Snapshot
from lit_dppo.settings import AUTO

# LightningCLI makes its optimiser before the networks exist. A run swaps this for their parameters.
UNBUILT = nn.Parameter(torch.empty(0))
_OF_A_RUN = ("buffer", "_imitation", "_goals")


class TrainingRun(Protocol):
    """What a model sees of the `Run` that trains it."""

    data: DataSettings
    progress: Progress
    ranks: Ranks
    filter: Filter

    @property
    def fraction_done(self) -> float:
        """The share of the budget that is spent."""

    def log(self, values: Mapping[str, float]) -> None:
        """Write scalars to every logger."""

    def stop(self) -> None:
        """End the run after this iteration."""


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

    class Settings(ModelSettings):
        pass

    default_num_envs = 16
    default_rollout_steps = 128
    default_steps = 1_000_000
    few_copies = 256  # with more, defaults follow their number: see `config/many_copies.py`
    adapts_rollouts = False  # their length and overlap follow the environment
    staggers_episodes = False  # where the environment allows it
    foreign_hooks: ClassVar[dict[str, str]] = {}  # those that it never calls, and its own for each

    settings: Settings
    network: Networks
    architecture: Architecture
    run: TrainingRun
    buffer: Buffer
    groups: dict[str, list[nn.Parameter]]  # `parameter_groups`, as they were when the run started
    _has_imitated = False  # our own `training_step` has run in the update under way

    def __init_subclass__(cls, **keywords: object) -> None:
        super().__init_subclass__(**keywords)
        construction.record_arguments(cls)

    def __init__(self, **settings: object) -> None:
        super().__init__()
        self.Settings.of(settings)  # refuses an unknown one
        calls = construction.constructor_calls(self)
        given = self.Settings.check(collections.ChainMap(settings, *calls))
        if isinstance(given.get("encoder"), type):
            given["encoder"] = naming.remember(given["encoder"])
        self.hparams.update(self.Settings.defaults() | given)
        self.hparams.update(construction.marks_of_lightning_cli())
        self.settings = self.Settings.viewing(self.hparams)
        # The values that we have filled in. A setting that differs from these is the user's.
        self._filled = {name: value for name, value in self.hparams.items() if name not in given}
        self._fill_in(model_before_environment(self, self.given_settings()))
        self._hparams_initial = copy.copy(self.hparams)
        self.constructor_arguments = dict(calls[0] if calls else settings)
        for name, setting in self.Settings.declared().items():
            # A config cannot hold a class, or a None that the subclass has replaced with a value.
            value = self.constructor_arguments.get(name, setting.default)
            if isinstance(value, type) or not setting.rule.accepts(value):
                self.constructor_arguments[name] = given[name]

        self.run = None  # type: ignore[assignment]  # only a run calls what needs it
        self.lr_factor = 1.0
        self.loaded_checkpoint: Checkpoint | None = None  # a later fit goes on from its filter
        self.default_optimizer: Optimizer | None = None
        self.batch_filter: Filter | None = None  # what normalised this iteration's minibatches
        self._recorded: dict[str, list[Tensor]] = collections.defaultdict(list)

    # What a user overrides or calls

    def loss(self, batch: Any) -> Tensor:
        """The summed loss of one minibatch. Override it to change what is learnt."""
        raise NotImplementedError

    def extra_rewards(self, transitions: Transitions) -> Tensor:
        """Override it to add an intrinsic reward, or a cost as a negative one.

        It is called once for each rollout, before returns or targets are worked out. What it
        gives is learnt from, and is never part of a reported score.

        Args:
            transitions: The rollout's steps, one per row.

        Returns:
            One number for each step.
        """
        return torch.zeros_like(transitions.rewards)

    def normalize(self, observations: object) -> Tensor:
        """Raw observations as the networks read them: flat and normalised, on the model's device.

        During an iteration it uses the same statistics as `batch.observations`. Gradients pass
        through it.

        Args:
            observations: Arrays or tensors with any leading axes, as the environment lays them
                out, or by group as in `batch.raw_observations`.
        """
        if self.batch_filter:
            filter = self.batch_filter
        elif self.run:
            filter = self.run.filter
        elif self.loaded_checkpoint:
            filter = Filter.from_plain(self.loaded_checkpoint["filter"])
        else:
            raise UsageError("normalize needs a model that is training, trained or loaded")
        device = next(self.network.parameters()).device
        return normalized(observations, self.architecture.observations, filter, device)

    def record(self, **values: Tensor) -> None:
        """Log each scalar's mean over the iteration and the ranks as `train/<name>`."""
        for name, value in values.items():
            self._recorded[name].append(value.detach())

    # What an algorithm defines

    @classmethod
    def needs_bounded_actions(cls, settings: Mapping[str, object]) -> bool:
        """Whether a simulator that declares no bounds must be given some."""
        return True

    def actor_shape(self, facts: EnvFacts) -> dict[str, object]:
        """The fields of `Architecture` that are no setting of the same name."""
        raise NotImplementedError

    def make_network(self, architecture: Architecture) -> Networks:
        """The actor and the critics, with new weights."""
        raise NotImplementedError

    def finish_network(self) -> None:
        """Called once a subclass has made its changes, so that target networks can copy them."""

    def make_buffer(self, data: DataSettings) -> Buffer:
        """What holds experience between the workers and `minibatches`."""
        raise NotImplementedError

    def take_demos(self, demos: Demonstrations) -> None:
        """Learn from them too. The buffer exists by now."""
        raise NotImplementedError

    def take_teacher(self, teacher: LoadedModel, num_envs: int) -> None:
        """Imitate it, or refuse to."""
        problem = f"needs PPO or A2C as the student, not {type(self).__name__}"
        raise SettingError("data.teacher", f"{problem}. The teacher may be any algorithm's.")

    def minibatches_before_rollout(self) -> Iterator[Minibatch]:
        """Any that an iteration learns from before its policy acts."""
        return iter(())

    def minibatches(self, rollout: Rollout) -> Iterator[Minibatch]:
        """One iteration's. Each is learnt from before the next is asked for."""
        raise NotImplementedError

    def minibatches_per_iteration(self, samples: int) -> int | None:
        """The most that a rollout of so many samples gives, where that is known."""
        return None

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        """Each has its own rate and is clipped apart. A subclass's own join the critic's."""
        actor = list(self.network.actor.parameters())
        taken = set(actor)
        others = [p for p in self.parameters() if p.requires_grad and p not in taken]
        return {"actor": actor, "critic": others}

    def learning_rates(self) -> dict[str, float]:
        """Each group's, before any schedule."""
        lr = self.settings.lr
        critic_lr = self.settings.critic_lr
        return {"actor": lr, "critic": lr if critic_lr is None else critic_lr}

    def leave_to_own_optimizer(self) -> None:
        """Called before the first update, if the run has another optimiser than ours."""

    def frozen_groups(self) -> Sequence[str]:
        """The parameter groups that the update under way leaves alone."""
        return ()

    def before_update(self) -> None:
        """Called after the backward pass, before the gradients are clipped."""

    def after_update(self) -> None:
        """Called after each step of the optimiser, before it is counted."""

    def adapt(self, metrics: dict[str, float]) -> None:
        """Called after each iteration, with the same recorded means on every rank."""

    def with_exploration(self, snapshot: Snapshot) -> Snapshot:
        """The policy for the workers, with any noise beyond the actor's own."""
        return snapshot

    def learner_state(self) -> dict[str, Any]:
        """What a resume needs beside the weights and the buffer's state."""
        return {"lr_factor": self.lr_factor}

    def load_learner_state(self, state: dict[str, Any]) -> None:
        """Take what `learner_state` gave."""
        self.lr_factor = state["lr_factor"]

    # What a run asks of it

    @classmethod
    def stock_class(cls) -> "type[Agent]":
        """The one of our algorithms that this class is, or extends."""
        return next(base for base in cls.__mro__ if base.__module__.startswith("lit_dppo."))

    def given_settings(self) -> dict[str, Any]:
        """Those that the user chose, in the constructor or since."""
        values = {name: self.settings[name] for name in self.Settings.declared()}
        return {
            name: value
            for name, value in values.items()
            if value != AUTO and value != self._filled.get(name, AUTO)
        }

    def follow(self, plan: Plan) -> None:
        """Take a run's settings, and refuse an override that the run would never call."""
        for name, own in self.foreign_hooks.items():
            if callable(getattr(self, name, None)) and name not in self._modules:
                raise UsageError(
                    f"{type(self).__name__} defines {name}, which {self.stock_class().__name__} "
                    f"never calls. Override {own} instead. If it is a helper of yours, rename it."
                )
        self._fill_in(plan.model)
        self.lr_factor = 1.0

    def describe(
        self, facts: EnvFacts, masked: bool = False, earlier: Architecture | None = None
    ) -> Architecture:
        """The networks' shape, from the settings and an environment's spaces.

        They read observations and scale actions as `earlier` ones did, to fit those weights.
        """
        names = {field.name for field in dataclasses.fields(Architecture)}
        shape = {name: self.settings[name] for name in names & self.Settings.declared().keys()}
        keys = shape["actor_keys"], shape["critic_keys"], self.settings.picture_keys
        shape.update(choose_reading(facts, *keys, shape["encoder"], earlier))
        shape.update(self.actor_shape(facts))
        # A tensor simulator scales actions itself. Its limit, often 100, is only a safeguard.
        scales_actions = facts.kind != "tensor" or self.needs_bounded_actions(self.settings)
        architecture = Architecture(
            space_to_plain(facts.observation_space),
            space_to_plain(facts.action_space),
            shift_half_bounded=earlier.shift_half_bounded if earlier else True,
            scales_actions=scales_actions or bool(earlier and earlier.actions.bounded),
            masked=masked,
            **shape,
        )
        architecture.check()
        return architecture

    def build(self, architecture: Architecture, seed: int = 0) -> None:
        """Make `network`, with new weights."""
        self.architecture = architecture
        with seeded(seed):
            self.network = self.make_network(architecture)
        if self.settings.compile:
            for module in self.network.modules():
                if isinstance(module, Dense):
                    module.compile()

    @property
    def cloning_weight(self) -> float:
        """That of the demonstrations' cloning loss, at this point of the run."""
        return self.settings.cloning_weight * (1 - self.run.fraction_done) ** 2

    def take_recorded(self) -> dict[str, float]:
        """The mean of each scalar given to `record` since the last call."""
        means = {
            name: torch.stack(values).float().mean().item()
            for name, values in self._recorded.items()
        }
        self._recorded.clear()
        return means

    def prepare_gradients(self) -> None:
        """Clip them, or drop those of frozen groups. The optimiser steps next."""
        if not self._has_imitated and (self.run.data.demos or self.run.data.teacher):
            raise UsageError(
                f"{type(self).__name__}.training_step does not call super().training_step, which "
                "adds the loss of data.demos and data.teacher. Call it, or override loss instead."
            )
        self._has_imitated = False
        self.before_update()
        frozen = self.frozen_groups()
        limit = self.settings.max_grad_norm
        for name, parameters in self.groups.items():
            if name in frozen:
                for parameter in parameters:
                    parameter.grad = None  # with zeros, Adam's momentum would still move it
            elif limit is not None:
                clip_gradients(parameters, limit)

    def _with_frozen_groups(self, loss: Tensor) -> Tensor:
        """For a loss that leaves them out, because DDP waits for every gradient."""
        if self.run.ranks.size == 1:
            return loss
        unused = [p for name in self.frozen_groups() for p in self.groups[name]]
        return loss + 0 * sum(parameter.sum() for parameter in unused)

    def _fill_in(self, values: Mapping[str, object]) -> None:
        given = self.given_settings()
        filled = {name: value for name, value in values.items() if name not in given}
        self._filled = copy.deepcopy(filled)
        self.hparams.update(filled)

    # Lightning's interface

    def training_step(self, batch: Minibatch, batch_idx: int) -> Tensor:
        """Returns `loss(batch)`."""
        return self.loss(batch)

    def configure_optimizers(self) -> Any:
        """The optimiser that `optimizer` names, with a group for the actor and one for the critic.

        If you return another optimiser, or any scheduler, you control the learning rate:
        `lr_schedule` and `adaptive_kl` are ignored. An epoch is an iteration.
        """
        if not hasattr(self, "network"):
            raise UsageError("pass a lit_dppo.RolloutData as the datamodule of Trainer.fit")
        rates = self.learning_rates()
        groups = [
            {"name": name, "params": parameters, "lr": rates[name]}
            for name, parameters in self.parameter_groups().items()
        ]
        self.default_optimizer = make_optimizer(self.settings.optimizer, groups)
        return self.default_optimizer

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        """As in torch. Until the networks exist, a placeholder stands for theirs."""
        yield from super().parameters(recurse)
        if "network" not in self._modules:
            yield UNBUILT

    def __getstate__(self) -> dict[str, object]:
        """A copy or a pickle takes no part in the run."""
        state = super().__getstate__() | {"run": None, "default_optimizer": None, "_fabric": None}
        return {key: value for key, value in state.items() if key not in _OF_A_RUN}

    def transfer_batch_to_device(
        self, batch: Minibatch, device: torch.device, dataloader_idx: int
    ) -> Minibatch:
        """Does nothing, because each rollout was moved as a whole."""
        return batch

    @property
    def hparams_initial(self) -> AttributeDict:
        """As in Lightning, but without secrets, because the Trainer logs them."""
        return AttributeDict(redact(super().hparams_initial))

    @property
    def current_epoch(self) -> int:
        """The iteration. Under Fabric, Lightning's own counter would stay at zero."""
        return self.run.progress.iteration if self._fabric else super().current_epoch

    @property
    def global_step(self) -> int:
        """The updates so far. Under Fabric, Lightning's own counter would stay at zero."""
        return self.run.progress.updates if self._fabric else super().global_step

    @classmethod
    def load_from_checkpoint(
        cls,
        checkpoint_path: PathLike | IO[bytes],
        map_location: _MAP_LOCATION_TYPE = None,
        hparams_file: PathLike | None = None,
        strict: bool | None = None,
        weights_only: bool | None = True,
        **kwargs: object,
    ) -> Self:
        """The model in a checkpoint, as in Lightning. Keyword arguments replace its settings.

        A `fit` of it goes on from its weights and its observation normalisation, with new counters.
        """
        saved = construction.read_for_loading(checkpoint_path, map_location, weights_only)
        if hparams_file is not None:
            saved["hyper_parameters"] = construction.read_hparams(hparams_file)
        model = cls(**construction.accepted_by(cls, blanked(saved["hyper_parameters"]) | kwargs))
        # The saved values are those that were used, after whatever the constructor did to them.
        declared = cls.Settings.declared().keys() & saved["hyper_parameters"].keys() - kwargs.keys()
        used = cls.Settings.check({name: saved["hyper_parameters"][name] for name in declared})
        model.settings.update({name: value for name, value in used.items() if value != AUTO})
        architecture = Architecture(**saved["architecture"])
        model.build(architecture)
        call_network_hooks(model, [*architecture.builder["hooks"], "configure_model"])
        model.on_load_checkpoint(saved)
        model.load_state_dict(
            saved["state_dict"], model.strict_loading if strict is None else strict
        )
        model.loaded_checkpoint = saved
        return model.to(next(iter(saved["state_dict"].values())).device)
