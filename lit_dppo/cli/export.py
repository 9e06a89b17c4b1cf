"""Write a policy as one file, with its filter and action scaling inside, and check it."""

from pathlib import Path

from lit_dppo.cli.flags import RUN_HELP, Parser


def main(arguments: list[str]) -> None:
    parser = Parser("export", __doc__)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument(
        "--to", required=True, type=Path, metavar="FILE", help=".onnx, or .pt2 for torch.export"
    )
    options = parser.parse_args(arguments)

    from lit_dppo.deploy.export import export
    from lit_dppo.deploy.model import LoadedModel
    from lit_dppo.deploy.raw_inputs import RawInputs

    model = LoadedModel.read(options.run)
    difference = export(model, options.to)
    architecture, inputs = model.architecture, RawInputs(model.architecture)
    print(f"Wrote {options.to}. It matches policy.act within {difference:.0e} of the action range.")
    print(f"  observation  float32 {_shape(inputs.shape)}")
    if inputs.groups[0].path:
        print("\n".join(f"    columns {name}" for name in inputs.names))
    print(f"  action       float32 {_shape(architecture.actions.shape)}")
    if architecture.recurrent:
        shape = _shape((architecture.state_size,))
        print(
            f"  state_in     float32 {shape}: zeros when an episode begins, then the last state_out"
        )


def _shape(shape: tuple[int, ...]) -> str:
    return f"[{', '.join(['batch', *map(str, shape)])}]"
