"""Optional torch encoders, which come before a network's dense layers."""

import inspect
import math

import torch
from torch import Tensor, nn

from lit_dppo.envs import naming
from lit_dppo.errors import SettingError, UsageError
from lit_dppo.networks.architecture import Architecture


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
        return self.layers(observations.unflatten(1, (self.channels, -1))).flatten(1)


def build_encoder(architecture: Architecture, input_size: int) -> tuple[nn.Module, int]:
    """The encoder, from (batch, input_size) to (batch, width), and that width."""
    try:
        encoder = _construct(architecture, input_size)
        with torch.no_grad():
            output = encoder.eval()(torch.zeros(2, input_size))
        (_, width) = output.shape
    except UsageError:
        raise
    except Exception as error:
        raise SettingError(
            "model.encoder",
            f"must turn a (batch, {input_size}) tensor into (batch, features), but "
            f"{architecture.encoder} gave {type(error).__name__}: {error}",
        ) from error
    return encoder.train(), width


def _construct(architecture: Architecture, input_size: int) -> nn.Module:
    assert architecture.encoder is not None
    if architecture.encoder == "conv1d":
        shape = architecture.observations.space.shape or ()
        return Conv1dEncoder(math.prod(shape[:-1]))
    encoder_class = naming.import_class(architecture.encoder, nn.Module)
    naming.remember(encoder_class, architecture.encoder)
    kwargs = architecture.encoder_kwargs or {}
    try:
        inspect.signature(encoder_class).bind(input_size, **kwargs)
    except TypeError:
        return encoder_class(**kwargs)
    return encoder_class(input_size, **kwargs)
