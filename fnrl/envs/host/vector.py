"""A Gymnasium `VectorEnv`, such as a native one or EnvPool's, in each of the three autoreset modes."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from fnrl.core.trees import take
from fnrl.core.types import Tree
from fnrl.envs.base import Bounds, Outcome, bounded
from fnrl.envs.host.batched import FINAL_KEYS, BatchedEnv
from fnrl.envs.host.batches import write_rows
from fnrl.envs.host.calling import call_env, returned_values
from fnrl.envs.host.own_rewards import Tap, inner_copies, may_change_rewards
from fnrl.envs.info import MISSING, as_mapping, kept_entries, read_info
from fnrl.errors import ConfigError
from fnrl.spaces.tasks import Solo

_NOT_NEXT_STEP = (
    "the vector env declares no autoreset mode. It seems to reset a copy within the step that ends its "
    "episode, but gives no `final_obs` in `info`, so the episode's last observation is lost. Give that. If "
    "the env does spend a step on each reset, set its `metadata['autoreset_mode']` to `NextStep`."
)


def _autoreset_mode(env: VectorEnv) -> AutoresetMode | None:
    """Gymnasium's own classes write the mode into a `metadata` that other envs of the class may share."""
    declared = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
    return None if declared is None else AutoresetMode(declared)


def info_of(info: object, copy: int) -> Mapping[object, object]:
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
            own[key] = info_of(values, copy)
        elif (isinstance(values, np.ndarray) and values.shape[:1] > (copy,)) or (
            isinstance(values, list) and len(values) > copy
        ):
            own[key] = values[copy]
    return own


class GymnasiumVector(BatchedEnv):
    """In `NEXT_STEP` mode the env spends a step on each reset, and ignores that step's action.

    Such a step is not `valid`. It is marked as truncated too, so that no return and no recurrent state runs
    across it. An env that declares no mode shows at each episode's end which one it has.
    """

    def __init__(self, env: VectorEnv, action_bounds: Bounds | None, info_keys: Sequence[str] = ()) -> None:
        super().__init__(env, info_keys)
        if not all(hasattr(env, f"single_{kind}_space") for kind in ("observation", "action")):
            raise ConfigError(
                "a VectorEnv needs `single_observation_space` and `single_action_space`, the spaces of one "
                "copy. Set both in your factory. If its copies are the agents of a PettingZoo env, as "
                "SuperSuit's are, give that env itself, with `env.suite=pettingzoo`."
            )
        self.task = Solo(env.single_observation_space, bounded(env.single_action_space, action_bounds))
        self.count = int(env.num_envs)
        self.mode = _autoreset_mode(env)
        self._resetting = np.zeros(self.count, bool)
        self._taps_each_copy = False
        self._final_info = np.full((self.count, 1 + len(self.info_keys)), MISSING)

    @property
    def spends_steps_on_resets(self) -> bool:
        return self.mode in (AutoresetMode.NEXT_STEP, None)

    @property
    def example(self) -> Outcome:
        return super().example._replace(valid=np.zeros((), bool) if self.spends_steps_on_resets else None)

    def score_beneath(self, wrapped: object) -> None:
        copies = inner_copies(wrapped)
        self._taps_each_copy = any(map(may_change_rewards, copies))
        if self._taps_each_copy:
            self.taps = [Tap(copy) for copy in copies]
        else:
            super().score_beneath(wrapped)

    def reset_all(self, seeds: Sequence[int]) -> Tree:
        self._resetting[:] = False
        self._first = self._shown = self._reset(seed=seeds[0])
        were_reset = [tap.take_reset() for tap in self.taps]
        if self._taps_each_copy and not all(were_reset):
            for tap in self.taps:  # all, since the next reset would find the others in mid-game
                call_env(tap.finish_game)
            self._first = self._shown = self._reset(seed=seeds[0])
            for tap in self.taps:
                tap.take_reset()
        return self._shown

    def step_all(self, actions: Tree, playing: np.ndarray | None = None) -> Outcome:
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
            info=self._final_info,
            diverged=np.zeros(self.count, bool),
        )
        if self.mode is None:
            self._check_resets_follow(outcome)
        ended = {copy: info_of(info, copy) for copy in (over & ~self._resetting).nonzero()[0].tolist()}
        was_reset = self._reset_within_the_step(ended)
        if was_reset:
            outcome = outcome._replace(next_observation=self._with_final_observations(observation, was_reset))
            ended |= {copy: as_mapping(own.get("final_info", own)) for copy, own in was_reset.items()}
        for copy, own in ended.items():
            self._final_info[copy] = read_info(own, self.info_keys) if own else MISSING
        self._infos = (info, ended)
        if self.kept:
            rows = [kept_entries(self._step_info(copy), self.kept) for copy in range(self.count)]
            outcome = outcome._replace(kept_info=jax.tree.map(lambda *each: np.stack(each), *rows))
        if ended and self.mode == AutoresetMode.DISABLED:
            outcome = outcome._replace(observation=self._reset(options={"reset_mask": over.copy()}))
        if self.spends_steps_on_resets:
            outcome = self._with_resets_marked(outcome, list(was_reset))
        self._shown = outcome.observation
        return self._with_own_scores(outcome) if self.taps else outcome

    def _step_info(self, copy: int) -> Mapping[object, object]:
        info, ended = self._infos
        return ended[copy] if copy in ended else info_of(info, copy)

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

    def _reset_within_the_step(self, ended: Mapping[int, Tree]) -> dict[int, Tree]:
        if self.mode not in (AutoresetMode.SAME_STEP, None):
            return {}
        shown = {copy: info for copy, info in ended.items() if any(key in info for key in FINAL_KEYS)}
        if self.mode is not None and len(shown) < len(ended):
            raise ConfigError(
                "the vector env's autoreset mode is SAME_STEP, but an episode ended with no "
                "`final_obs` in its info"
            )
        return shown

    def _check_resets_follow(self, outcome: Outcome) -> None:
        """A step that is spent on a reset pays nothing and ends nothing, and only it shows the start."""
        for copy in self._resetting.nonzero()[0].tolist():
            first, before, now = (
                take(each, copy) for each in (self._first, self._shown, outcome.observation)
            )
            had_started = _equal(before, first) and not _equal(now, first) and self._has_one_start
            if outcome.reward[copy] or outcome.over[copy] or had_started:
                raise ConfigError(_NOT_NEXT_STEP)

    @property
    def _has_one_start(self) -> bool:
        return all(_equal(take(self._first, 0), take(self._first, copy)) for copy in range(self.count))

    def _with_final_observations(self, shown: Tree, infos: Mapping[int, Tree]) -> Tree:
        next_observation = jax.tree.map(np.copy, shown)
        for copy, info in infos.items():
            write_rows(
                next_observation, copy, self.task.pack(next(info[key] for key in FINAL_KEYS if key in info))
            )
        return next_observation

    def _with_resets_marked(self, outcome: Outcome, already_reset: list[int]) -> Outcome:
        resetting = self._resetting
        over = outcome.over & ~resetting
        self._resetting = over.copy()
        self._resetting[already_reset] = False
        return outcome._replace(
            reward=np.where(resetting, 0, outcome.reward),
            truncated=outcome.truncated | resetting,
            over=over,
            valid=~resetting,
        )

    def _with_own_scores(self, outcome: Outcome) -> Outcome:
        """A copy's game is over once a reset has reached it, which may be a step after its last reward."""
        if not self._taps_each_copy:
            paid = self._column(self.taps[0].take(outcome.reward)[0], float, "reward")
            paid = paid if outcome.valid is None else np.where(outcome.valid, paid, 0)
            return outcome._replace(own_reward=paid, game_over=outcome.over)
        taken = [tap.take(reward) for tap, reward in zip(self.taps, outcome.reward, strict=True)]
        paid = np.array([np.ravel(reward)[0] for reward, _ in taken], float)
        return outcome._replace(own_reward=paid, game_over=np.array([was_reset for _, was_reset in taken]))


def _equal(first: Tree, second: Tree) -> bool:
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))
