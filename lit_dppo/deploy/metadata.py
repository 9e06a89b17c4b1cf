"""What an export says about its own inputs and outputs. docs/deployment.md lists the keys."""

import math

import numpy as np

from lit_dppo.deploy.model import LoadedModel
from lit_dppo.deploy.raw_inputs import RawInputs
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.version import __version__


def export_metadata(model: LoadedModel, inputs: RawInputs) -> dict[str, object]:
    """JSON data. Shapes leave out the batch axis, and an infinite bound is null."""
    architecture = model.architecture
    choices = architecture.actions.choices
    metadata: dict[str, object] = {
        "version": __version__,
        "observation": {"shape": list(inputs.shape), "parts": inputs.parts},
        "action": _action_metadata(architecture.actions),
    }
    if architecture.masked:
        metadata["action_mask"] = {"shape": [sum(choices)], "choices": choices}
    if architecture.recurrent:
        metadata["state"] = {"shape": [architecture.state_size]}
    if model.env_metadata:
        metadata["task"] = model.env_metadata
    return metadata


def _action_metadata(actions: Actions) -> dict[str, object]:
    metadata: dict[str, object] = {
        "shape": list(actions.shape),
        "low": _finite_or_none(actions.low),
        "high": _finite_or_none(actions.high),
        "whole_numbers": all(part.is_integer for part in actions.parts),
    }
    if actions.is_nested:
        metadata["parts"] = [
            {
                "name": part.name,
                "start": part.columns.start,
                "size": part.columns.stop - part.columns.start,
                "whole_numbers": part.is_integer,
            }
            for part in actions.parts
        ]
    return metadata


def _finite_or_none(bounds: np.ndarray) -> list[float | None]:
    return [bound if math.isfinite(bound) else None for bound in bounds.tolist()]
