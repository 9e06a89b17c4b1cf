"""Looks at the environment, makes the run's plan, and builds the model's networks to fit."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path

from lit_dppo.algorithms.agent import Agent
from lit_dppo.config.missing_secrets import require_secrets
from lit_dppo.config.plan import (
    Plan,
    Stored,
    data_before_environment,
    make_plan,
    model_before_environment,
    spec_of,
)
from lit_dppo.data.limits import check_memory
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.seeds import Stream, derive_seed
from lit_dppo.envs.spaces.nested import in_order_of
from lit_dppo.networks.architecture import Architecture
from lit_dppo.resume.restore import Resume
from lit_dppo.resume.warm_start import WarmStart
from lit_dppo.runtime.guidance import Guidance
from lit_dppo.runtime.inspection import inspect_for_training
from lit_dppo.runtime.memory import Learners, check_networks


def prepare(
    agent: Agent,
    data: Mapping[str, object],
    learners: Learners,
    origin: Resume | WarmStart | None,
    home: Path,
    cleanup: contextlib.ExitStack,
) -> tuple[Plan, EnvFacts, Guidance]:
    """Relative paths start from `home`. A tensor simulator stays open until `cleanup` ends."""
    stored = _stored_settings(agent, origin)
    model = agent.given_settings()
    known_data = data_before_environment(agent, data, stored)
    with contextlib.chdir(home):
        guidance = Guidance(known_data, origin if isinstance(origin, Resume) else None)
    stored = guidance.added_to(stored)
    known_model = model_before_environment(agent, model, stored)
    require_secrets(_dotted("model", known_model) | _dotted("data", known_data))
    needs_bounds = agent.needs_bounded_actions(known_model)
    spec = spec_of(known_data, stored)
    facts = inspect_for_training(spec, known_data, needs_bounds, learners, cleanup)
    checkpoint = origin.checkpoint if origin else agent.loaded_checkpoint
    earlier = Architecture(**checkpoint["architecture"]) if checkpoint else None
    if earlier:  # the weights read the entries in their own order
        facts = dataclasses.replace(
            facts,
            observation_space=in_order_of(facts.observation_space, earlier.observations.space),
            action_space=in_order_of(facts.action_space, earlier.actions.space),
        )
    if facts.simulator and needs_bounds and isinstance(origin, Resume):
        assert earlier is not None
        if facts.takes_actions_of(earlier.actions.space):  # its weights are scaled to those bounds
            facts = dataclasses.replace(facts, action_space=earlier.actions.space, description="")

    plan = make_plan(agent, model, data, facts, stored)
    agent.follow(plan)

    architecture = agent.describe(facts, plan.data.action_mask, earlier)
    if isinstance(origin, WarmStart):
        origin.check(architecture)
    check_memory(plan.data, architecture, facts)
    check_networks(agent, architecture, plan.data, learners)
    if not (hasattr(agent, "network") and agent.architecture.has_layers_of(architecture)):
        agent.build(architecture, derive_seed(plan.data["seed"], Stream.WEIGHTS))
    agent.architecture = architecture
    agent.buffer = agent.make_buffer(plan.data)
    guidance.give_to(agent)
    return plan, facts, guidance


def _dotted(section: str, settings: Mapping[str, object]) -> dict[str, object]:
    return {f"{section}.{name}": value for name, value in settings.items()}


def _stored_settings(agent: Agent, origin: Resume | WarmStart | None) -> Stored:
    if isinstance(origin, Resume):
        return Stored.of_run(origin.checkpoint, origin.reset)
    if origin:
        return Stored.of_shape(origin.checkpoint, agent)
    return Stored.of_model(agent.loaded_checkpoint) if agent.loaded_checkpoint else Stored()
