"""Keeps an actor and a critic mirror-symmetric, so that each sample teaches both sides.

Hidden units come in pairs, one of which reads the mirror image of what the other reads. That only
ties weights together, so the networks stay plain dense layers for workers and exports.
"""

import numpy as np
import torch
from torch import Tensor, nn

from lit_dppo.envs.mirror import Mirror, Reflection
from lit_dppo.errors import SettingError
from lit_dppo.networks.actor import Actor, Critic
from lit_dppo.networks.actor_critic import ActorCritic
from lit_dppo.networks.architecture import Architecture


class Symmetry:
    """For each of a network's parameters, which of its entries mirror each other."""

    def __init__(self, network: ActorCritic, architecture: Architecture, mirror: Mirror) -> None:
        self._ties: dict[Tensor, tuple[Tensor, Tensor]] = {}
        assert isinstance(network.critic, Critic)
        for name, part, outputs in (
            ("actor", network.actor, mirror.actions),
            ("critic", network.critic, Reflection.of_signs(1)),
        ):
            inputs = mirror.of_groups(group.name for group in architecture.read_by(name))
            self._tie_layers(part, inputs, outputs)
        for log_std in network.actor.distribution.parameters():
            self._tie(log_std, Reflection.of_order(mirror.actions.order))
        if self._ties.keys() != set(network.parameters()):
            raise SettingError("model.symmetry", "cannot be true for networks with other layers")

    @torch.no_grad()
    def project_new_weights(self) -> None:
        """The mean of two random matrices is smaller than either, so it is scaled back up."""
        self.project_weights()
        for parameter in self._ties:
            if parameter.ndim == 2:
                parameter *= 2**0.5

    @torch.no_grad()
    def project_weights(self) -> None:
        """Replace each with the mean of itself and its mirror image."""
        for parameter in self._ties:
            self._project(parameter, parameter)

    def project_gradients(self) -> None:
        """Likewise, so that the optimiser's moments are those of the tied weights."""
        for parameter in self._ties:
            if parameter.grad is not None:
                self._project(parameter, parameter.grad)

    def _project(self, parameter: Tensor, values: Tensor) -> None:
        order, signs = self._ties[parameter]
        if order.device != values.device:
            order, signs = self._ties[parameter] = order.to(values.device), signs.to(values.device)
        values.addcmul_(values.take(order), signs).mul_(0.5)

    def _tie_layers(self, part: Actor | Critic, inputs: Reflection, outputs: Reflection) -> None:
        for layer in part.modules():
            if isinstance(layer, nn.Linear):
                pairs = Reflection.of_order(np.arange(layer.out_features)[::-1])
                own = outputs if layer is part.head else pairs
                self._tie(layer.weight, own, inputs)
                self._tie(layer.bias, own)
                inputs = own
            elif isinstance(layer, nn.LayerNorm):
                self._tie(layer.weight, inputs)
                self._tie(layer.bias, inputs)

    def _tie(self, parameter: Tensor, rows: Reflection, columns: Reflection | None = None) -> None:
        order = torch.tensor(rows.order)
        signs = torch.tensor(rows.signs, dtype=parameter.dtype)
        if columns:
            order = order[:, None] * len(columns.order) + torch.tensor(columns.order)
            signs = signs[:, None] * torch.tensor(columns.signs)
        self._ties[parameter] = order, signs
