"""Write a policy as one file, with observation normalisation and action scaling inside."""

from lit_dppo.cli.flags import RUN_HELP, Parser, whole_number
from lit_dppo.errors import tell
from lit_dppo.paths import user_path


def main(arguments: list[str]) -> None:
    """Writes the file, checks it against the policy, and lists its inputs and outputs."""
    parser = Parser("export", __doc__)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument(
        "--to",
        required=True,
        type=user_path,
        metavar="FILE",
        help="The file to write: .onnx for ONNX, or .pt2 for torch.export.",
    )
    parser.add_argument(
        "--dtype",
        choices=("float32", "float64"),
        default="float64",
        help="The precision of observation normalisation in the file. The default is float64. "
        "Choose float32 for a runtime that has no float64.",
    )
    parser.add_argument(
        "--opset",
        type=whole_number(13),
        metavar="N",
        help="The ONNX opset, 13 or later. The default is torch's.",
    )
    options = parser.parse(arguments)

    from lit_dppo.deploy.export import export
    from lit_dppo.deploy.model import LoadedModel
    from lit_dppo.deploy.raw_inputs import RawInputs

    model = LoadedModel.read(options.run)
    print(f"Using {model.path}")
    difference = export(model, options.to, options.dtype, options.opset)
    for warning in model.env_metadata.get("warnings", []):
        tell(f"Warning: {warning}")
    architecture = model.architecture
    inputs = RawInputs(architecture)
    print(f"Wrote {options.to}. It matches policy.act within {difference:.0e} of the action range.")
    print(f"  observation  float32 {_shape(inputs.shape)}")
    if inputs.groups[0].path:
        for group, part in zip(inputs.groups, inputs.parts, strict=True):
            print(f"    columns {part['start']}:{part['start'] + part['size']} = {group.label}")
    print(f"  action       float32 {_shape(architecture.actions.shape)}")
    if architecture.actions.is_nested:
        for own in architecture.actions.parts:
            print(f"    columns {own.columns.start}:{own.columns.stop} = {own.name}")
    if architecture.masked:
        shape = _shape((architecture.observations.mask_size,))
        print(f"  action_mask  float32 {shape}: 1 where a choice is allowed, else 0")
    if architecture.recurrent:
        shape = _shape((architecture.state_size,))
        print(
            f"  state_in     float32 {shape}: zeros when an episode begins, then the last state_out"
        )


def _shape(shape: tuple[int, ...]) -> str:
    return f"[{', '.join(['batch', *map(str, shape)])}]"
