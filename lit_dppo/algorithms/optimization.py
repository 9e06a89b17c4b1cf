"""A run's optimisers and schedulers: who sets the rate, and what a resume restores."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from lit_dppo.algorithms.agent import UNBUILT, Agent
from lit_dppo.errors import UsageError, require_unchanged

State = dict[str, Any]  # as in torch's `state_dict`s


class Optimization:
    """Sets the learning rates, unless the optimiser or its schedule is the user's."""

    def __init__(
        self, agent: Agent, optimizers: Sequence[Optimizer], schedulers: Sequence[LRScheduler]
    ) -> None:
        self.agent = agent
        self.optimizers = list(optimizers)
        self.schedulers = list(schedulers)
        if not self.optimizers:
            raise UsageError("configure_optimizers returned no optimiser")
        for group in self.groups:
            if any(parameter is UNBUILT for parameter in group["params"]):
                group["params"] = [p for p in agent.parameters() if p.requires_grad]
        if not {id(p) for g in self.groups for p in g["params"]} & set(map(id, agent.parameters())):
            raise UsageError("the optimiser has none of the model's parameters")
        if agent.default_optimizer not in self.optimizers:
            agent.leave_to_own_optimizer()
        self._configured = copy.deepcopy(self._options())
        rates = [(group.get("name"), group["lr"]) for group in self.groups]
        is_default = self.optimizers == [agent.default_optimizer] and not self.schedulers
        self.controls_rate = is_default and rates == list(agent.learning_rates().items())
        self._rates = [group["lr"] for group in self.groups]

    @property
    def groups(self) -> list[State]:
        """The parameter groups of all the optimisers."""
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def set_rates(self, fraction_done: float) -> None:
        """Apply the schedule and the adaptive factor, until anyone else sets a rate."""
        self.controls_rate &= self._rates == [group["lr"] for group in self.groups]
        if self.controls_rate:
            agent = self.agent
            rates = self.agent.learning_rates()
            schedule = 1 - fraction_done if agent.settings.lr_schedule == "linear" else 1
            for group in self.groups:
                group["lr"] = rates[group["name"]] * schedule * agent.lr_factor
            self._rates = [group["lr"] for group in self.groups]

    def describe(self) -> State:
        """What a resume needs beside Lightning's `optimizer_states` and `lr_schedulers`."""
        is_ours = self.controls_rate and self._rates == [group["lr"] for group in self.groups]
        return {
            "classes": self._classes(),
            "configured": self._configured,
            "controls_rate": is_ours,
        }

    def load(self, states: list[State], schedulers: list[State], record: State) -> None:
        """`record` is from `describe`. An option that is now set otherwise takes its new value."""
        states = copy.deepcopy(states)
        options = self._configured
        for key, classes in record["classes"].items():
            require_unchanged(key, classes, self._classes()[key])
        if not (record["controls_rate"] and self.controls_rate):
            self.controls_rate = False
            saved: State = {
                "groups": [_without_params(state["param_groups"]) for state in states],
                "schedulers": copy.deepcopy(schedulers),
            }
            if record["configured"] != options and self._can_replay(saved["schedulers"]):
                options = self._replayed(saved["schedulers"])
            else:
                options = _with_changes(saved, record["configured"], options)
        try:
            for optimizer, state, groups in zip(
                self.optimizers, states, options["groups"], strict=True
            ):
                pairs = zip(state["param_groups"], groups, strict=True)
                merged = [group | {"params": saved["params"]} for saved, group in pairs]
                optimizer.load_state_dict(state | {"param_groups": merged})
        except ValueError as error:
            raise UsageError(f"the saved optimiser does not fit this one: {error}") from None
        for scheduler, state in zip(self.schedulers, options["schedulers"], strict=True):
            scheduler.load_state_dict(copy.deepcopy(state))

    def _can_replay(self, states: list[State]) -> bool:
        needs_figures = any(isinstance(each, ReduceLROnPlateau) for each in self.schedulers)
        return bool(states) and not needs_figures and all("last_epoch" in each for each in states)

    def _replayed(self, states: list[State]) -> State:
        """The changed schedule, as far along as the saved one.

        torch computes each rate from the last, so a cosine that had reached zero would stay there.
        """
        with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped
            for scheduler, state in zip(self.schedulers, states, strict=True):
                for _ in range(state["last_epoch"] - scheduler.last_epoch):
                    scheduler.step()
        return copy.deepcopy(self._options())

    def _classes(self) -> dict[str, str]:
        kinds: dict[str, Sequence[object]] = {
            "optimizer": self.optimizers,
            "lr_scheduler": self.schedulers,
        }
        return {
            key: ", ".join(type(item).__name__ for item in items) or "none"
            for key, items in kinds.items()
        }

    def _options(self) -> State:
        return {
            "groups": [_without_params(optimizer.param_groups) for optimizer in self.optimizers],
            "schedulers": [scheduler.state_dict() for scheduler in self.schedulers],
        }


def _without_params(groups: list[State]) -> list[State]:
    return [{key: value for key, value in group.items() if key != "params"} for group in groups]


def _with_changes(saved: Any, before: Any, now: Any, key: object = None) -> Any:
    """`saved` has grown from `before`. Whatever differs between that and `now` is taken over."""
    if before == now:
        return saved
    if type(saved) is type(before) is type(now) is dict:
        return saved | {k: _with_changes(saved.get(k), before.get(k), now[k], k) for k in now}
    if type(saved) is type(before) is type(now) is list and len(saved) == len(before) == len(now):
        return [_with_changes(*triple, key) for triple in zip(saved, before, now, strict=True)]
    if key in ("lr", "_last_lr") and before:  # it stays as far along its schedule
        return saved * now / before
    return now
