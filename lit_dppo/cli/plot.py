"""Draw learning curves, with runs that differ only in their seed as one band, and list scores."""

from pathlib import Path

from lit_dppo.cli.flags import Parser
from lit_dppo.errors import UsageError, tell

_FORMATS = (".png", ".svg", ".pdf", ".jpg")


def main(arguments: list[str]) -> None:
    parser = Parser("plot", __doc__)
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="runs, or folders of runs"
    )
    parser.add_argument("--to", required=True, type=Path, metavar="FILE", help=", ".join(_FORMATS))
    parser.add_argument(
        "--x", choices=("steps", "seconds"), default="steps", help="the x axis (steps)"
    )
    parser.add_argument(
        "--y", choices=("train", "eval"), default="train", help="whose returns to draw (train)"
    )
    options = parser.parse_args(arguments)
    if options.to.suffix.lower() not in _FORMATS:
        raise UsageError(f"cannot tell the format of {options.to}: end it in {', '.join(_FORMATS)}")

    from lit_dppo.analysis.chart import draw
    from lit_dppo.analysis.groups import group_runs, score_table

    panels = group_runs(options.runs, options.y)
    draw(panels, options.x, options.y, options.to)
    print(score_table(panels))
    tell(f"Wrote {options.to}")
