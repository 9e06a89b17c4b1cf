"""Compares an exported policy with `Policy.act` on random observations."""

from collections.abc import Callable, Iterator

import numpy as np
from gymnasium import spaces

from lit_dppo.deploy.model import LoadedModel
from lit_dppo.deploy.policy import Policy
from lit_dppo.deploy.raw_inputs import RawInputs
from lit_dppo.errors import RunError

Runner = Callable[[dict[str, np.ndarray]], list[np.ndarray]]  # named inputs to outputs

# Each has a batch size, and the observations' spread as a multiple of that seen in training.
_TRIALS = ((1, 1.0), (16, 1.0), (4, 1e6))
_COARSEST = 0.1  # of an entry's standard deviation: the largest step between float32 values
_STEPS = 4  # in each trial, so that a recurrent state matters


def largest_difference(runner: Runner, model: LoadedModel, inputs: RawInputs) -> float:
    """As a fraction of the action range, over short episodes of usual and of huge observations."""
    architecture = model.architecture
    actions = architecture.actions
    ranges = 2 * np.maximum(actions.scale, 1e-30)
    ranges[actions.discrete_columns] = 1
    random = np.random.default_rng(0)
    largest = 0.0
    for rows, spread in _TRIALS:
        policies = [Policy(model) for _ in range(rows)]
        state = np.zeros((rows, architecture.state_size), np.float32)
        for _ in range(_STEPS):
            observations = [_draw_observation(model, random, spread) for _ in range(rows)]
            feeds = {"observation": np.array([inputs.encode(each) for each in observations])}
            if architecture.recurrent:
                feeds["state_in"] = state
            if architecture.masked:
                feeds["action_mask"] = _draw_masks(actions.choices, rows, random)
            outputs = runner(feeds)
            if architecture.recurrent:
                state = outputs[1]

            for row, policy in enumerate(policies):
                mask = feeds["action_mask"][row] if architecture.masked else None
                action = policy.act(observations[row], mask=mask)
                expected = actions.flatten(action).astype(np.float32)
                # Allow one float32 step, which can be much of a narrow range that is far from zero.
                errors = np.abs(outputs[0][row].ravel() - expected) - np.spacing(np.abs(expected))
                largest = np.maximum(largest, (errors / ranges).max())  # unlike `max`, it keeps NaN
    return float(largest)


def require_float32_inputs(model: LoadedModel) -> None:
    """Refuses a policy whose observations vary by less than an export's inputs can show."""
    architecture = model.architecture
    filter = model.snapshot.filter
    for group in architecture.read_by("actor"):
        if group.dtype != np.float64:
            continue
        entries = architecture.observations.entries_of(group)
        mean = filter.moments.mean[entries]
        deviation = np.sqrt(filter.moments.variance[entries])
        step = np.spacing(np.abs(mean).astype(np.float32))
        is_lost = (step > _COARSEST * deviation) & np.isclose(deviation * filter.scale[entries], 1)
        for index in np.flatnonzero(is_lost):
            raise RunError(
                f"an export takes float32, which cannot show entry {index} of {group.label}: it "
                f"varies by {deviation[index]:.3g} around {mean[index]:.6g}. Subtract that level "
                "in the environment, or act with lit_dppo.load."
            )


def _draw_masks(choices: list[int], rows: int, random: np.random.Generator) -> np.ndarray:
    """Each allows half of an action's choices."""
    masks = []
    for _ in range(rows):
        masks.append(np.hstack([random.permutation(count) < count / 2 for count in choices]))
    return np.array(masks, np.float32)


def _draw_observation(model: LoadedModel, random: np.random.Generator, spread: float) -> object:
    """Its real entries lie around those of training, and are exact in float32."""
    layout = model.architecture.observations
    mean, scale, _ = model.snapshot.filter.per_column(layout)
    layout.space.seed(int(random.integers(2**31)))
    deviation = np.divide(1, scale, out=np.ones_like(scale), where=scale > 0)
    numbers = mean + spread * deviation * random.standard_normal(len(scale))
    return _fill(layout.space, iter(numbers.astype(np.float32).tolist()))


def _fill(space: spaces.Space, numbers: Iterator[float]) -> object:
    """Real entries come from `numbers`, and the others are sampled."""
    if isinstance(space, spaces.Dict):
        return {key: _fill(part, numbers) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_fill(part, numbers) for part in space)
    values = np.fromiter(numbers, float, spaces.flatdim(space))
    if isinstance(space, spaces.Box) and np.dtype(space.dtype).kind == "f":
        limit = np.finfo(space.dtype).max
        return values.clip(-limit, limit).astype(space.dtype).reshape(space.shape)
    return space.sample()
