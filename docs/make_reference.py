"""Writes reference.md from the docstrings and the declared settings. `make docs` runs it."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from docstring_parser.google import parse

import lit_dppo
from lit_dppo.algorithms.agent import Agent
from lit_dppo.analysis.scoring import Score
from lit_dppo.config.merging import MODELS, TopLevel
from lit_dppo.data.off_policy import ReplayBatch
from lit_dppo.data.on_policy import Batch
from lit_dppo.data.transitions import Transitions
from lit_dppo.settings import REQUIRED, Setting
from lit_dppo.tasks import LeggedTask

PAGE = Path(__file__).with_name("reference.md")
HEAD = """# API reference

<!-- Written by `make docs`. Change the docstrings and settings, not this page. -->

Import these names from `lit_dppo` itself: the modules behind them may move. Every setting is also a
config key and a flag. A resume cannot change one that is marked *fixed*.
"""
# Where only some of a class's methods are public.
METHODS = {
    Agent: [
        *("loss", "extra_rewards", "normalize", "record"),
        *("configure_optimizers", "load_from_checkpoint"),
    ],
    lit_dppo.SAC: ["sample_actions"],
    lit_dppo.MujocoTask: [
        *("make_model", "start_episodes", "apply_actions", "reward_terms", "terminated", "info"),
        *("observe", "export_metadata", "describe", "uniform", "normal"),
    ],
    lit_dppo.Run: [
        *("is_first_rank", "fraction_done", "over", "latest"),
        *("log", "stop", "play", "snapshot", "save"),
    ],
}


def page() -> str:
    return "\n\n".join([HEAD.rstrip(), *_sections()]) + "\n"


def _sections() -> Iterator[str]:
    yield "## Functions"
    for function in (lit_dppo.train, lit_dppo.evaluate, lit_dppo.load):
        yield f"### `lit_dppo.{function.__name__}`"
        yield f"`{_call(function.__name__, function)}`"
        yield from _docstring(function)
    yield from _class(Score)
    yield from _class(lit_dppo.Policy)

    yield "## Top-level keys of a config"
    yield _settings(TopLevel.declared().items())
    yield "## Data"
    yield from _class(lit_dppo.RolloutData, methods=[])
    yield from _class(lit_dppo.MujocoTask)
    yield from _class(lit_dppo.LimitActions, methods=[])

    yield "## Legged robots"
    yield from _class(LeggedTask, "`lit_dppo.tasks.LeggedTask`", ["edit_spec", "gaps"])
    yield from _class(lit_dppo.Gap)
    yield from _class(lit_dppo.GapFigure)

    yield "## Models"
    yield from _class(Agent, "All models")
    on_policy = lit_dppo.PPO.__base__
    yield from _class(on_policy, "PPO and A2C", ["policy_loss"], Agent)
    for name in MODELS:
        model = getattr(lit_dppo, name)
        if model is lit_dppo.DDPG:
            yield from _class(
                model.__base__, "DDPG, TD3 and SAC", ["actor_loss", "critic_loss"], Agent
            )
        yield from _class(model, methods=METHODS.get(model, []), base=model.__base__)
        longer = ", or [longer ones](methods.md#ppos-defaults)" * model.adapts_rollouts
        yield (
            f"By default it takes {model.default_steps:,} steps, in rollouts of "
            f"{model.default_rollout_steps} from each of {model.default_num_envs} environments"
            f"{longer}."
        )
    yield from _class(Batch)
    yield from _class(ReplayBatch)
    yield from _class(Transitions)

    yield "## Callbacks"
    for name in ("Evaluation", "EvaluationGate", "FilterFreeze", "WeightHistograms"):
        yield from _class(getattr(lit_dppo, name), methods=[])
    yield from _class(lit_dppo.RunCallback)
    yield from _class(lit_dppo.Run)


def _class(
    cls: Any, title: str = "", methods: list[str] | None = None, base: Any = None
) -> Iterator[str]:
    """Settings that are just as `base` has them are left out."""
    prefix = "lit_dppo." * (cls.__name__ in lit_dppo.__all__)
    yield f"### {title or f'`{prefix}{cls.__name__}`'}"
    yield from _docstring(cls)
    if hasattr(cls, "Settings"):
        inherited = base.Settings.declared() if base else {}
        declared = cls.Settings.declared().items()
        yield _settings((name, s) for name, s in declared if inherited.get(name) is not s)
    if methods is None:
        own = [n for n, member in vars(cls).items() if inspect.isfunction(member) and n[0] != "_"]
        methods = METHODS.get(cls, own)
    for name in methods:
        member = getattr(cls, name)
        yield f"#### `{name if isinstance(member, property) else _call(name, member)}`"
        yield from _docstring(member)


def _call(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [p for p in signature.parameters.values() if p.name != "self"]
    return name + str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def _docstring(thing: Any) -> Iterator[str]:
    parsed = parse(inspect.getdoc(thing))
    yield parsed.description.strip()
    if parsed.params:
        yield _table(
            ("name", "meaning"), [(f"`{p.arg_name}`", p.description) for p in parsed.params]
        )
    if parsed.returns:
        yield f"Returns: {parsed.returns.description}"
    if parsed.raises:
        yield _table(
            ("raises", "when"), [(f"`{r.type_name}`", r.description) for r in parsed.raises]
        )


def _settings(declared: Iterable[tuple[str, Setting[Any]]]) -> str:
    rows = []
    for name, setting in declared:
        default = "required" if setting.default is REQUIRED else f"`{json.dumps(setting.default)}`"
        limits = setting.rule.description + "; *fixed*" * setting.fixed
        rows.append((f"`{name}`", default, limits, setting.help))
    return _table(("setting", "default", "limits", "meaning"), rows)


def _table(header: tuple[str, ...], rows: list[Any]) -> str:
    rows = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(re.sub(r"\s+", " ", f"| {' | '.join(line)} |") for line in lines)


if __name__ == "__main__":
    PAGE.write_text(page())
