"""The stock encoder of pictures, sized to each."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_dppo.envs.observations import Group

# Each layer's channels, kernel and stride. The first are those of Mnih et al. (2015), and the last
# that of Young and Tian (2019).
_LARGE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_MEDIUM = ((32, 4, 2), (32, 3, 2))
_GRID = ((16, 3, 1),)
_HALVING = (64, 3, 2)
_MOST_CELLS = 100  # after a large picture's last layer


class Convolutions(nn.Sequential):
    """From (batch, *shape) to (batch, features). Stacked frames become channels."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.channels_last = _has_channels_last(shape[-3:])
        self.height, self.width = sides = shape[-3:-1] if self.channels_last else shape[-2:]
        self.channels = channels = math.prod(shape) // math.prod(sides)
        plan = list(_LARGE if min(sides) >= 36 else _MEDIUM if min(sides) > 16 else _GRID)
        while plan:
            outputs, kernel, stride = plan.pop(0)
            kernels: Any = tuple(min(kernel, side) for side in sides)
            # Just enough that no row or column at the edge goes unseen.
            short = ((k - side) % stride for k, side in zip(kernels, sides, strict=True))
            padding: Any = tuple(math.ceil(pixels / 2) for pixels in short)
            layer = nn.Conv2d(channels, outputs, kernels, stride, padding)
            nn.init.orthogonal_(layer.weight, 2**0.5)
            nn.init.zeros_(layer.get_parameter("bias"))
            self.append(layer).append(nn.ReLU(inplace=True))
            spans = zip(sides, padding, kernels, strict=True)
            channels, sides = outputs, tuple((s + 2 * p - k) // stride + 1 for s, p, k in spans)
            if not plan and math.prod(sides) > _MOST_CELLS and max(self.height, self.width) > 32:
                plan.append(_HALVING)

    def forward(self, pictures: Tensor) -> Tensor:
        if not self.channels_last:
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
            size = f"{layers.height} x {layers.width} with {layers.channels} channels"
            yield f"The {label} is a picture of {size}, so it gets a convolutional encoder."


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    """Two equal neighbours are the sides. Otherwise the channels are the shorter end."""
    first, middle, last = shape
    return first == middle or (middle != last and last <= first)
