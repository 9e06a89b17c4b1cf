"""Opens a run's demonstrations or its teacher, and keeps a copy in the run folder for resumes."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from lit_dppo.algorithms.agent import Agent
from lit_dppo.checkpoint.format import Checkpoint, up_to_date, write_checkpoint
from lit_dppo.checkpoint.migrations.run_settings import ONLY_FOR_DEMOS
from lit_dppo.config.plan import Stored
from lit_dppo.data.demo_sources import DemoSource, read_demos
from lit_dppo.data.demonstrations import Demonstrations
from lit_dppo.data.settings import DataSettings
from lit_dppo.deploy.model import LoadedModel
from lit_dppo.digits import three_digits
from lit_dppo.envs import naming
from lit_dppo.errors import UsageError
from lit_dppo.resume.fine_tuning import read_teacher
from lit_dppo.resume.restore import Resume

_DEMOS_FILE = "demos.pt"
_TEACHER_FILE = "teacher.pt"


class Guidance:
    """It reads its files as it is built, so that a wrong name fails before any simulator starts.

    Attributes:
        demos: From `give_to` on.
    """

    def __init__(self, data: DataSettings, resume: Resume | None) -> None:
        self._data = data
        self._earlier_folders: list[Path] = []
        if resume:
            self._earlier_folders.append(resume.path.absolute().parent.parent)
            if recorded := resume.checkpoint.get("guidance_folder"):  # by a user's own Trainer
                self._earlier_folders.append(Path(recorded))
        self._source: DemoSource | None = None
        self._teacher: Checkpoint | None = None
        self._teacher_name = ""
        self.demos: Demonstrations | None = None
        if data.demos and (kept := self._kept(_DEMOS_FILE, data.demos)):
            self.demos = Demonstrations(**kept["demos"])
        elif data.demos:
            self._source = read_demos(data.demos)
        if data.teacher and (kept := self._kept(_TEACHER_FILE, data.teacher)):
            self._teacher = up_to_date(kept["checkpoint"], _TEACHER_FILE)
            self._teacher_name = f"this run's copy of {data.teacher}"
        elif data.teacher:
            path, self._teacher = read_teacher(data.teacher)
            self._teacher_name = str(path)

    def added_to(self, stored: Stored) -> Stored:
        """A student's task is built as its teacher's was. Neither guide need be symmetric."""
        if self._teacher:
            theirs = Stored.of_model(self._teacher)
            return dataclasses.replace(
                stored,
                keeps_normalizer=stored.keeps_normalizer or theirs.keeps_normalizer,
                inheritance=stored.inheritance if stored.model else theirs.inheritance,
                is_asymmetric=stored.is_asymmetric or theirs.is_asymmetric,
            )
        return dataclasses.replace(stored, is_asymmetric=True) if self._data.demos else stored

    def give_to(self, agent: Agent) -> None:
        """Once it has its architecture and its buffer. Refuses what does not fit them."""
        if self._source:
            self.demos = Demonstrations.checked(self._source, agent.architecture)
            self._source = None
        if self.demos:
            agent.take_demos(self.demos)
        if self._teacher:
            agent.take_teacher(LoadedModel(self._teacher), self._data["num_envs"])

    def notices(self, agent: Agent) -> Iterator[str]:
        """Lines for the start of a run."""
        if self._teacher:
            yield f"The actor imitates {self._teacher_name}, and takes no notice of rewards."
        if self.demos:
            origin = "" if naming.is_object(self._data.demos) else f" from {self._data.demos}"
            yield (
                f"Demonstrations{origin}: {len(self.demos.lengths):,} episodes, "
                f"{len(self.demos):,} steps, and a mean return of "
                f"{three_digits(self.demos.mean_return)}."
            )
            return
        for name, default in agent.Settings.defaults().items():
            if name in ONLY_FOR_DEMOS and agent.settings[name] != default:
                yield f"model.{name} is for data.demos, which this run lacks."

    def keep_in(self, folder: Path) -> None:
        """So that a resume is exact after the teacher has trained on, or the dataset is gone."""
        if self.demos:
            kept = {"name": self._data.demos, "demos": vars(self.demos)}
            write_checkpoint(kept, folder / _DEMOS_FILE)
        if self._teacher:
            kept = {"name": self._data.teacher, "checkpoint": self._teacher}
            write_checkpoint(kept, folder / _TEACHER_FILE)

    def _kept(self, file: str, name: str) -> Mapping[str, Any] | None:
        """The resumed run's copy, unless the user has named something else since."""
        paths = (folder / file for folder in self._earlier_folders)
        if not (path := next(filter(Path.is_file, paths), None)):
            return None
        try:
            kept = torch.load(path, map_location="cpu", weights_only=True)
        except Exception:
            raise UsageError(f"{path} is damaged. Delete it to read {name} again.") from None
        return kept if kept["name"] == name else None
