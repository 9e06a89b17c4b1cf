"""The stock encoder of pictures, sized to each."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from lit_dppo.envs.spaces.observations import Group
from lit_dppo.networks.picture_plan import PicturePlan

_PIECE_VALUES = 2**20  # on a CPU, a larger batch is convolved in pieces of this size


class Convolutions(nn.Sequential):
    """From (batch, *shape) to (batch, features). Stacked frames become channels."""

    def __init__(self, shape: tuple[int, ...], label: str = "observation") -> None:
        super().__init__()
        self.label = label
        self.plan = PicturePlan(shape)
        for sizes in self.plan.layers:
            layer = nn.Conv2d(*sizes)
            nn.init.orthogonal_(layer.weight, 2**0.5)
            nn.init.zeros_(layer.get_parameter("bias"))
            self.append(layer)
            self.append(nn.ReLU(inplace=True))

    def forward(self, pictures: Tensor) -> Tensor:
        """Each picture's features, flattened with the channels last."""
        is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        if is_traced or not pictures.is_cpu or pictures.numel() <= _PIECE_VALUES:
            return self._convolve(pictures)
        # Pieces stay in a CPU's cache, and the backward pass needs scratch memory for only one.
        pieces = pictures.chunk(math.ceil(pictures.numel() / _PIECE_VALUES))
        return torch.cat([self._convolve(piece) for piece in pieces])

    def _convolve(self, pictures: Tensor) -> Tensor:
        if pictures.ndim == 3:  # grey, with no axis for its one channel
            pictures = pictures.unsqueeze(-1)
        elif not self.plan.channels_last:
            pictures = pictures.flatten(1, -3).permute(0, 2, 3, 1)
        elif pictures.ndim == 5:
            pictures = pictures.permute(0, 2, 3, 1, 4).flatten(3)
        # With the channels last in memory, oneDNN and cuDNN need not reorder around each layer.
        features = super().forward(pictures.contiguous().permute(0, 3, 1, 2))
        return features.permute(0, 2, 3, 1).flatten(1)


class PictureEncoder(nn.Module):
    """Gives each picture its own convolutions, and passes vectors on unchanged."""

    def __init__(self, groups: Sequence[Group]) -> None:
        super().__init__()
        pictures = [group for group in groups if group.is_picture]
        self.names = [group.name for group in pictures]
        self.convolutions = nn.ModuleList(
            Convolutions(group.shape, group.label) for group in pictures
        )

    def forward(self, groups: Mapping[str, Tensor]) -> Tensor:
        """The pictures' features and the vectors, side by side in the groups' order."""
        convolutions = dict(zip(self.names, self.convolutions, strict=True))
        parts = []
        for name, values in groups.items():
            if name in convolutions:
                parts.append(convolutions[name](values))
            else:
                parts.append(values.unsqueeze(-1).flatten(1))  # a scalar becomes one column
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]


def notices(network: nn.Module) -> list[str]:
    """A line for the user about each picture that the network convolves."""
    lines = []
    for module in network.modules():
        if isinstance(module, Convolutions):
            plan = module.plan
            channels = "1 channel" if plan.channels == 1 else f"{plan.channels} channels"
            lines.append(
                f"The {module.label} is a picture of {plan.height} x {plan.width} with {channels}, "
                "so it gets a convolutional encoder (see model.picture_keys)."
            )
    return list(dict.fromkeys(lines))  # the actor and the critic may read the same one
