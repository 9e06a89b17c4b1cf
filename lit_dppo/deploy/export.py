"""Writes a policy as one file that needs nothing of ours: raw observation in, valid action out."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from lit_dppo.checkpoint.files import replacing
from lit_dppo.deploy.model import LoadedModel
from lit_dppo.deploy.policy import Policy
from lit_dppo.deploy.raw_inputs import RawInputs
from lit_dppo.errors import RunError, UsageError, import_extra

TOLERANCE = 1e-5  # of each action's range
_SUFFIXES = (".onnx", ".pt2")

Runner = Callable[[dict[str, np.ndarray]], list[np.ndarray]]


class StandalonePolicy(nn.Module):
    def __init__(self, model: LoadedModel, inputs: RawInputs) -> None:
        super().__init__()
        self.actor, self.actions = model.actor, model.architecture.actions
        mean, scale, clip = _column_filter(model)
        constants = {
            "sources": inputs.sources,
            "matches": np.nan_to_num(inputs.matches),
            "one_hot": ~np.isnan(inputs.matches),
            "mean": mean,
            "scale": scale,
            "floor": -clip,
            "ceiling": clip,
            "offset": self.actions.offset,
            "spread": self.actions.scale,
            "low": self.actions.low,
            "high": self.actions.high,
        }
        for name, array in constants.items():
            self.register_buffer(name, torch.tensor(array))

    def forward(self, observation: Tensor, state_in: Tensor | None = None) -> Any:
        own: Any = self
        # In float64, as in training: observations far from zero would lose their digits.
        flat = observation.flatten(1).double().index_select(1, own.sources)
        flat = torch.where(own.one_hot, (flat == own.matches).double(), flat)
        filtered = ((flat - own.mean) * own.scale).float()
        filtered = torch.minimum(torch.maximum(filtered, own.floor), own.ceiling)
        output, state_out = self.actor(filtered, state_in)
        action = own.offset + own.spread * output.double()
        action = torch.minimum(torch.maximum(action, own.low), own.high)
        if self.actions.is_integer:
            action = action.round()
        action = action.float().reshape(-1, *self.actions.shape)
        return action if state_in is None else (action, state_out)


def _column_filter(model: LoadedModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, scale and clip of each column of the network's input. Pictures are only scaled."""
    layout, filter = model.architecture.observations, model.snapshot.filter
    mean, scale, clip = np.zeros(layout.size), np.ones(layout.size), np.ones(layout.size, "f")
    vectors = layout.vector_columns
    mean[vectors], scale[vectors], clip[vectors] = filter.moments.mean, filter.scale, filter.clip
    for group in layout.pictures:
        scale[group.columns], clip[group.columns] = group.picture_scale, 255
    return mean, scale, clip


def export(model: LoadedModel, path: Path) -> float:
    """The file appears only if it agrees with `Policy.act`. Gives the largest difference."""
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(
            f"cannot tell the format of {path}: end it in .onnx or .pt2 (torch.export)"
        )
    write = _write_onnx if path.suffix.lower() == ".onnx" else _write_program
    inputs = RawInputs(model.architecture)
    example = {"observation": torch.zeros(3, *inputs.shape)}
    if model.architecture.recurrent:
        example["state_in"] = torch.zeros(3, model.architecture.state_size)
    batch = torch.export.Dim("batch")
    module = StandalonePolicy(model, inputs).eval()
    with replacing(path) as partial, _quiet():
        try:
            runner = write(module, example, {name: {0: batch} for name in example}, partial)
        except (UsageError, OSError):
            raise
        except Exception as error:  # a user's encoder may branch on its data, for one
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise RunError(f"torch cannot trace this policy: {cause}") from error
        difference = _largest_difference(runner, model, inputs)
        if not difference <= TOLERANCE:
            raise RunError(
                f"the export differs from policy.act by {difference:.1e} of the action range "
                f"(at most {TOLERANCE:.0e} is allowed), so {path} was not written"
            )
    return difference


def _write_onnx(module: nn.Module, example: dict[str, Tensor], axes: Any, path: Path) -> Runner:
    import_extra("onnxscript", "export")
    runtime: Any = import_extra("onnxruntime", "export")
    names = {"input_names": list(example), "output_names": ["action", "state_out"][: len(example)]}
    program: Any = torch.onnx.export(
        module,
        tuple(example.values()),
        dynamic_shapes=axes,
        verbose=False,
        **names,  # type: ignore[arg-type]
    )
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    path.write_bytes(model.SerializeToString())
    session = runtime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def _write_program(module: nn.Module, example: dict[str, Tensor], axes: Any, path: Path) -> Runner:
    content = io.BytesIO()
    torch.export.save(
        torch.export.export(module, tuple(example.values()), dynamic_shapes=axes), content
    )
    path.write_bytes(content.getvalue())
    loaded = torch.export.load(io.BytesIO(path.read_bytes())).module()

    def run(feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
        outputs = loaded(*map(torch.from_numpy, feeds.values()))
        return [o.detach().numpy() for o in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run


def _largest_difference(runner: Runner, model: LoadedModel, inputs: RawInputs) -> float:
    """Over short episodes of usual and of huge observations, at two batch sizes."""
    architecture, actions = model.architecture, model.architecture.actions
    ranges = 1.0 if actions.choices else 2 * np.maximum(actions.scale, 1e-30)
    random, largest = np.random.default_rng(0), 0.0
    for rows, spread in ((1, 1.0), (16, 1.0), (4, 1e6)):
        policies = [Policy(model) for _ in range(rows)]
        state = np.zeros((rows, architecture.state_size), np.float32)
        for _ in range(4):
            drawn = [_draw(model, random, spread) for _ in policies]
            feeds = {"observation": np.array([inputs.encode(observation) for observation in drawn])}
            exported, *next_state = runner(feeds | ({"state_in": state} if state.size else {}))
            state = next_state[0] if next_state else state
            expected = np.array([policy.act(o) for policy, o in zip(policies, drawn, strict=True)])
            expected = expected.reshape(rows, -1).astype(np.float32)
            # A range that is tiny beside its offset is finer than float32 can express.
            errors = np.abs(exported.reshape(rows, -1) - expected) - np.spacing(np.abs(expected))
            largest = np.maximum(largest, (errors / ranges).max())
    return float(largest)


def _draw(model: LoadedModel, random: np.random.Generator, spread: float) -> Any:
    """An observation whose real entries lie around those of training, and are exact in float32."""
    space, (mean, scale, _) = model.architecture.observations.space, _column_filter(model)
    space.seed(int(random.integers(2**31)))
    usual = mean + spread * random.standard_normal(len(scale)) / scale
    return _fill(space, iter(usual.astype(np.float32).tolist()))


def _fill(space: spaces.Space, numbers: Iterator[float]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _fill(part, numbers) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_fill(part, numbers) for part in space)
    values = np.fromiter(numbers, float, spaces.flatdim(space))
    if isinstance(space, spaces.Box) and np.dtype(space.dtype).kind == "f":
        limit = np.finfo(space.dtype).max
        return values.clip(-limit, limit).astype(space.dtype).reshape(space.shape)
    return space.sample()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
