"""Reads when a `VectorEnv` resets its copies, and refuses one that does otherwise."""

from collections.abc import Mapping

import numpy as np
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorEnv,
    VectorRewardWrapper,
    VectorWrapper,
)

from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.vector.info import FINAL_OBSERVATION_KEYS
from lit_dppo.envs.wrapper_trials import is_gymnasiums, skips_final_observations
from lit_dppo.envs.wrappers import all_layers, layers
from lit_dppo.errors import EnvError

_ENOUGH_ENDS = 20  # that all look wrong, and none right
_ADVICE = (
    'Set metadata["autoreset_mode"] to the AutoresetMode that it follows: NEXT_STEP if the step '
    "after an episode's last only resets that copy and pays 0, SAME_STEP if the last step resets "
    'it and puts a copy of its last observation in info["final_obs"], or DISABLED if it waits for '
    'reset(options={"reset_mask": ...}).'
)


def declared_mode(env: VectorEnv) -> AutoresetMode | None:
    """What the outermost layer that can change the mode says, or else the next that says any."""
    for layer in all_layers(env):
        if not isinstance(layer, VectorEnv):
            continue
        metadata = layer.metadata or {}
        # In Gymnasium 1.2, its own two classes share their `metadata` with the copies' class.
        if isinstance(layer, VectorWrapper):
            is_own = _has_own_step(layer) and metadata is not layer.env.metadata
            mode = metadata.get("autoreset_mode") if is_own else None
        else:
            mode = getattr(layer, "autoreset_mode", None) or metadata.get("autoreset_mode")
        if mode:
            return _parsed(mode, layer)
    mode = (env.metadata or {}).get("autoreset_mode")
    return _parsed(mode, env) if mode else None


def _parsed(mode: object, layer: VectorEnv) -> AutoresetMode:
    try:
        return AutoresetMode(mode)
    except ValueError:
        problem = f"{type(layer).__name__} has the unknown autoreset_mode {mode!r}."
        raise EnvError(f"{problem} {_ADVICE}") from None


def _has_own_step(layer: VectorEnv) -> bool:
    return not is_gymnasiums(type(layer).step)


def needs_checking(env: VectorEnv) -> bool:
    """Whether any code but Gymnasium's own has a say in when its copies reset."""
    is_stock = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
    return not is_stock or any(map(_has_own_step, layers(env)))


def final_observations(infos: Mapping[str, object]) -> object:
    """The entry that holds the last observations of the episodes that have ended, or None."""
    return next((infos[key] for key in FINAL_OBSERVATION_KEYS if key in infos), None)


class AutoresetCheck:
    """Compares what a batch does at its episodes' ends with the mode that it declares."""

    def __init__(self, env: VectorEnv, name: str, layout: Observations) -> None:
        mode = declared_mode(env)
        if mode is None:
            raise EnvError(f"{name} does not say when it resets its copies. {_ADVICE}")
        self._env = env
        self._name = name
        self._layout = layout
        self._mode = mode
        # A wrapper's shaping would pay in the steps that only reset, too.
        *outer, core = layers(env)
        self._is_shaped = any(_has_own_step(w) or isinstance(w, VectorRewardWrapper) for w in outer)
        self._is_sure = is_gymnasiums(type(core).step) and declared_mode(core) is mode
        self._reset_rewards: set[float] = set()
        self._last_rewards: set[float] = set()  # of the latest episodes' last steps, unless 0
        self._has_shown_a_final = False
        self._in_doubt = np.zeros(env.num_envs, bool)
        self._doubtful_ends = 0
        if mode is AutoresetMode.SAME_STEP:
            self._require_transformed_finals()

    def _require_transformed_finals(self) -> None:
        for layer in layers(self._env):
            if not isinstance(layer, VectorWrapper):
                continue
            is_above_resets = declared_mode(layer.env) is AutoresetMode.SAME_STEP
            if is_above_resets and skips_final_observations(layer):
                raise EnvError(
                    f"{type(layer).__name__} changes the observations of {self._name}, but not the "
                    'last ones in info["final_obs"]. Change those too, wrap each copy instead, or '
                    "use the autoreset_mode NEXT_STEP."
                )

    def try_reset_mask(self, seed: int) -> None:
        """Refuses a batch without autoreset that resets every copy when it is asked for one."""
        count = self._env.num_envs
        if self._mode is not AutoresetMode.DISABLED or count == 1:
            return

        def others(seed: int, options: dict[str, object] | None = None) -> bytes:
            observations, _ = self._env.reset(seed=seed, options=options)
            records = self._layout.from_batch(observations, count)
            return _as_bytes(self._layout, records[1:]).tobytes()

        first = others(seed)
        second = others(seed + 1)
        if first != second and others(seed, {"reset_mask": np.arange(count) == 0}) == first:
            raise self._refusal('it ignores options["reset_mask"]')

    def reset_steps(self, rewards: np.ndarray, ended: np.ndarray) -> None:
        """Takes those rows of a step that should only have reset their copies."""
        if self._is_sure:
            return
        if ended.any():
            raise self._refusal("an episode has ended in a step that should only reset")
        if self._is_shaped:
            return
        # One value that only fills those rows does no harm.
        self._reset_rewards.update(np.nan_to_num(rewards).tolist())
        if len(self._reset_rewards) > 1 or self._reset_rewards & self._last_rewards:
            raise self._refusal("it pays rewards in the steps that should only reset")

    def ends(
        self,
        before: np.ndarray,
        finals: np.ndarray,
        after: np.ndarray,
        rewards: np.ndarray,
        truncated: np.ndarray,
        ended: np.ndarray,
    ) -> None:
        """Takes a step, with the records before and after it, and those with any from `info`."""
        self._doubtful_ends += int((self._in_doubt & (rewards == 0)).sum())
        self._in_doubt[:] = False
        if not ended.any():
            return
        self._last_rewards = set(rewards[ended].tolist()) - {0}
        before, finals, after = (_as_bytes(self._layout, each) for each in (before, finals, after))
        has_restarted = bool((finals != after).any())
        if self._mode is not AutoresetMode.SAME_STEP:
            if has_restarted and not self._is_sure:
                raise self._refusal("its info has a final observation, so it has reset already")
            return
        # An episode may end where the next begins, which does no harm unless it is bootstrapped.
        self._has_shown_a_final |= has_restarted
        has_moved = ended & (before != after).any(axis=1)
        self._doubtful_ends += int((has_moved & truncated).sum())
        self._in_doubt = has_moved & ~truncated
        if self._doubtful_ends >= _ENOUGH_ENDS and not self._has_shown_a_final:
            raise self._refusal("its final observation is always the one that step returns")

    def _refusal(self, evidence: str) -> EnvError:
        problem = f"{self._name} has the autoreset_mode {self._mode.name}, but {evidence}."
        return EnvError(f"{problem} {_ADVICE}")


def _as_bytes(layout: Observations, records: np.ndarray) -> np.ndarray:
    """A row for each record, without its action mask. As bytes, a NaN equals itself."""
    fields = [np.array(records[group.name]).reshape(len(records), -1) for group in layout.groups]
    return np.hstack([field.view(np.uint8) for field in fields])
