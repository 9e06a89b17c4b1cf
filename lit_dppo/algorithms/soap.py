"""SOAP (Vyas et al. 2024): Adam along the principal axes of each weight matrix's gradients.

Adam scales each weight on its own, so it crawls where inputs or outputs are correlated.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from lit_dppo.algorithms import lean_adam
from lit_dppo.shortcuts.amd_kernels import times_transpose

State = dict[str, Tensor]

_LONGEST_SIDE = 1024  # finding the axes is cubic in it; larger matrices get plain Adam
_STEPS_PER_COVARIANCE = 4
_COVARIANCE_RATE = 0.04
_STEPS_PER_AXES = 40
_EARLY_AXES_STEPS = (4, 12, 24)


class Soap(torch.optim.Adam):
    """A matrix's moments are kept in its axes' coordinates. It has no weight decay."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._step_supports_amp_scaling = False  # so a GradScaler unscales and skips steps itself
        self._counts: dict[Tensor, int] = {}  # each `step`, which only a wait could read on a GPU

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # `load_state_dict` ends with this too
        self._counts = {p: int(own["step"]) for p, own in self.state.items() if own}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                if parameters := [p for p in group["params"] if p.grad is not None]:
                    self._step_group(group, parameters)
        return loss

    def _step_group(self, group: dict[str, Any], parameters: list[Tensor]) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
                state.update({n: torch.zeros_like(parameter) for n in ("exp_avg", "exp_avg_sq")})
        moved: list[Tensor] = list(parameters)
        gradients: list[Any] = [parameter.grad for parameter in parameters]
        matrices = [i for i, p in enumerate(moved) if p.ndim == 2 and max(p.shape) <= _LONGEST_SIDE]
        for index in matrices:
            step = self._counts.get(parameters[index], 0)
            self._counts[parameters[index]] = step + 1
            _track_axes(gradients[index], states[index], step)
            gradients[index] = _onto_axes(gradients[index], states[index])
            moved[index] = torch.zeros_like(gradients[index])
        move = lean_adam.move_by_adam if lean_adam.is_available() else _move_by_adam
        move(moved, gradients, states, group | {"weight_decay": 0})
        for index in matrices:
            parameters[index].add_(_off_axes(moved[index], states[index]))


def _move_by_adam(
    tensors: list[Tensor], gradients: list[Any], states: list[State], group: dict[str, Any]
) -> None:
    means, squares, steps = ([s[n] for s in states] for n in ("exp_avg", "exp_avg_sq", "step"))
    options = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
    options["beta1"], options["beta2"] = group["betas"]
    adam(tensors, gradients, means, squares, [], steps, fused=True, **options)


def _track_axes(gradient: Tensor, state: State, step: int) -> None:
    if step % _STEPS_PER_COVARIANCE:
        return
    for name, side in (("output_covariance", gradient), ("input_covariance", gradient.t())):
        covariance = times_transpose(side, side)
        state[name] = state[name].lerp_(covariance, _COVARIANCE_RATE) if step else covariance
    if step % _STEPS_PER_AXES == 0 or step in _EARLY_AXES_STEPS:
        momentum = _off_axes(state["exp_avg"], state) if step else state["exp_avg"]
        state["output_axes"] = _principal_axes(state["output_covariance"])
        state["input_axes"] = _principal_axes(state["input_covariance"])
        # The second moments stay put: axes come sorted by variance, so each keeps its role.
        state["exp_avg"] = _onto_axes(momentum, state)


def _principal_axes(covariance: Tensor) -> Tensor:
    """One per row. A diverged run must get past this, to be reported after the iteration."""
    matrix = covariance.cpu().double().nan_to_num(0, 0, 0)  # not every device has float64
    matrix /= matrix.trace() + 1e-300
    matrix.diagonal().add_(1e-9)  # dead units leave zeros, on which the solver may not converge
    return (
        torch.linalg.eigh(matrix)
        .eigenvectors.t()
        .to(covariance.dtype)
        .contiguous()
        .to(covariance.device)
    )


def _onto_axes(matrix: Tensor, state: State) -> Tensor:
    return times_transpose(times_transpose(state["output_axes"], matrix.t()), state["input_axes"])


def _off_axes(matrix: Tensor, state: State) -> Tensor:
    half_way = times_transpose(matrix, state["input_axes"].t())
    return times_transpose(state["output_axes"].t(), half_way.t())
