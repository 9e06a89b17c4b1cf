"""Sizes the stock convolutions to a picture. Workers read it too, so it needs no torch."""

import math
from typing import NamedTuple

from lit_dppo.envs.spaces.pictures import side_axes

# Each layer's channels, kernel and stride. The first are those of Mnih et al. (2015), and the last
# that of Young and Tian (2019).
_LARGE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_MEDIUM = ((32, 4, 2), (32, 3, 2))
_GRID = ((16, 3, 1),)
_HALVING = (64, 3, 2)
_MOST_CELLS = 100  # after a large picture's last layer


class Layer(NamedTuple):
    """One convolution's sizes, in the order of `nn.Conv2d`'s arguments."""

    inputs: int
    outputs: int
    kernel: tuple[int, int]
    stride: int
    padding: tuple[int, int]


class PicturePlan:
    """How a picture's axes are read, and its convolutions. Stacked frames count as channels."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        rows, columns = side_axes(shape)
        self.channels_last = columns != -1
        self.height = shape[rows]
        self.width = shape[columns]
        self.channels = math.prod(shape) // (self.height * self.width)
        self.layers = _layers_for(self.height, self.width, self.channels)

    def output_sizes(self) -> list[int]:
        """How many numbers each layer gives for one picture."""
        height = self.height
        width = self.width
        sizes = []
        for layer in self.layers:
            *_, height = _fit(height, layer.kernel[0], layer.stride)
            *_, width = _fit(width, layer.kernel[1], layer.stride)
            sizes.append(layer.outputs * height * width)
        return sizes


def _layers_for(height: int, width: int, channels: int) -> list[Layer]:
    if min(height, width) >= 36:
        waiting = list(_LARGE)
    elif min(height, width) > 16:
        waiting = list(_MEDIUM)
    else:
        waiting = list(_GRID)
    is_large = max(height, width) > 32
    layers = []
    while waiting:
        outputs, kernel, stride = waiting.pop(0)
        kernel_height, above, height = _fit(height, kernel, stride)
        kernel_width, beside, width = _fit(width, kernel, stride)
        kernels = (kernel_height, kernel_width)
        layers.append(Layer(channels, outputs, kernels, stride, padding=(above, beside)))
        channels = outputs
        if not waiting and is_large and height * width > _MOST_CELLS:
            waiting.append(_HALVING)
    return layers


def _fit(side: int, kernel: int, stride: int) -> tuple[int, int, int]:
    """The kernel, just enough padding that no edge goes unseen, and the side that results."""
    kernel = min(kernel, side)
    padding = math.ceil((kernel - side) % stride / 2)
    return kernel, padding, (side + 2 * padding - kernel) // stride + 1
