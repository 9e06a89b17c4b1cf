"""Writes a policy as one file that runs without lit_dppo: raw observation in, valid action out."""

import contextlib
import functools
import io
import json
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim

from lit_dppo.checkpoint.files import replacing
from lit_dppo.deploy.export_check import Runner, largest_difference, require_float32_inputs
from lit_dppo.deploy.metadata import export_metadata
from lit_dppo.deploy.model import LoadedModel
from lit_dppo.deploy.raw_inputs import RawInputs
from lit_dppo.deploy.standalone import StandalonePolicy
from lit_dppo.errors import RunError, UsageError, import_extra

if TYPE_CHECKING:
    from onnx import ModelProto

TOLERANCE = 1e-5  # of each action's range
METADATA_KEY = "lit_dppo"
_OLDEST_DYNAMO_OPSET = 18  # only the TorchScript exporter writes older ones


def export(
    model: LoadedModel, path: Path, dtype: str = "float64", opset: int | None = None
) -> float:
    """Write the file only if it agrees with `Policy.act`, and return the largest difference."""
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        raise UsageError(
            f"cannot tell the format of {path}: end it in .onnx or .pt2 (torch.export)"
        )
    if opset and suffix != ".onnx":
        raise UsageError(f"--opset is for .onnx files, and {path} is not one")
    require_float32_inputs(model)
    inputs = RawInputs(model.architecture)
    example = {"observation": torch.zeros(3, *inputs.shape)}
    if model.architecture.recurrent:
        example["state_in"] = torch.zeros(3, model.architecture.state_size)
    if model.architecture.masked:
        example["action_mask"] = torch.ones(3, model.architecture.observations.mask_size)
    module = StandalonePolicy(model, inputs, getattr(torch, dtype)).eval()
    metadata = {METADATA_KEY: json.dumps(export_metadata(model, inputs))}
    with replacing(path) as partial, _quiet():
        try:
            if suffix == ".onnx":
                runner = _write_onnx(module, example, metadata, partial, opset)
            else:
                runner = _write_program(module, example, metadata, partial)
        except (UsageError, OSError):
            raise
        except Exception as error:  # for example, a user's encoder branches on its data
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            for_opset = f" for opset {opset}" if opset else ""
            raise RunError(f"torch cannot trace this policy{for_opset}: {cause}") from error
        difference = largest_difference(runner, model, inputs)
        if not difference <= TOLERANCE:  # NaN fails too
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
    onnx = import_extra("onnx", "export")
    onnxruntime = import_extra("onnxruntime", "export")
    model = _trace_to_onnx(module, example, opset)
    written = next(each.version for each in model.opset_import if each.domain == "")
    if opset and written != opset:
        raise UsageError(f"this version of torch cannot write opset {opset}")

    # Older runtimes refuse a newer IR version, whatever the graph holds.
    graph = model.graph
    parts: list[Any] = [graph, *graph.node, *graph.initializer]
    for part in [*parts, *graph.input, *graph.output, *graph.value_info]:
        del part.metadata_props[:]  # they need IR 10, and hold local file paths
        part.ClearField("doc_string")
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    onnx.helper.set_model_props(model, metadata)
    path.write_bytes(model.SerializeToString())
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def _trace_to_onnx(
    module: nn.Module, example: dict[str, Tensor], opset: int | None
) -> "ModelProto":
    outputs = ["action", "state_out"] if "state_in" in example else ["action"]
    trace = functools.partial(
        torch.onnx.export,
        module,
        tuple(example.values()),
        input_names=list(example),
        output_names=outputs,
        opset_version=opset,
    )
    if opset and opset < _OLDEST_DYNAMO_OPSET:
        axes = {name: {0: "batch"} for name in [*example, *outputs]}
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "policy.onnx")
            trace(str(file), dynamic_axes=axes, dynamo=False)
            return import_extra("onnx", "export").load(file)
    program = trace(dynamic_shapes=_batch_axes(example), verbose=False)
    assert program is not None
    return program.model_proto


def _write_program(
    module: nn.Module, example: dict[str, Tensor], metadata: dict[str, str], path: Path
) -> Runner:
    arguments = tuple(example.values())
    program = torch.export.export(module, arguments, dynamic_shapes=_batch_axes(example))
    content = io.BytesIO()
    torch.export.save(program, content, extra_files=metadata)
    path.write_bytes(content.getvalue())
    loaded = torch.export.load(io.BytesIO(path.read_bytes())).module()

    def run(feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
        outputs = loaded(*map(torch.from_numpy, feeds.values()))
        if isinstance(outputs, Tensor):
            outputs = [outputs]
        return [output.detach().numpy() for output in outputs]

    return run


def _batch_axes(example: dict[str, Tensor]) -> tuple[dict[int, Dim], ...]:
    batch = Dim("batch")
    return tuple({0: batch} for _ in example)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
