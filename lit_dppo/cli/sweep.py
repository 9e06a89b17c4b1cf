"""Train several seeds, or search hyperparameters. To resume, give the same command again."""

from pathlib import Path

from lit_dppo.cli.flags import Parser, add_training_flags, parse_training_flags, whole_number
from lit_dppo.errors import import_extra, tell
from lit_dppo.paths import user_path
from lit_dppo.request import make_request

_SEARCH_HELP = (
    "A setting to search, with a range (model.epochs=3:10), a log range (model.lr=1e-4:1e-2:log) "
    "or choices ('model.hidden_sizes=[[64,64],[256,256]]'). Repeat it for more settings."
)


def main(arguments: list[str]) -> int:
    """Runs the sweep, and gives the exit status."""
    parser = Parser(
        "sweep", __doc__, epilog="Any setting of `run` works here too, as in --model.lr 3e-4."
    )
    add_training_flags(parser)
    parser.add_argument(
        "--out",
        type=user_path,
        default=Path("lightning_logs/sweep"),
        metavar="DIR",
        help="The sweep's folder. The default is %(default)s.",
    )
    parser.add_argument(
        "--seeds",
        type=whole_number(1),
        metavar="N",
        help="How many seeds to train, counting up from --seed. The default is 3, or in a search, "
        "1 for each trial.",
    )
    parser.add_argument(
        "--search", action="append", default=[], metavar="KEY=RANGE", help=_SEARCH_HELP
    )
    parser.add_argument(
        "--trials",
        type=whole_number(1),
        default=20,
        metavar="N",
        help="How many trials a search runs. The default is 20.",
    )
    options, settings, trainer_flags = parse_training_flags(parser, arguments)
    request = make_request("run", options.config, settings)
    request.config.add_trainer_flags(trainer_flags)

    from lit_dppo.analysis.sweep import Sweep, note_missing_secrets
    from lit_dppo.runtime.folder import claim
    from lit_dppo.session import check

    note_missing_secrets(options.out, request.config)
    base = check(request)
    first = base["seed_everything"]
    count = options.seeds or (1 if options.search else 3)
    sweep = Sweep(options.out, base, list(range(first, first + count)))
    if options.search:
        import_extra("optuna", "sweep")
        from lit_dppo.analysis.search import parse_space, search

        space = parse_space(options.search, sweep)
    if request.recipe:
        tell(f"Using the recipe {request.recipe}.")
    with claim(options.out, Path()):
        sweep.settle_plan(request.config, options.search)
        if not options.search:
            return sweep.run_seeds()
        search(sweep, space, options.trials)
    return 0
