"""Proportional prioritised sampling (Schaul et al. 2016)."""

import numpy as np
import torch
from torch import Tensor

from lit_dppo.networks.precision import widest_float


class SumTree:
    """A binary tree in one tensor: node n is the sum of nodes 2n and 2n + 1."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.depth = max(1, (capacity - 1).bit_length())
        self.first_leaf = 2**self.depth
        self.nodes = torch.zeros(2 * self.first_leaf, dtype=widest_float(device), device=device)

    @property
    def total(self) -> Tensor:
        """The sum of all the leaves."""
        return self.nodes[1]

    def get(self, indices: Tensor) -> Tensor:
        """The values of those leaves."""
        return self.nodes[self.first_leaf + indices]

    def set(self, indices: Tensor, values: Tensor) -> None:
        """Changes those leaves, and the sums above them. A repeated one takes its last value."""
        # A GPU writes repeated indices in any order, so all of them must carry the same value.
        ordered, order = indices.sort(stable=True)
        lasts = order[torch.searchsorted(ordered, indices, right=True) - 1]
        nodes = self.first_leaf + indices
        self.nodes[nodes] = values.to(self.nodes)[lasts]
        for _ in range(self.depth):
            nodes = nodes // 2
            self.nodes[nodes] = self.nodes[2 * nodes] + self.nodes[2 * nodes + 1]

    def find(self, masses: Tensor) -> Tensor:
        """For each mass, the first leaf at which the cumulative sum exceeds it."""
        nodes = torch.ones_like(masses, dtype=torch.long)
        for _ in range(self.depth):
            left = self.nodes[2 * nodes]
            go_right = (masses >= left) & (self.nodes[2 * nodes + 1] > 0)  # despite rounding
            masses = masses - left * go_right
            nodes = 2 * nodes + go_right
        return nodes - self.first_leaf


class Priorities:
    """Each transition's chance of being drawn, which follows its TD error."""

    def __init__(self, capacity: int, alpha: float, device: torch.device) -> None:
        self.tree = SumTree(capacity, device)
        self.alpha = alpha
        self.largest = 1.0

    def admit(self, indices: Tensor, are_real: Tensor) -> None:
        """New transitions get the largest priority so far, so each is soon seen."""
        self.tree.set(indices, self.largest * are_real.to(self.tree.nodes))

    def update(self, indices: Tensor, errors: Tensor) -> None:
        """Sets the priorities of transitions that have just been learnt from."""
        priorities = (errors.to(self.tree.nodes).abs() + 1e-6) ** self.alpha
        self.tree.set(indices, priorities)
        self.largest = max(self.largest, float(priorities.max()))

    def sample(
        self, random: np.random.Generator, shape: tuple[int, int], beta: float
    ) -> tuple[Tensor, Tensor]:
        """Indices and importance weights, one minibatch a row. Each row's largest weight is 1."""
        shares = torch.from_numpy(random.random(shape)).to(self.tree.nodes)
        indices = self.tree.find(shares * self.tree.total)
        weights = self.tree.get(indices) ** -beta
        return indices, weights / weights.amax(dim=1, keepdim=True)
