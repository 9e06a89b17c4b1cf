"""Adam and gradient clipping, without the checks that take most of their time in small networks."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lit_dppo import shortcuts

State = dict[str, Tensor]

_OPTIONS = ("lr", "weight_decay", "eps", "amsgrad", "maximize")
_ONE = torch.ones(())  # on a CPU, a plain 1 would be wrapped in a tensor for each parameter
# A dead unit's momentum would decay into denormal numbers, which Intel processors are slow with.
_STEPS_PER_FLUSH, _NEGLIGIBLE = 100, 1e-30


@functools.cache
def is_available() -> bool:
    """Whether the private kernels are there, and give torch's own step."""
    if not shortcuts.is_enabled("lean_adam"):
        return False
    ours, theirs = (torch.ones(2, requires_grad=True) for _ in range(2))
    ours.grad, theirs.grad = torch.tensor([3.0, -4.0]), torch.tensor([3.0, -4.0])
    try:
        clip_gradients([ours], 1.0)
        Adam([ours], lr=0.1, eps=0.1, fused=True).step()
    except (AttributeError, TypeError, RuntimeError):
        return False
    torch.nn.utils.clip_grad_norm_([theirs], 1.0)
    torch.optim.Adam([theirs], lr=0.1, eps=0.1).step()
    return torch.allclose(ours, theirs)


class Adam(torch.optim.Adam):
    """The same steps and state as torch's fused Adam, whose kernel it calls directly."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._step_supports_amp_scaling = False  # so a GradScaler unscales and skips steps itself

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            for group in self.param_groups:
                if parameters := [p for p in group["params"] if p.grad is not None]:
                    self._step_group(group, parameters)
        return loss

    def _step_group(self, group: dict[str, Any], parameters: list[Tensor]) -> None:
        gradients = [parameter.grad for parameter in parameters]
        move_by_adam(parameters, gradients, self._states(group, parameters), group)

    def _states(self, group: dict[str, Any], parameters: list[Tensor]) -> list[State]:
        averages = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * group["amsgrad"]
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
                state.update({name: torch.zeros_like(parameter) for name in averages})
        return states


def move_by_adam(
    tensors: list[Tensor], gradients: list[Any], states: list[State], group: dict[str, Any]
) -> None:
    steps, means, squares, largest = (
        [state[name] for state in states if name in state]
        for name in ("step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq")
    )
    options = {name: group[name] for name in _OPTIONS}
    options["beta1"], options["beta2"] = group["betas"]
    torch._foreach_add_(steps, [_ONE] * len(steps) if steps[0].is_cpu else 1)
    kernel = torch._fused_adamw_ if group.get("decoupled_weight_decay") else torch._fused_adam_
    kernel(tensors, gradients, means, squares, largest, steps, **options)
    if steps[0].is_cpu and steps[0].item() % _STEPS_PER_FLUSH == 0:
        for mean in means:
            mean.masked_fill_(mean.abs() < _NEGLIGIBLE, 0)


def clip_gradients(parameters: list[Tensor], max_norm: float) -> None:
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if gradients:
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        if not norm.is_cpu:  # reading the norm would wait for the device
            torch._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp_(max=1.0))
        elif (factor := max_norm / (norm.item() + 1e-6)) < 1:
            torch._foreach_mul_(gradients, torch.scalar_tensor(factor))
