"""The stock encoder of pictures, sized to each."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_dppo.envs.spaces.observations import Group
from lit_dppo.networks.picture_plan import PicturePlan

_PIECE_VALUES = 2**20


class Convolutions(nn.Sequential):
    """From (batch, *shape) to (batch, features). Stacked frames become channels."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.plan = PicturePlan(shape)
        for sizes in self.plan.layers:
            layer = nn.Conv2d(*sizes)
            nn.init.orthogonal_(layer.weight, 2**0.5)
            nn.init.zeros_(layer.get_parameter("bias"))
            self.append(layer).append(nn.ReLU(inplace=True))

    def forward(self, pictures: Tensor) -> Tensor:
        is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        if is_traced or not pictures.is_cpu or pictures.numel() <= _PIECE_VALUES:
            return self._convolve(pictures)
        # Pieces stay in a CPU's cache, and the backward pass needs scratch memory for only one.
        pieces = pictures.chunk(math.ceil(pictures.numel() / _PIECE_VALUES))
        return torch.cat([self._convolve(piece) for piece in pieces])

    def _convolve(self, pictures: Tensor) -> Tensor:
        if not self.plan.channels_last:
            pictures = pictures.flatten(1, -3).permute(0, 2, 3, 1)
        elif pictures.ndim == 5:
            pictures = pictures.permute(0, 2, 3, 1, 4).flatten(3)
        # With the channels last in memory, oneDNN and cuDNN need not reorder around each layer.
        features = super().forward(pictures.contiguous().permute(0, 3, 1, 2))
        return features.permute(0, 2, 3, 1).flatten(1)


class PictureEncoder(nn.Module):
    """Each picture has its own convolutions. Vectors pass by them."""

    def __init__(self, groups: Sequence[Group]) -> None:
        super().__init__()
        pictures = [group for group in groups if group.is_picture]
        self.names, self.labels = [g.name for g in pictures], [g.label for g in pictures]
        self.convolutions = nn.ModuleList(Convolutions(group.shape) for group in pictures)

    def forward(self, groups: Mapping[str, Tensor]) -> Tensor:
        own = dict(zip(self.names, self.convolutions, strict=True))
        parts = [own[n](x) if n in own else x.unsqueeze(-1).flatten(1) for n, x in groups.items()]
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]


def notices(network: nn.Module) -> list[str]:
    return list(dict.fromkeys(_descriptions(network)))


def _descriptions(network: nn.Module) -> Iterator[str]:
    for encoder in (each for each in network.modules() if isinstance(each, PictureEncoder)):
        for label, layers in zip(encoder.labels, encoder.convolutions, strict=True):
            plan: Any = layers.plan
            size = f"{plan.height} x {plan.width} with {plan.channels} channels"
            yield f"The {label} is a picture of {size}, so it gets a convolutional encoder."
