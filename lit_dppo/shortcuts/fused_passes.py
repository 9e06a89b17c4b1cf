"""A whole dense actor or critic as one step of autograd, for the off-policy algorithms.

Their losses stay as they are. A run compares this with torch's own passes before it relies on it.
"""

from typing import Any

import torch
from torch import Tensor

from lit_dppo import shortcuts
from lit_dppo.errors import tell
from lit_dppo.networks.actor import Critic, seeded
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.comparison import probe_inputs
from lit_dppo.shortcuts.amd_kernels import is_plain
from lit_dppo.shortcuts.backpropagation import Pass


def can_run(architecture: Architecture) -> bool:
    """On weights of its own, so that a resumed run decides as the first one did."""
    is_dense = not (architecture.encoder or architecture.convolutional)
    if not (is_dense and shortcuts.is_enabled("fused_passes")):
        return False
    observations, _ = probe_inputs(architecture)
    with seeded(0):
        critic = Critic(architecture, architecture.actions.size)
        actions = torch.randn(len(observations), architecture.actions.size, requires_grad=True)

    def gradients(values: Tensor) -> Tensor:
        each = torch.autograd.grad(values.square().sum(), [actions, *critic.parameters()])
        return torch.cat([gradient.flatten() for gradient in each])

    try:
        ours = gradients(run(critic, architecture.activation, observations, actions))
    except (AttributeError, RuntimeError):  # one of torch's private functions has gone or changed
        return False
    theirs = gradients(critic(observations, actions))
    if not (agrees := bool((ours - theirs).norm() <= 1e-3 * theirs.norm())):
        tell("The fused passes disagree with autograd, so autograd is used.")
    return agrees


def takes(observations: Tensor) -> bool:
    return is_plain(observations) and not torch.is_autocast_enabled("cpu")


def run(
    module: Any,
    activation: str,
    observations: Tensor,
    actions: Tensor | None = None,
    learns: bool = True,
) -> Tensor:
    """Its head's outputs. Gradients reach the actions, and if it `learns`, its parameters."""
    with torch.no_grad():
        forward = Pass(module, activation, observations, actions)
    if not torch.is_grad_enabled():
        return forward.outputs
    return _Backward.apply(forward, actions, *(forward.parameters if learns else ()))


class _Backward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: Pass, actions: Tensor | None, *parameters: Tensor) -> Tensor:
        ctx.forward_pass = forward
        return forward.outputs.detach()  # or the pass and the graph would keep each other alive

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _, to_actions, *to_parameters = ctx.needs_input_grad
        own, for_actions = ctx.forward_pass.gradients(gradient, bool(to_parameters), to_actions)
        return None, for_actions, *own
