"""Proportional prioritised sampling (Schaul et al. 2016)."""

import numpy as np


class SumTree:
    """A binary tree in one array: node n is the sum of nodes 2n and 2n + 1."""

    def __init__(self, capacity: int) -> None:
        self.depth = max(1, (capacity - 1).bit_length())
        self.first_leaf = 2**self.depth
        self.nodes = np.zeros(2 * self.first_leaf)

    @property
    def total(self) -> float:
        """The sum of all the leaves."""
        return float(self.nodes[1])

    def get(self, indices: np.ndarray) -> np.ndarray:
        """The values of those leaves."""
        return self.nodes[self.first_leaf + indices]

    def set(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        """Changes those leaves, and the sums above them."""
        nodes = self.first_leaf + indices
        self.nodes[nodes] = values
        for _ in range(self.depth):
            nodes = nodes // 2
            self.nodes[nodes] = self.nodes[2 * nodes] + self.nodes[2 * nodes + 1]

    def find(self, masses: np.ndarray) -> np.ndarray:
        """For each mass, the first leaf at which the cumulative sum exceeds it."""
        nodes = np.ones(masses.shape, int)
        for _ in range(self.depth):
            left = self.nodes[2 * nodes]
            go_right = (masses >= left) & (self.nodes[2 * nodes + 1] > 0)  # despite rounding
            masses = masses - left * go_right
            nodes = 2 * nodes + go_right
        return nodes - self.first_leaf


class Priorities:
    """Each transition's chance of being drawn, which follows its TD error."""

    def __init__(self, capacity: int, alpha: float) -> None:
        self.tree = SumTree(capacity)
        self.alpha = alpha
        self.largest = 1.0

    def admit(self, indices: np.ndarray, are_real: np.ndarray) -> None:
        """New transitions get the largest priority so far, so each is soon seen."""
        self.tree.set(indices, self.largest * are_real)

    def update(self, indices: np.ndarray, errors: np.ndarray) -> None:
        """Sets the priorities of transitions that have just been learnt from."""
        priorities = (np.abs(errors, dtype=float) + 1e-6) ** self.alpha
        self.tree.set(indices, priorities)
        self.largest = max(self.largest, float(priorities.max()))

    def sample(
        self, random: np.random.Generator, shape: tuple[int, int], beta: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Indices and importance weights, one minibatch a row. Each row's largest weight is 1."""
        indices = self.tree.find(random.random(shape) * self.tree.total)
        weights = self.tree.get(indices) ** -beta
        return indices, weights / weights.max(axis=1, keepdims=True)
