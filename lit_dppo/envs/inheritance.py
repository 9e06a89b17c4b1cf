"""What a stored policy needs of any task that is built for it, whatever that task's defaults are.

A task reads it as it is built. It does not travel as kwargs, because a user's subclass or function
may not pass those on, and a command's `--env-kwargs` may replace them.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any


@dataclasses.dataclass(frozen=True)
class Inheritance:
    """Plain data, which a checkpoint holds. Kwargs that the user gives anew win over it.

    Attributes:
        interface: Kwargs that say what observations and actions mean, such as the joints' order.
        pose: The angles, by joint, from which they are measured.
        controller: Kwargs that were sized to the robot, such as gains. Fine-tuning sizes them anew.
        files: Where each path in the kwargs led when the run was trained.
        given: The run's own kwargs that those above stand in for, as the user gave them.
    """

    interface: dict[str, Any] = dataclasses.field(default_factory=dict)
    pose: dict[str, float] = dataclasses.field(default_factory=dict)
    controller: dict[str, Any] = dataclasses.field(default_factory=dict)
    files: dict[str, str] = dataclasses.field(default_factory=dict)
    given: dict[str, Any] = dataclasses.field(default_factory=dict)

    def locate(self, path: str) -> str:
        """The file that the run was trained with, if that is still there."""
        known = self.files.get(path)
        is_elsewhere = known and Path(known).is_file() and Path(known) != Path(path).absolute()
        return str(known) if is_elsewhere else path

    def with_files_located(self, kwargs: Mapping[str, object]) -> dict[str, object]:
        """The run's kwargs, for a new run that may start from another folder."""
        return {key: self.locate(v) if isinstance(v, str) else v for key, v in kwargs.items()}

    def for_fine_tuning(self) -> "Inheritance":
        """Without what belongs to the earlier robot."""
        return Inheritance(self.interface, self.pose, given=self.given)

    def for_evaluation(self, given: Mapping[str, object]) -> "Inheritance":
        """A path that the user gives now starts from the working directory."""
        named = {str(value) for value in given.values()}
        files = {path: known for path, known in self.files.items() if path not in named}
        return dataclasses.replace(self, files=files)


_current = contextvars.ContextVar[Inheritance]("inheritance")


def current_inheritance() -> Inheritance:
    """That of the policy for which an environment is being built, or an empty one."""
    return _current.get(Inheritance())


@contextlib.contextmanager
def inheriting(inheritance: Inheritance) -> Iterator[None]:
    """Any task that is built inside this block gets it."""
    token = _current.set(inheritance)
    try:
        yield
    finally:
        _current.reset(token)
