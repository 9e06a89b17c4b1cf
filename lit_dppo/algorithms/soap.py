"""SOAP (Vyas et al. 2024): Adam along the principal axes of each weight matrix's gradients.

Adam scales each weight on its own, so it is slow where inputs or outputs are correlated.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from lit_dppo.networks.precision import widest_float

State = dict[str, Tensor]

LONGEST_SIDE = 1024  # finding the axes is cubic in it; larger matrices get plain Adam
_STEPS_PER_COVARIANCE = 4
_COVARIANCE_RATE = 0.04
_STEPS_PER_AXES = 40
_EARLY_AXES_STEPS = (4, 12, 24)


class Soap(torch.optim.Adam):
    """A matrix's moments are kept in its axes' coordinates. It has no weight decay."""

    sides: tuple[str, ...] = ("output", "input")  # of a matrix, that get axes

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._step_supports_amp_scaling = False  # so a GradScaler unscales and skips steps itself
        self._counts: dict[Tensor, int] = {}  # each `step`: reading that would wait for a GPU

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)  # `load_state_dict` ends with this too
        self._counts = {p: int(own["step"]) for p, own in self.state.items() if own}

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        """Update every parameter that has a gradient."""
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                self._step_group(group)
        return loss

    def _step_group(self, group: dict[str, Any]) -> None:
        moved = []  # what Adam adds its step to
        gradients = []
        states = []
        matrices = []
        for parameter in group["params"]:
            gradient = parameter.grad
            if gradient is None:
                continue
            state = self._state_of(parameter)
            if parameter.ndim == 2 and max(parameter.shape) <= LONGEST_SIDE:
                count = self._counts.get(parameter, 0)
                self._counts[parameter] = count + 1
                _track_axes(gradient, state, count, self.sides)
                gradient = _onto_axes(gradient, state)
                moved.append(torch.zeros_like(gradient))
                matrices.append((parameter, moved[-1], state))
            else:
                moved.append(parameter)
            gradients.append(gradient)
            states.append(state)
        if moved:
            _adam_step(moved, gradients, states, group)
        for parameter, step, state in matrices:
            parameter.add_(_off_axes(step, state))

    def _state_of(self, parameter: Tensor) -> State:
        state = self.state[parameter]
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
            state["exp_avg"] = torch.zeros_like(parameter)
            state["exp_avg_sq"] = torch.zeros_like(parameter)
        return state


class OneSidedSoap(Soap):
    """Only the inputs get axes, which halves the work."""

    sides = ("input",)


def _adam_step(
    tensors: list[Tensor], gradients: list[Tensor], states: list[State], group: dict[str, Any]
) -> None:
    """torch's kernel, without the overhead of its Python wrapper."""
    steps = [state["step"] for state in states]
    torch._foreach_add_(steps, 1)
    torch._fused_adam_(
        tensors,
        gradients,
        exp_avgs=[state["exp_avg"] for state in states],
        exp_avg_sqs=[state["exp_avg_sq"] for state in states],
        max_exp_avg_sqs=[],
        state_steps=steps,
        amsgrad=False,
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        lr=group["lr"],
        weight_decay=0,
        eps=group["eps"],
        maximize=group["maximize"],
    )


def _track_axes(gradient: Tensor, state: State, step: int, sides: tuple[str, ...]) -> None:
    if step % _STEPS_PER_COVARIANCE:
        return
    for side in sides:
        rows = gradient if side == "output" else gradient.t()
        covariance = linear(rows, rows)
        name = f"{side}_covariance"
        state[name] = state[name].lerp_(covariance, _COVARIANCE_RATE) if step else covariance
    if step % _STEPS_PER_AXES == 0 or step in _EARLY_AXES_STEPS:
        momentum = _off_axes(state["exp_avg"], state) if step else state["exp_avg"]
        for side in sides:
            state[f"{side}_axes"] = _principal_axes(state[f"{side}_covariance"])
        # The second moments stay put: axes come sorted by variance, so each keeps its role.
        state["exp_avg"] = _onto_axes(momentum, state)


def _principal_axes(covariance: Tensor) -> Tensor:
    """One per row. A diverged run must get past this, to be reported after the iteration."""
    has_float64 = widest_float(covariance.device) == torch.float64
    matrix = (covariance if has_float64 else covariance.cpu()).double().nan_to_num(0, 0, 0)
    matrix /= matrix.trace() + 1e-300
    matrix.diagonal().add_(1e-9)  # dead units leave zeros, on which the solver may not converge
    axes = torch.linalg.eigh(matrix).eigenvectors.t()
    return axes.to(covariance.dtype).contiguous().to(covariance.device)


def _onto_axes(matrix: Tensor, state: State) -> Tensor:
    if "output_axes" in state:
        matrix = state["output_axes"] @ matrix
    return linear(matrix, state["input_axes"])


def _off_axes(matrix: Tensor, state: State) -> Tensor:
    matrix = matrix @ state["input_axes"]
    return state["output_axes"].t() @ matrix if "output_axes" in state else matrix
