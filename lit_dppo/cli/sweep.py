"""Train several seeds, or search hyperparameters. The same command again resumes a sweep."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from lit_dppo.cli.config import Config
from lit_dppo.cli.flags import Parser, add_training_flags, parse_training_flags, whole_number
from lit_dppo.cli.request import Request, make_request
from lit_dppo.cli.sweep_plan import keep_plan, planned_request
from lit_dppo.errors import RunError, tell

_SEARCH_HELP = (
    "a key to search: model.lr=1e-4:1e-2:log, model.epochs=3:10, or choices such as "
    "'model.hidden_sizes=[[64,64],[256,256]]'"
)


@dataclasses.dataclass
class Sweep:
    folder: Path
    base: dict[str, Any]  # a whole config
    seeds: list[int]

    def request(self, settings: dict[str, Any], out: Path | None = None) -> Request:
        """`settings` have dotted keys. A run that was begun in `out` is resumed."""
        if out and (out / "config.yaml").exists():
            return make_request("run", [], [], resume=out)
        request = Request("run", Config(), out)
        request.config.add(self.base)
        request.config.add(settings)
        return request

    def score(self, settings: dict[str, Any], out: Path, *callbacks: Any) -> float:
        """The final score of one run, which is trained unless it is done already."""
        from lit_dppo.cli.session import execute
        from lit_dppo.deploy.curves import read_curve

        summary = out / "summary.json"
        if not summary.exists() or json.loads(summary.read_text())["status"] not in (
            "finished",
            "solved",
        ):
            run = execute(self.request(settings, out), extra_callbacks=callbacks)
            if run.signal:
                raise SystemExit(128 + run.signal)
        if (curve := read_curve(out)) is None:
            raise RunError(f"no episode ended in {out}, so it has no score")
        return curve.final_score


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
    request = planned_request(options.out, options.config, settings)
    request.config.trainer_flags = trainer_flags

    from lit_dppo.cli.search import parse_space, search
    from lit_dppo.cli.session import check
    from lit_dppo.drivers.folder import claim

    base = check(request)
    first, count = base["seed_everything"], options.seeds or (1 if options.search else 3)
    sweep = Sweep(options.out, base, list(range(first, first + count)))
    space = parse_space(options.search, sweep) if options.search else {}
    if request.recipe:
        tell(f"Using the recipe {request.recipe}.")
    with claim(options.out, Path()):
        # More seeds, or more trials, may be added later. A search's seeds define its scores.
        keep_plan(
            sweep.folder,
            {"config": base, "search": options.search, "seeds": count if space else None},
        )
        return search(sweep, space, options.trials) if space else _run_seeds(sweep)


def _run_seeds(sweep: Sweep) -> int:
    from lit_dppo.cli.plot import group_runs, score_table

    done = []
    for seed in sweep.seeds:
        out = sweep.folder / f"seed_{seed}"
        try:
            sweep.score({"seed_everything": seed}, out)
            done.append(out)
        except Exception as error:
            tell(f"Seed {seed} failed: {type(error).__name__}: {error}")
    if done:
        print(score_table(group_runs(done)))
    return int(len(done) < len(sweep.seeds))
