"""A Gymnasium `VectorEnv`, such as a native one or EnvPool's, in each of the three autoreset modes."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from fnrl.core.trees import take
from fnrl.core.types import Tree
from fnrl.envs.base import Bounds, Outcome, bounded
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.host.batches import write_rows
from fnrl.envs.host.calling import call_env, returned_values
from fnrl.envs.info import as_mapping, read_info
from fnrl.envs.random_actions import random_action
from fnrl.errors import ConfigError
from fnrl.spaces.tasks import Solo


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """Gymnasium's own classes write the mode into a `metadata` that other envs of the class may share."""
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


def _info_of(info: object, copy: int) -> Mapping[object, object]:
    """One copy's part. An entry holds a value for each copy, and the entry `_key` says which are real."""
    if isinstance(info, list):  # from the wrapper `DictInfoToList`
        return as_mapping(info[copy])
    entries = as_mapping(info)
    own: dict[object, object] = {}
    for key, values in entries.items():
        given = entries.get(f"_{key}")
        if isinstance(given, np.ndarray) and not given[copy]:
            continue
        if isinstance(values, Mapping):
            own[key] = _info_of(values, copy)
        elif (isinstance(values, np.ndarray) and values.shape[:1] > (copy,)) or (
            isinstance(values, list) and len(values) > copy
        ):
            own[key] = values[copy]
    return own


class GymnasiumVector(HostEnv[VectorEnv]):
    """`reset_all` and `step_all` drive every copy. `reset` and `step` show the first as an env of its own.

    In `NEXT_STEP` mode the env spends a step on each reset, and ignores that step's action. Such a step is
    not `valid`. It is marked as truncated too, so that no return and no memory runs across it.
    """

    task: Solo

    def __init__(self, env: VectorEnv, action_bounds: Bounds | None, info_keys: Sequence[str] = ()) -> None:
        super().__init__(env, info_keys)
        self.task = Solo(env.single_observation_space, bounded(env.single_action_space, action_bounds))
        self.count = int(env.num_envs)
        self.mode = _autoreset_mode(env)
        self._resetting = np.zeros(self.count, bool)

    @property
    def spends_steps_on_resets(self) -> bool:
        return self.mode == AutoresetMode.NEXT_STEP

    def reset_all(self, seeds: Sequence[int]) -> Tree:
        """A vector env takes one seed for all of its copies, so only the first is used."""
        self._resetting[:] = False
        return self._reset(seed=seeds[0])

    def step_all(self, actions: Tree, playing: np.ndarray | None = None) -> Outcome:
        """Steps every copy, whether it is `playing` or not. An episode that ends is followed by a new one."""
        result = call_env(self.env.step, self.task.actions.to_env(actions))
        raw, reward, terminated, truncated, info = returned_values(result, 5)
        observation = self.task.pack(raw, (self.count,))
        terminated = self._column(terminated, bool, "`terminated`")
        truncated = self._column(truncated, bool, "`truncated`")
        over = terminated | truncated
        outcome = Outcome(
            next_observation=observation,
            reward=self._column(reward, float, "reward"),
            terminated=terminated,
            truncated=truncated,
            over=over,
            observation=observation,
            info=np.full((self.count, 1 + len(self.info_keys)), np.nan),
            diverged=np.zeros(self.count, bool),
        )
        ended = {copy: _info_of(info, copy) for copy in over.nonzero()[0].tolist()}
        if ended and self.mode == AutoresetMode.SAME_STEP:
            outcome = outcome._replace(next_observation=self._with_final_observations(observation, ended))
            ended = {copy: as_mapping(own.get("final_info")) for copy, own in ended.items()}
        elif ended and self.mode == AutoresetMode.DISABLED:
            outcome = outcome._replace(observation=self._reset(options={"reset_mask": over.copy()}))
        for copy, own in ended.items():
            if own:
                outcome.info[copy] = read_info(own, self.info_keys)
        return self._with_resets_marked(outcome) if self.spends_steps_on_resets else outcome

    def reset(self, seed: int) -> Tree:
        self._shown = self.reset_all([seed])
        return take(self._shown, 0)

    def step(self, action: Tree) -> Outcome:
        actions = jax.tree.map(lambda leaf: np.stack([leaf] * self.count), action)
        for copy in range(1, self.count) if self.task.has_masks else ():  # each has a mask of its own
            write_rows(
                actions, copy, random_action(self.task, np.random.default_rng(0), take(self._shown, copy))
            )
        outcome = self.step_all(actions)
        self._shown = outcome.observation
        return take(outcome, 0)

    def render(self) -> object:
        frames = super().render()
        return frames[0] if isinstance(frames, tuple | list) else frames

    def _reset(self, **keywords: object) -> Tree:
        raw, _ = returned_values(call_env(self.env.reset, **keywords), 2)
        return self.task.pack(raw, (self.count,))

    def _column(self, values: Tree, dtype: type, name: str) -> np.ndarray:
        try:
            return np.array(values, dtype).reshape(self.count)
        except (TypeError, ValueError):
            raise ConfigError(
                f"the vector env's {name} should be {self.count} numbers, but is {repr(values)[:80]}"
            ) from None

    def _with_final_observations(self, shown: Tree, ended: Mapping[int, Mapping[object, object]]) -> Tree:
        following = jax.tree.map(np.copy, shown)
        for copy, info in ended.items():
            if "final_obs" not in info:
                raise ConfigError(
                    "the vector env's autoreset mode is SAME_STEP, but an episode ended with no "
                    "`final_obs` in its info"
                )
            write_rows(following, copy, self.task.pack(info["final_obs"]))
        return following

    def _with_resets_marked(self, outcome: Outcome) -> Outcome:
        resetting = self._resetting
        self._resetting = outcome.over & ~resetting
        return outcome._replace(
            reward=np.where(resetting, 0, outcome.reward),
            truncated=outcome.truncated | resetting,
            over=self._resetting.copy(),
            valid=~resetting,
        )
