"""Runs that share one set of settings, which `sweep.yaml` records."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from lit_dppo.analysis.curves import read_curve
from lit_dppo.analysis.groups import group_runs, score_table
from lit_dppo.checkpoint.files import write_whole
from lit_dppo.checkpoint.migrations.configs import upgrade_config
from lit_dppo.config import yaml_text
from lit_dppo.config.merging import Config
from lit_dppo.config.recipes import is_recipe
from lit_dppo.config.request import Request
from lit_dppo.errors import RunError, UsageError, tell
from lit_dppo.resume.request import resume_request
from lit_dppo.runtime.run import RunCallback
from lit_dppo.session import execute, resolve


@dataclasses.dataclass
class Sweep:
    folder: Path
    base: dict[str, Any]  # a whole config
    seeds: list[int]

    def settle_plan(self, asked: Config, search: list[str]) -> None:
        """Writes `sweep.yaml`, or takes up its settings if the same command wrote it.

        Only what a command says itself is compared, as recipes and defaults may have changed.
        """
        path = self.folder / "sweep.yaml"
        given = sorted(key for key, file in asked.files.items() if not is_recipe(file))
        # More seeds, or more trials, may be added later. A search's seeds define its scores.
        plan = {"search": search, "seeds": len(self.seeds) if search else None}
        if not path.exists():
            write_whole(path, yaml_text.dump({"config": self.base, "given": given} | plan).encode())
            return
        saved = yaml_text.read(path)
        own = resolve(Config(upgrade_config(saved["config"])))
        if own["recipes"] is None:
            self.base["recipes"] = None
        before, now = Config(own).flat(), Config(self.base).flat()
        keys = [*given, *saved.get("given", []), "recipes", "seed_everything"]
        keys += ["data.env", "model.class_path"]
        same_plan = all(saved[key] == value for key, value in plan.items())
        if not same_plan or any(before.get(key) != now.get(key) for key in keys):
            raise UsageError(
                f"{self.folder} holds a sweep with other settings (see {path}). Name another --out."
            )
        if before != now:
            tell(f"Recipes or defaults have changed, so this sweep keeps the settings in {path}.")
        self.base = own

    def request(self, settings: dict[str, Any], out: Path | None = None) -> Request:
        """`settings` have dotted keys. A run that was begun in `out` is resumed."""
        if out and (out / "config.yaml").exists():
            return resume_request("run", [], [], None, out)
        return Request("run", Config(self.base, settings), out)

    def score(self, settings: dict[str, Any], out: Path, *callbacks: RunCallback) -> float:
        """The final score of one run, which is trained unless it is done already."""
        summary = out / "summary.json"
        status = json.loads(summary.read_text())["status"] if summary.exists() else None
        if status not in ("finished", "solved"):
            run = execute(self.request(settings, out), extra_callbacks=callbacks)
            if run.signal:
                raise SystemExit(128 + run.signal)
        if (curve := read_curve(out)) is None:
            raise RunError(f"no episode ended in {out}, so it has no score")
        return curve.final_score

    def run_seeds(self) -> int:
        """Gives the exit status."""
        done = []
        for seed in self.seeds:
            out = self.folder / f"seed_{seed}"
            try:
                self.score({"seed_everything": seed}, out)
                done.append(out)
            except Exception as error:
                tell(f"Seed {seed} failed: {type(error).__name__}: {error}")
        if done:
            print(score_table(group_runs(done)))
        return int(len(done) < len(self.seeds))
