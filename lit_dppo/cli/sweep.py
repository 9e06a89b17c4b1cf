"""Train several seeds, or search hyperparameters. The same command again resumes a sweep."""

from pathlib import Path

from lit_dppo.cli.flags import Parser, add_training_flags, parse_training_flags, whole_number
from lit_dppo.config.request import make_request
from lit_dppo.errors import tell

_SEARCH_HELP = (
    "a key to search: model.lr=1e-4:1e-2:log, model.epochs=3:10, or choices such as "
    "'model.hidden_sizes=[[64,64],[256,256]]'"
)


def main(arguments: list[str]) -> int:
    parser = Parser("sweep", __doc__, epilog="Dotted keys such as --model.lr work here too.")
    add_training_flags(parser)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("lightning_logs/sweep"),
        metavar="DIR",
        help="(%(default)s)",
    )
    parser.add_argument(
        "--seeds", type=whole_number(1), metavar="N", help="from --seed up (3; per trial, 1)"
    )
    parser.add_argument(
        "--search", action="append", default=[], metavar="KEY=RANGE", help=_SEARCH_HELP
    )
    parser.add_argument(
        "--trials", type=whole_number(1), default=20, metavar="N", help="in a search (20)"
    )
    options, settings, trainer_flags = parse_training_flags(parser, arguments)
    request = make_request("run", options.config, settings)
    request.config.add_trainer_flags(trainer_flags)

    from lit_dppo.analysis.search import parse_space, search
    from lit_dppo.analysis.sweep import Sweep
    from lit_dppo.runtime.folder import claim
    from lit_dppo.session import check

    base = check(request)
    first, count = base["seed_everything"], options.seeds or (1 if options.search else 3)
    sweep = Sweep(options.out, base, list(range(first, first + count)))
    space = parse_space(options.search, sweep) if options.search else {}
    if request.recipe:
        tell(f"Using the recipe {request.recipe}.")
    with claim(options.out, Path()):
        sweep.settle_plan(request.config, options.search)
        return search(sweep, space, options.trials) if space else sweep.run_seeds()
