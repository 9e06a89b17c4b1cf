"""Runs that share one set of settings, which `sweep.yaml` records."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lit_dppo.analysis.curves import curve_of, read_scalars
from lit_dppo.analysis.groups import group_runs
from lit_dppo.analysis.table import final_table
from lit_dppo.checkpoint.files import write_whole
from lit_dppo.checkpoint.migrations.quadrupeds import without_written_out
from lit_dppo.checkpoint.migrations.summaries import read_summary
from lit_dppo.checkpoint.migrations.sweeps import upgrade_sweep
from lit_dppo.config import yaml_text
from lit_dppo.config.merging import Config
from lit_dppo.config.missing_secrets import keep_missing, secret_settings
from lit_dppo.config.recipes import is_recipe
from lit_dppo.errors import RunError, UsageError, tell
from lit_dppo.redaction import lacks_secret, redact
from lit_dppo.request import Request, resume_request
from lit_dppo.runtime.run import RunCallback
from lit_dppo.session import execute, resolve

_ALWAYS_COMPARED = ("recipes", "seed_everything", "data.env", "model.class_path")


def note_missing_secrets(folder: Path, asked: Config) -> None:
    """Adds the placeholders of a sweep that has begun, so that those not given are asked for."""
    path = folder / "sweep.yaml"
    stored = Config(upgrade_sweep(yaml_text.read(path))["config"]) if path.is_file() else Config()
    if stored.values["data"].get("env") == asked.values["data"].get("env"):
        missing = {key: value for key, value in stored.flat().items() if lacks_secret(value)}
        asked.add({key: value for key, value in missing.items() if key not in asked.files})
        keep_missing(asked, stored)


@dataclasses.dataclass
class Sweep:
    """Trains runs in `folder`. Each has the `base` config, a seed, and any settings of its own."""

    folder: Path
    base: dict[str, Any]  # a whole config
    seeds: list[int]

    def settle_plan(self, asked: Config, search: list[str]) -> None:
        """Writes `sweep.yaml`, or goes on with its settings if the same command wrote it.

        Only what a command says itself is compared, as recipes and defaults may have changed.
        """
        path = self.folder / "sweep.yaml"
        given = sorted(key for key, file in asked.files.items() if not is_recipe(file))
        # More seeds, or more trials, may be added later. A search's seeds define its scores.
        plan = {"search": search, "seeds": len(self.seeds) if search else None}
        if not path.exists():
            document = {"config": redact(self.base), "given": given} | plan
            write_whole(path, yaml_text.dump(document).encode())
            return
        saved = upgrade_sweep(yaml_text.read(path))
        own = resolve(self._with_secrets(Config(saved["config"])))
        before = without_written_out(Config(own).flat())
        now = without_written_out(Config(self.base).flat())
        # They are unknown, or the command names none and one has come to apply since.
        if before["recipes"] is None or (asked.picked_recipe and not before["recipes"]):
            now["recipes"] = before["recipes"]
        keys = [*given, *saved["given"], *_ALWAYS_COMPARED]
        same_plan = all(saved[key] == value for key, value in plan.items())
        if not same_plan or any(before.get(key) != now.get(key) for key in keys):
            raise UsageError(
                f"{self.folder} holds a sweep with other settings (see {path}). Name another --out."
            )
        if before != now:
            tell(f"Recipes or defaults have changed, so this sweep keeps the settings in {path}.")
        self.base = own

    def _with_secrets(self, stored: Config) -> Config:
        """The command gives them again."""
        before = stored.flat()
        for key, value in secret_settings(Config(self.base)).items():
            if redact(value, key) == redact(before.get(key), key):
                stored.add({key: value})
        return stored

    def request(self, settings: Mapping[str, object], out: Path | None = None) -> Request:
        """For a run with these dotted `settings`, or to resume one that was begun in `out`."""
        config = Config(self.base, settings)
        if out and (out / "config.yaml").exists():
            return resume_request("run", [], [secret_settings(config)], None, out)
        return Request("run", config, out)

    def score(self, settings: Mapping[str, object], out: Path, *callbacks: RunCallback) -> float:
        """The final score of one run, which is trained unless it is done already."""
        status = read_summary(out)["status"] if (out / "summary.json").exists() else None
        if status not in ("finished", "solved"):
            run = execute(self.request(settings, out), extra_callbacks=callbacks)
            if run.signal:
                raise SystemExit(128 + run.signal)
        if (curve := curve_of(read_scalars(out))) is None:
            raise RunError(f"no episode ended in {out}, so it has no score")
        return curve.final

    def run_seeds(self) -> int:
        """Trains each seed and prints their scores. Gives the exit status, 1 if any failed."""
        done = []
        for seed in self.seeds:
            out = self.folder / f"seed_{seed}"
            try:
                self.score({"seed_everything": seed}, out)
                done.append(out)
            except Exception as error:
                tell(f"Seed {seed} failed: {type(error).__name__}: {error}")
        if done:
            print(final_table(group_runs(done)))
        return int(len(done) < len(self.seeds))
