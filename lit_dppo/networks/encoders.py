"""Encoders, which come before a network's dense layers."""

import contextlib
import inspect
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lit_dppo.envs import naming
from lit_dppo.envs.spaces.observations import Group
from lit_dppo.errors import SettingError, UsageError
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.pictures import PictureEncoder
from lit_dppo.redaction import blanked


class Conv1dEncoder(nn.Module):
    """Four convolutions along the observation. Stacked frames are its channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        layers: list[nn.Module] = []
        for width, kernel in ((32, 3), (32, 3), (64, 2), (64, 1)):
            layers += [nn.Conv1d(channels, width, kernel, padding=kernel // 2), nn.LeakyReLU(0.1)]
            channels = width
        self.layers = nn.Sequential(*layers)

    def forward(self, observations: Tensor) -> Tensor:
        """From (batch, size) to (batch, features)."""
        return self.layers(observations.unflatten(1, (self.channels, -1))).flatten(1)


class ByGroup(nn.Module):
    """Gives `inner` a dict of the groups, each in its real shape."""

    def __init__(self, inner: nn.Module, groups: Sequence[Group]) -> None:
        super().__init__()
        self.inner = inner
        self.shapes = [(group.name, group.shape) for group in groups]

    def forward(self, observations: Tensor) -> Tensor:
        """Split flat observations into their groups, and encode those."""
        groups = {}
        first = 0
        for name, shape in self.shapes:
            last = first + math.prod(shape)
            groups[name] = observations[:, first:last].reshape(-1, *shape)
            first = last
        return self.inner(groups)


def build_encoder(
    architecture: Architecture, groups: Sequence[Group], input_size: int
) -> tuple[nn.Module, int]:
    """An encoder of those groups, from (batch, input_size) to (batch, width), and that width."""
    try:
        encoder = _construct(architecture, groups, input_size)
        with torch.no_grad():
            output = encoder.eval()(torch.zeros(2, input_size))
        (_, width) = output.shape
    except UsageError:
        raise
    except Exception as error:
        raise SettingError(
            "model.encoder",
            f"must turn a (batch, {input_size}) tensor, or with by_group a dict, into "
            f"(batch, features), but {architecture.encoder} gave {type(error).__name__}: {error}",
        ) from error
    return encoder.train(), width


def convolved_products(encoder: nn.Module, input_size: int) -> int:
    """The multiplications in its convolutions, for one observation."""
    counts = []

    def count(layer: nn.Conv1d | nn.Conv2d, inputs: object, output: Tensor) -> None:
        if layer.weight.requires_grad:
            counts.append(output.numel() * layer.weight[0].numel())

    layers = [each for each in encoder.modules() if isinstance(each, nn.Conv1d | nn.Conv2d)]
    if not layers:
        return 0
    with contextlib.ExitStack() as stack, torch.no_grad():
        stack.callback(encoder.train, encoder.training)
        for layer in layers:
            stack.enter_context(layer.register_forward_hook(count))
        encoder.eval()(layers[0].weight.new_zeros(1, input_size))
    return sum(counts)


def _construct(architecture: Architecture, groups: Sequence[Group], input_size: int) -> nn.Module:
    if architecture.encoder is None:
        return ByGroup(PictureEncoder(groups), groups)
    if architecture.encoder == "conv1d":
        shape = architecture.observations.space.shape or ()
        return Conv1dEncoder(math.prod(shape[:-1]))
    encoder_class = naming.import_class(architecture.encoder, nn.Module)
    naming.remember(encoder_class, architecture.encoder)
    kwargs = blanked(architecture.encoder_kwargs or {})
    by_group = getattr(encoder_class, "by_group", False)
    arguments = [{group.name: group.shape for group in groups} if by_group else input_size]
    try:
        inspect.signature(encoder_class).bind(*arguments, **kwargs)
    except TypeError:  # an encoder need not take its input's size
        arguments = []
    encoder = encoder_class(*arguments, **kwargs)
    return ByGroup(encoder, groups) if by_group else encoder
