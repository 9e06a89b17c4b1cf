"""SOAP (Vyas et al. 2024): Adam along the principal axes of each weight matrix's gradients.

Adam scales each weight on its own, so it crawls where inputs or outputs are correlated.
"""

from typing import Any

import torch
from torch import Tensor

from lit_dppo.algorithms.optimizers import Adam, State, move_by_adam
from lit_dppo.networks.kernels import times_transpose

_LONGEST_SIDE = 1024  # finding the axes is cubic in it; larger matrices get plain Adam
_STEPS_PER_COVARIANCE = 4
_COVARIANCE_RATE = 0.04
_STEPS_PER_AXES = 40
_EARLY_AXES_STEPS = (4, 12, 24)


class Soap(Adam):
    """A matrix's moments are kept in its axes' coordinates. It has no weight decay."""

    def _step_group(self, group: dict[str, Any], parameters: list[Tensor]) -> None:
        states = self._states(group, parameters)
        moved: list[Tensor] = list(parameters)
        gradients: list[Any] = [parameter.grad for parameter in parameters]
        matrices = [i for i, p in enumerate(moved) if p.ndim == 2 and max(p.shape) <= _LONGEST_SIDE]
        for index in matrices:
            _track_axes(gradients[index], states[index])
            gradients[index] = _onto_axes(gradients[index], states[index])
            moved[index] = torch.zeros_like(gradients[index])
        move_by_adam(moved, gradients, states, group | {"weight_decay": 0})
        for index in matrices:
            parameters[index].add_(_off_axes(moved[index], states[index]))


def _track_axes(gradient: Tensor, state: State) -> None:
    step = int(state["step"])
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
    matrix = covariance.double().nan_to_num(0, 0, 0)
    matrix /= matrix.trace() + 1e-300
    matrix.diagonal().add_(1e-9)  # dead units leave zeros, on which the solver may not converge
    return torch.linalg.eigh(matrix).eigenvectors.t().to(covariance.dtype).contiguous()


def _onto_axes(matrix: Tensor, state: State) -> Tensor:
    return times_transpose(times_transpose(state["output_axes"], matrix.t()), state["input_axes"])


def _off_axes(matrix: Tensor, state: State) -> Tensor:
    half_way = times_transpose(matrix, state["input_axes"].t())
    return times_transpose(state["output_axes"].t(), half_way.t())
