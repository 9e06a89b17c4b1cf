"""Draw learning curves, and list final scores. Runs that differ only in seed share a line."""

from lit_dppo.cli.flags import Parser
from lit_dppo.errors import UsageError, import_extra, tell
from lit_dppo.paths import user_path

_FORMATS = (".png", ".svg", ".pdf", ".jpg")


def main(arguments: list[str]) -> None:
    """Writes the picture, and prints a table of the same runs."""
    parser = Parser("plot", __doc__)
    parser.add_argument(
        "runs",
        nargs="+",
        type=user_path,
        metavar="RUN",
        help="Run folders, or folders that hold them.",
    )
    parser.add_argument(
        "--to",
        required=True,
        type=user_path,
        metavar="FILE",
        help=f"The picture to write: {', '.join(_FORMATS)}.",
    )
    parser.add_argument(
        "--x",
        choices=("steps", "seconds"),
        default="steps",
        help="The x axis: environment steps (the default), or wall-clock seconds.",
    )
    parser.add_argument(
        "--y",
        default="train",
        metavar="TAG",
        help="What to draw: train (the default) is the training return, with exploration noise, "
        "and eval is the evaluation return. Any logged tag works too, such as train/kl.",
    )
    options = parser.parse(arguments)
    if options.to.suffix.lower() not in _FORMATS:
        raise UsageError(f"cannot tell the format of {options.to}: end it in {', '.join(_FORMATS)}")
    import_extra("matplotlib.figure", "plot")

    from lit_dppo.analysis.chart import draw
    from lit_dppo.analysis.groups import group_runs
    from lit_dppo.analysis.table import final_table

    panels = group_runs(options.runs, options.y)
    draw(panels, options.x, options.y, options.to)
    print(final_table(panels, options.y))
    tell(f"Wrote {options.to}")
