"""The base of tasks on MuJoCo: written once over a batch, and also a Gymnasium environment."""

import contextlib
import contextvars
import functools
import inspect
import math
import numbers
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from lit_dppo.envs.inheritance import Inheritance
from lit_dppo.envs.mirror import Mirror
from lit_dppo.envs.state.simulations import parameters_of
from lit_dppo.errors import UsageError, suggestion
from lit_dppo.paths import user_path
from lit_dppo.tasks.simulations import Simulations, Single, training_simulations

if TYPE_CHECKING:
    from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

Rows = dict[str, np.ndarray]  # each has a row for each copy
Ids = np.ndarray | Sequence[int]  # the numbers of some copies
Shape = int | tuple[int, ...]
_Result = TypeVar("_Result")
_batch_size = contextvars.ContextVar[int | None]("batch_size", default=None)


class Outcomes(NamedTuple):
    """What one step gives, with a row for each copy."""

    observations: np.ndarray | Rows
    rewards: np.ndarray
    terminated: np.ndarray
    infos: Rows


@contextlib.contextmanager
def batches_of(count: int | None) -> Iterator[None]:
    """Any task built inside this block holds `count` copies. None gives the Gymnasium form."""
    token = _batch_size.set(count)
    try:
        yield
    finally:
        _batch_size.reset(token)


class MujocoTask(gym.Env):
    """A task on a MuJoCo model, written in NumPy with a row for each copy.

    Training steps all of a worker's copies in one object. Built directly, it is an ordinary
    Gymnasium environment with one row. Define `observe` and `reward_terms`, and keep what a copy
    must remember in array attributes with `num_envs` rows: those are saved with a checkpoint.

    Args:
        render_mode: `rgb_array` or `human`. A camera named `track` is used if there is one.
        max_episode_steps: Replaces the class's. 0 means no limit.
        weights: `NAME_weight=0.5` replaces the weight of the reward term `NAME`.

    Attributes:
        mjcf: Set it on the class: the path of an MJCF file, from the class's own folder, or XML.
        frame_skip: Set it on the class: physics steps per action.
        max_episode_steps: Set it on the class: the time limit, or None.
        weights: Set it on the class: each reward term's weight. The default is 1.
        min_reward: Set it on the class: a floor for the weighted sum.
        contact_forces: Set it on the class to read `sim.cfrc_ext`. Stepping is then slower.
        model: The `MjModel`. Change it only in `make_model`, or through `sim.expand`.
        data: In the Gymnasium form, the `MjData`.
        sim: The fields of `MjData` with a row for each copy, such as `sim.qpos`. It also has
            `sensor(name)`, `forward(ids)`, `expand(field)` and `set_const(ids)`.
        num_envs: The number of rows.
        training: False in the Gymnasium form, which evaluation uses.
        steps: The steps that each copy has taken in its episode.
        dt: Seconds per action.
        options: What the Gymnasium form's latest `reset` was given, or an empty dict.
        generators: A seeded NumPy generator for each copy.
    """

    metadata = {"render_modes": ["human", "rgb_array"]}
    mjcf: str | Path = ""
    frame_skip = 1
    max_episode_steps: int | None = None
    weights: Mapping[str, float] = {}
    min_reward = -math.inf
    contact_forces = False
    _folder = Path()

    def __init_subclass__(cls) -> None:
        if "mjcf" in vars(cls):  # now, because a worker may have the class without its module
            file = getattr(sys.modules.get(cls.__module__), "__file__", None)
            cls._folder = Path(file).absolute().parent if file else Path()

    def __init__(
        self, render_mode: str | None = None, max_episode_steps: int | None = None, **weights: float
    ) -> None:
        count = _batch_size.get()
        self.num_envs = count or 1
        self.training = count is not None
        self.render_mode = render_mode
        if max_episode_steps is not None:
            self.max_episode_steps = max_episode_steps
        self.weights = {**self.weights, **self._given_weights(weights)}
        self.model = self.make_model()
        self._compiled = parameters_of(self.model) if self.training else {}
        self.sim: Simulations
        if not self.training:
            self.sim = Single(self.model, 1, self.contact_forces)
            self.data = self.sim._datas[0]
        else:
            self.sim = training_simulations(self.model, self.num_envs, self.contact_forces)
        self.dt = self.frame_skip * self.model.opt.timestep
        self.metadata = self.metadata | {"render_fps": round(1 / self.dt)}
        self.steps = np.zeros(self.num_envs, int)
        self.options: dict[str, Any] = {}
        self.generators = [np.random.default_rng(index) for index in range(self.num_envs)]
        self._all = np.arange(self.num_envs)
        self._active = self._all  # the copies that are being reset or stepped
        self._has_started = False
        self._has_stepped = False
        self._knows_progress = False
        self._renderer: MujocoRenderer | None = None

    # What a task defines

    def make_model(self) -> mujoco.MjModel:
        """Compiles `mjcf`. Override it to build the `MjModel`, or to simplify it if `training`."""
        if str(self.mjcf).lstrip().startswith("<"):
            return mujoco.MjModel.from_xml_string(self.mjcf)
        if not self.mjcf:
            raise UsageError(f"{type(self).__name__} needs an `mjcf`: the path of its model")
        return mujoco.MjModel.from_xml_path(str(self._mjcf_path()))

    def start_episodes(self, ids: np.ndarray) -> None:
        """Draw the starts of these copies. Their simulations are at the model's defaults.

        Call `sim.forward(ids)` before you read a derived field, such as `sim.site_xpos`, here.
        """

    def apply_actions(self, actions: np.ndarray) -> None:
        """Called before the physics. By default, actions are the controls."""
        self.sim.ctrl[:] = actions

    def reward_terms(self) -> Rows:
        """Named terms, before their weights. The reward is the weighted sum."""
        raise NotImplementedError(f"{type(self).__name__} must define reward_terms")

    def terminated(self) -> np.ndarray:
        """Which copies have reached a terminal state. By default, none ever does."""
        return np.zeros(self.num_envs, bool)

    def info(self) -> Rows:
        """More figures for `info`, such as `is_success`. The weighted terms are there anyway."""
        return {}

    def observe(self) -> np.ndarray | Rows:
        """One array, or named groups. It is called last in a step, and once after a reset.

        The actor reads only a group named `policy`, and the critic only one named `critic`,
        where there are such.
        """
        raise NotImplementedError(f"{type(self).__name__} must define observe")

    def export_metadata(self) -> dict[str, Any]:
        """What a controller needs to know, as JSON data. Exports of the policy carry it."""
        return {"control_period": self.dt}

    def describe(self) -> str:
        """A line that `check` and a run show as they begin, if there is anything to say."""
        return ""

    # What it may use

    def uniform(
        self, low: ArrayLike, high: ArrayLike, size: Shape = (), ids: Ids | None = None
    ) -> np.ndarray:
        """A row of shape `size` for each copy, or for each of `ids`, from its own generator."""
        return np.add(low, np.subtract(high, low) * self._draw("random", size, ids))

    def normal(
        self, mean: ArrayLike, std: ArrayLike, size: Shape = (), ids: Ids | None = None
    ) -> np.ndarray:
        """As `uniform`, from a normal distribution."""
        return np.add(mean, np.multiply(std, self._draw("standard_normal", size, ids)))

    # Gymnasium's interface

    @functools.cached_property
    def action_space(self) -> spaces.Space:  # type: ignore[override]
        """The controls' ranges. Assign another in `__init__` if you override `apply_actions`."""
        limited = self.model.actuator_ctrllimited.astype(bool)[:, None]
        low, high = np.where(limited, self.model.actuator_ctrlrange, [-np.inf, np.inf]).T
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))

    @functools.cached_property
    def observation_space(self) -> spaces.Space:  # type: ignore[override]
        """Unbounded, in the shapes that `observe` gives."""
        if not self._has_started:
            if hasattr(self, "set_progress") and not self._knows_progress:
                self._set_progress(0.0)
            self._start(self._all)
        return self._observed_space

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[np.ndarray | Rows, dict[str, object]]:
        """Start an episode, as in Gymnasium. The task can read `self.options`."""
        super().reset(seed=seed)
        self.generators = [self.np_random]
        self.options = dict(options or {})
        return _first_row(self._start(self._all)), {}

    def step(
        self, action: ArrayLike
    ) -> tuple[np.ndarray | Rows, float, bool, bool, dict[str, object]]:
        """As in Gymnasium. A simulation that has diverged truncates the episode."""
        if np.shape(action) != self.action_space.shape:
            wanted = self.action_space.shape
            raise ValueError(f"the action has the shape {np.shape(action)}, not {wanted}")
        observations, rewards, terminated, infos = self._advance(np.array([action]), self._all)
        info = {name: np.asarray(rows)[0].tolist() for name, rows in infos.items()}
        timed_out = self.steps[0] >= (self.max_episode_steps or math.inf)
        truncated = bool(timed_out or self.sim._diverged())
        return _first_row(observations), float(rewards[0]), bool(terminated[0]), truncated, info

    def render(self) -> Any:
        """A frame for `rgb_array`, or a window for `human`, as in Gymnasium."""
        if self.render_mode is None:
            return None
        if self._renderer is None:
            from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

            camera = mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
            fixed = {"type": mujoco.mjtCamera.mjCAMERA_FIXED, "fixedcamid": camera}
            view = fixed if camera >= 0 else None
            screen = self.model.vis.global_
            self._renderer = MujocoRenderer(
                self.model, self.data, view, screen.offwidth, screen.offheight, camera_id=camera
            )
        return self._renderer.render(self.render_mode)

    def close(self) -> None:
        """Close the renderer, if one was opened."""
        if self._renderer:
            self._renderer.close()
            self._renderer = None

    # The machinery of both forms

    @property
    def _can_batch(self) -> bool:
        """False if a subclass has its own `step` or `reset`, which a batch would never call."""
        return type(self).step is MujocoTask.step and type(self).reset is MujocoTask.reset

    def _mjcf_path(self) -> Path:
        path = user_path(self.mjcf)
        beside_class = self._folder / path
        return beside_class if beside_class.exists() else path

    def _set_progress(self, fraction: float) -> None:
        with self.sim._changing_nominal() if self._has_started else contextlib.nullcontext():
            self.set_progress(fraction)  # type: ignore[attr-defined]
        self._knows_progress = True

    def _start(self, ids: np.ndarray) -> np.ndarray | Rows:
        if not self._has_started:
            self.sim._keep_parameters()
        self.sim._reset(ids)
        self.steps[ids] = 0
        observations = self._only_for(ids, lambda: self._begin(ids))
        if not self._has_started:
            self._check_rows("observe", observations)
            self._observed_space = _space_of(observations)
            self._has_started = True
        return observations

    def _begin(self, ids: np.ndarray) -> np.ndarray | Rows:
        self.start_episodes(ids)
        self.sim.forward(ids)
        return self.observe()

    def _advance(self, actions: np.ndarray, ids: np.ndarray) -> Outcomes:
        if self.render_mode == "human":
            self.render()
        return self._only_for(ids, lambda: self._move(actions, ids))

    def _move(self, actions: np.ndarray, ids: np.ndarray) -> Outcomes:
        self.apply_actions(actions)
        self._simulate(ids)
        self.steps += 1
        terms = self.reward_terms()
        terminated = self.terminated()
        infos = self.info()
        if not self._has_stepped:
            self._check_step(terms, terminated, infos)
        weights = self.weights
        terms = {n: weights[n] * term if n in weights else term for n, term in terms.items()}
        rewards = functools.reduce(np.add, terms.values(), np.zeros(self.num_envs))
        rewards = np.maximum(rewards, self.min_reward)
        return Outcomes(self.observe(), rewards, np.asarray(terminated, bool), terms | infos)

    def _simulate(self, ids: np.ndarray) -> None:
        self.sim._step(ids, self.frame_skip)

    def _inheritance(self) -> Inheritance:
        """What a policy that is trained here needs of any task that is built for it later."""
        return Inheritance()

    def _mirror(self) -> Mirror | None:
        """For `model.symmetry`, if the task's left and right are alike."""
        return None

    def _only_for(self, ids: np.ndarray, work: Callable[[], _Result]) -> _Result:
        """Do `work`, which computes every row, and then put back the rows that are not in `ids`."""
        if len(ids) == self.num_envs:
            return work()
        others = np.ones(self.num_envs, bool)
        others[ids] = False
        own = {name: rows[others] for name, rows in self._arrays().items()}
        simulated = [(rows, rows[others]) for rows in self.sim._inputs()]
        self._active = ids
        try:
            result = work()
        finally:
            self._active = self._all
        for name, rows in self._arrays().items():
            if name in own and rows.shape[1:] == own[name].shape[1:]:
                rows[others] = own[name]
        for rows, before in simulated:
            rows[others] = before
        return result

    def _arrays(self) -> Rows:
        """The attributes that have a row for each copy."""
        return {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
            and value.shape[:1] == (self.num_envs,)
            and value.flags.writeable
        }

    def _draw(self, method: str, size: Shape, ids: Ids | None) -> np.ndarray:
        indices = (self._all if ids is None else self._all[ids]).tolist()
        draws = np.zeros((len(indices), *np.atleast_1d(size).astype(int)))
        rows = draws.reshape(len(indices), math.prod(draws.shape[1:]))
        active = set(self._active.tolist())
        for index, row in zip(indices, rows, strict=True):
            if index in active:  # or a copy's numbers would depend on its neighbours' resets
                getattr(self.generators[index], method)(out=row)
        return draws

    def _require_unchanged_model(self) -> None:
        """A batch has its own copy of the model, so only evaluation would see a change."""
        for name, value in parameters_of(self.model).items():
            if value != self._compiled[name]:
                raise UsageError(
                    f"{type(self).__name__} has changed model.{name}, which training cannot see. "
                    f'Change it in make_model, or write to sim.expand("{name}").'
                )

    def _given_weights(self, given: Mapping[str, float]) -> dict[str, float]:
        for key, value in given.items():
            if not key.endswith("_weight"):
                hint = suggestion(key, self._argument_names())
                raise UsageError(f"{type(self).__name__} takes no argument {key}.{hint}")
            if not (isinstance(value, numbers.Real) and math.isfinite(value)):
                raise UsageError(f"{key} must be a number; got {value!r}")
        return {key.removesuffix("_weight"): value for key, value in given.items()}

    def _argument_names(self) -> list[str]:
        weights = [f"{name}_weight" for name in self.weights]
        return [*inspect.signature(type(self)).parameters, *weights]

    def _check_step(self, terms: Rows, terminated: np.ndarray, infos: Rows) -> None:
        self._check_rows("reward_terms", terms, flat=True)
        self._check_rows("terminated", terminated, flat=True)
        self._check_rows("info", infos)
        for name in self.weights.keys() - terms.keys():
            hint = suggestion(name, terms) or f" It has {', '.join(terms)}."
            raise UsageError(f"{type(self).__name__} has no reward term {name} to weigh.{hint}")
        self._has_stepped = True

    def _check_rows(self, method: str, result: np.ndarray | Rows, flat: bool = False) -> None:
        """Refuse a result without a row for each copy. With `flat`, each row is one number."""
        named = result if isinstance(result, Mapping) else {"an array": result}
        for name, rows in named.items():
            shape = np.shape(rows)
            if (shape if flat else shape[:1]) != (self.num_envs,):
                wanted = "one number" if flat else "a row"
                raise UsageError(
                    f"{type(self).__name__}.{method} gave {name} with the shape "
                    f"{shape}, but {wanted} for each of the {self.num_envs} copies is needed"
                )


def _space_of(observations: np.ndarray | Rows) -> spaces.Space:
    if isinstance(observations, Mapping):
        return spaces.Dict([(name, _space_of(rows)) for name, rows in observations.items()])
    return spaces.Box(-np.inf, np.inf, np.shape(observations)[1:], np.float64)


def _first_row(observations: np.ndarray | Rows) -> Any:
    """The one copy's observation. Groups may be nested."""
    if isinstance(observations, Mapping):
        return {name: _first_row(rows) for name, rows in observations.items()}
    return np.array(observations[0], np.float64)
