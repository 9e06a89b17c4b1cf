"""The NumPy version of `networks/pictures.py`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lit_dppo.envs.spaces.observations import Group
from lit_dppo.networks.picture_plan import PicturePlan


class PictureEncoder:
    """Convolves each picture in the flat inputs, and passes vectors on unchanged."""

    def __init__(self, groups: Sequence[Group], weights: Mapping[str, np.ndarray]) -> None:
        self.groups = groups
        pictures = [group for group in groups if group.is_picture]
        self.convolutions = {
            group.name: _Convolutions(group, weights, f"trunk.encoder.inner.convolutions.{index}")
            for index, group in enumerate(pictures)
        }

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        parts = []
        for group in self.groups:
            part, inputs = np.hsplit(inputs, [math.prod(group.shape)])
            parts.append(self.convolutions[group.name](part) if group.is_picture else part)
        return np.hstack(parts)


class _Convolutions:
    def __init__(self, group: Group, weights: Mapping[str, np.ndarray], name: str) -> None:
        self.plan = PicturePlan(group.shape)
        self.shape = group.shape
        self.weights = []
        for index, layer in enumerate(self.plan.layers):
            place = 2 * index  # a ReLU follows each convolution
            kernels = weights[f"{name}.{place}.weight"]
            bias = weights[f"{name}.{place}.bias"]
            self.weights.append((kernels.transpose(2, 3, 1, 0).reshape(-1, layer.outputs), bias))

    def __call__(self, flat: np.ndarray) -> np.ndarray:
        plan = self.plan
        count = len(flat)
        colours = self.shape[-1] if plan.channels_last else 1
        frames = flat.reshape(count, -1, plan.height, plan.width, colours)
        features = np.ascontiguousarray(frames.transpose(0, 2, 3, 1, 4))
        features = features.reshape(count, plan.height, plan.width, plan.channels)
        for layer, (matrix, bias) in zip(plan.layers, self.weights, strict=True):
            if any(layer.padding):
                above, beside = layer.padding
                features = np.pad(features, [(0, 0), (above, above), (beside, beside), (0, 0)])
            windows = sliding_window_view(features, layer.kernel, axis=(1, 2))
            windows = windows[:, :: layer.stride, :: layer.stride].transpose(0, 1, 2, 4, 5, 3)
            # A product per picture, so that the rounding does not depend on the batch's size.
            sums = windows.reshape(count, -1, len(matrix)) @ matrix + bias
            features = np.maximum(sums, 0, out=sums).reshape(*windows.shape[:3], layer.outputs)
        return features.reshape(count, -1)
