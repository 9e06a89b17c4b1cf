"""Writes a policy as one file that needs nothing of ours: raw observation in, valid action out."""

import contextlib
import io
import json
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
from lit_dppo.deploy.standalone import StandalonePolicy, describe_layout
from lit_dppo.errors import RunError, UsageError, import_extra

TOLERANCE = 1e-5  # of each action's range
METADATA_KEY = "lit_dppo"
_OLDEST_DYNAMO_OPSET = 18  # below it, only the TorchScript exporter writes them
_SUFFIXES = (".onnx", ".pt2")

Runner = Callable[[dict[str, np.ndarray]], list[np.ndarray]]


def export(
    model: LoadedModel, path: Path, dtype: str = "float64", opset: int | None = None
) -> float:
    """The file appears only if it agrees with `Policy.act`. Gives the largest difference."""
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(
            f"cannot tell the format of {path}: end it in .onnx or .pt2 (torch.export)"
        )
    if opset and path.suffix.lower() != ".onnx":
        raise UsageError(f"--opset is for .onnx files, and {path} is none")
    inputs = RawInputs(model.architecture)
    example = {"observation": torch.zeros(3, *inputs.shape)}
    if model.architecture.recurrent:
        example["state_in"] = torch.zeros(3, model.architecture.state_size)
    if mask_size := model.architecture.observations.mask_size:
        example["action_mask"] = torch.ones(3, mask_size)
    module = StandalonePolicy(model, inputs, getattr(torch, dtype)).eval()
    metadata = {METADATA_KEY: json.dumps(describe_layout(model, inputs))}
    with replacing(path) as partial, _quiet():
        try:
            if path.suffix.lower() == ".onnx":
                runner = _write_onnx(module, example, metadata, partial, opset)
            else:
                runner = _write_program(module, example, metadata, partial)
        except (UsageError, OSError):
            raise
        except Exception as error:  # a user's encoder may branch on its data, for one
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            for_opset = f" for opset {opset}" if opset else ""
            raise RunError(f"torch cannot trace this policy{for_opset}: {cause}") from error
        difference = _largest_difference(runner, model, inputs)
        if not difference <= TOLERANCE:
            raise RunError(
                f"the export differs from policy.act by {difference:.1e} of the action range "
                f"(at most {TOLERANCE:.0e} is allowed), so {path} was not written"
            )
    return difference


def _write_onnx(
    module: nn.Module,
    example: dict[str, Tensor],
    metadata: dict[str, str],
    path: Path,
    opset: int | None,
) -> Runner:
    import_extra("onnxscript", "export")
    onnx: Any = import_extra("onnx", "export")
    runtime: Any = import_extra("onnxruntime", "export")
    outputs = ["action"] + ["state_out"] * ("state_in" in example)
    options: Any = {"input_names": [*example], "output_names": outputs, "opset_version": opset}
    arguments = tuple(example.values())
    if opset and opset < _OLDEST_DYNAMO_OPSET:
        content: Any = io.BytesIO()
        axes = {name: {0: "batch"} for name in [*example, *outputs]}
        torch.onnx.export(module, arguments, content, dynamic_axes=axes, dynamo=False, **options)
        model = onnx.load_from_string(content.getvalue())
    else:
        shapes = _batch_axes(example)
        program: Any = torch.onnx.export(
            module, arguments, dynamic_shapes=shapes, verbose=False, **options
        )
        model = program.model_proto
    written = next(each.version for each in model.opset_import if each.domain == "")
    if opset and written != opset:
        raise UsageError(f"this version of torch cannot write opset {opset}")

    # Older runtimes refuse a newer IR version, whatever the graph holds.
    graph = model.graph
    for part in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        del part.metadata_props[:]  # they need IR 10, and hold this machine's paths
        part.ClearField("doc_string")
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    onnx.helper.set_model_props(model, metadata)
    path.write_bytes(model.SerializeToString())
    session = runtime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def _write_program(
    module: nn.Module, example: dict[str, Tensor], metadata: dict[str, str], path: Path
) -> Runner:
    content, axes = io.BytesIO(), _batch_axes(example)
    program = torch.export.export(module, tuple(example.values()), dynamic_shapes=axes)
    torch.export.save(program, content, extra_files=metadata)
    path.write_bytes(content.getvalue())
    loaded = torch.export.load(io.BytesIO(path.read_bytes())).module()

    def run(feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
        outputs = loaded(*map(torch.from_numpy, feeds.values()))
        return [o.detach().numpy() for o in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run


def _batch_axes(example: dict[str, Tensor]) -> tuple[Any, ...]:
    batch = torch.export.Dim("batch")
    return tuple({0: batch} for _ in example)


def _largest_difference(runner: Runner, model: LoadedModel, inputs: RawInputs) -> float:
    """Over short episodes of usual and of huge observations, at two batch sizes."""
    architecture, actions = model.architecture, model.architecture.actions
    ranges = 2 * np.maximum(actions.scale, 1e-30)
    ranges[actions.discrete_columns] = 1
    random, largest = np.random.default_rng(0), 0.0
    for rows, spread in ((1, 1.0), (16, 1.0), (4, 1e6)):
        policies = [Policy(model) for _ in range(rows)]
        state = np.zeros((rows, architecture.state_size), np.float32)
        for _ in range(4):
            drawn = [_draw(model, random, spread) for _ in policies]
            feeds = {"observation": np.array([inputs.encode(observation) for observation in drawn])}
            feeds |= {"state_in": state} if state.size else {}
            masks: Any = [None] * rows
            if architecture.masked:
                feeds["action_mask"] = masks = _draw_masks(actions.choices, rows, random)
            exported, *next_state = runner(feeds)
            state = next_state[0] if next_state else state
            cases = zip(policies, drawn, masks, strict=True)
            expected = np.array([actions.flatten(p.act(o, mask=m)) for p, o, m in cases], "f")
            # A range that is tiny beside its offset is finer than float32 can express.
            errors = np.abs(exported.reshape(rows, -1) - expected) - np.spacing(np.abs(expected))
            largest = np.maximum(largest, (errors / ranges).max())
    return float(largest)


def _draw_masks(choices: list[int], rows: int, random: np.random.Generator) -> np.ndarray:
    """Each allows half of an action's choices."""
    masks = [np.hstack([random.permutation(n) < n / 2 for n in choices]) for _ in range(rows)]
    return np.array(masks, np.float32)


def _draw(model: LoadedModel, random: np.random.Generator, spread: float) -> Any:
    """An observation whose real entries lie around those of training, and are exact in float32."""
    layout = model.architecture.observations
    space, (mean, scale, _) = layout.space, model.snapshot.filter.per_column(layout)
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
