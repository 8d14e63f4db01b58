"""From a config to the store of a run's own steps, and to its dataset."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np

from fnrl.agents.agent import MEMORY, Agent
from fnrl.config.schema import Config
from fnrl.core.trees import byte_size, take
from fnrl.core.types import Array, Key, Transition, Tree, float_dtype
from fnrl.envs.goals import GoalJudge
from fnrl.envs.identity import EnvIdentity
from fnrl.errors import ConfigError
from fnrl.replay.buffer import ReplayBuffer, ReplayState
from fnrl.replay.data import Data, filled
from fnrl.replay.frames import Frames, slots_for
from fnrl.replay.hindsight import Hindsight
from fnrl.replay.priorities import Priorities
from fnrl.replay.rollout import Rollout
from fnrl.replay.store import Store
from fnrl.replay.transitions import example_transition
from fnrl.runs.memory import check_data_fits
from fnrl.spaces.tasks import Solo, Task
from fnrl.storage.datasets import Checksum, Dataset

_ROWS_AT_ONCE = 1024


def check_replay_parts(config: Config, task: Task) -> None:
    replay = config.replay
    asked = {
        "hindsight": replay.hindsight != "none",
        "priority": replay.priority != "none",
        "data": replay.data,
    }
    for name in filter(asked.get, asked):
        if name != "priority" and not isinstance(task, Solo):
            raise ConfigError(f"`replay.{name}` needs an env with one agent, but this one has a team")
    for name in ("frame_stack", "action_repeat"):
        if asked["hindsight"] and getattr(config.env, name) > 1:
            raise ConfigError(
                f"`replay.hindsight` does not combine with `env.{name}`: `compute_reward` judges single steps"
            )


class Stores:
    def __init__(
        self, config: Config, task: Task, agent: Agent, judge: GoalJudge | None, info: Mapping[str, Tree]
    ) -> None:
        """`info` has an example of each entry of `batch.info` that was asked for."""
        self._info = {**(judge.info.kept if judge else {}), **info}
        self._config = config
        self._task = task
        self._judge = judge
        self._agent = agent
        self._window = agent.window

    def own(self, with_valid: bool) -> Store:
        """`with_valid` is for an env some of whose steps are no transitions."""
        config = self._config
        example = example_transition(self._task)._replace(
            valid=np.zeros((), bool) if with_valid else None,
            info=self._info or None,
        )
        copies = config.env.count
        window = self._window or 1
        if config.on_policy:
            rollout = Rollout(example, window, copies)
            return (
                replace(rollout, memory_shapes=self._memory_shapes(rollout))
                if config.network.recurrent
                else rollout
            )
        if config.replay.capacity < copies * window:
            raise ConfigError(
                f"`replay.capacity` should be at least {copies * window:,}, to hold {window} steps "
                f"of each of {copies} parallel envs, but is {config.replay.capacity:,}"
            )
        store = ReplayBuffer(
            example,
            config.replay.capacity // copies,
            copies,
            config.replay.batch_size - config.replay.data_rows,
            self._window,
            1 if self._priorities else config.train.data_parallel,  # priorities rank all shards' transitions
            priorities=self._priorities,
            hindsight=self._hindsight,
        )
        depth = config.env.frame_stack
        if depth == 1 or config.train.data_parallel > 1:  # a sharded buffer keeps whole stacks
            return store
        example, length = self._of_one_frame(example), store.length + depth - 1
        frames = Frames(depth, slots_for(example.observation, length), history=depth - 1)
        return replace(store, example=example, length=length, frames=frames)

    def data(self, identity: EnvIdentity) -> Data | None:
        settings = self._config.replay
        task = self._task
        if not settings.data:
            return None
        assert isinstance(task, Solo)
        dataset = Dataset(settings.data, task.unstacked)
        if self._config.env.trial:
            dataset.check_origin(self._config.env, identity)
        if self._info:
            raise ConfigError(
                f"the env's goal functions, `env.keep_info` or the agent need {', '.join(self._info)} from a "
                "step's `info`, which fnrl does not take from `replay.data`. Switch one of the two off."
            )
        length = sum(dataset.lengths)
        if length < (self._window or 1):
            raise ConfigError(
                f"`replay.data` has {length} steps, but one sample takes {self._window} in a row"
            )
        example = example_transition(task)
        store = ReplayBuffer(example, length, 1, settings.batch_size, self._window, hindsight=self._hindsight)
        if task.frame_stack > 1:
            episodes = sum(int((own.terminated | own.truncated).sum()) for own in dataset.episodes())
            frames = Frames(task.frame_stack, slots=episodes, history=0)
            store = replace(store, example=self._of_one_frame(example), frames=frames)
        check_data_fits(byte_size(jax.eval_shape(store.init)))
        checksum = Checksum()
        state = filled(store, checksum.counting(dataset.episodes()))
        return Data(store, state, str(checksum), settings.data_rows)

    def _memory_shapes(self, rollout: Rollout) -> Tree:
        def first_update(key: Key) -> Tree:
            _, metrics = self._agent.update(self._agent.init(key), rollout.init().rows, key)
            return metrics[MEMORY]

        return jax.eval_shape(first_update, jax.random.key(0))

    def _of_one_frame(self, example: Transition) -> Transition:
        assert isinstance(self._task, Solo)
        return example._replace(observation=self._task.unstacked.example_observation, next_observation=None)

    @property
    def _priorities(self) -> Priorities | None:
        settings = self._config.replay
        if settings.priority == "none":
            return None
        return Priorities(
            settings.priority, settings.exponent, settings.importance_exponent, settings.importance_updates
        )

    @property
    def _hindsight(self) -> Hindsight | None:
        settings = self._config.replay
        if settings.hindsight == "none" or self._judge is None:
            return None
        return Hindsight(settings.hindsight, settings.hindsight_fraction, self._judge)


def having_observed(data: Data, agent: Agent, states: Tree) -> Tree:
    """`states`, one for each run, with the data's observations and rewards in their normalisers."""

    def observe(state: Tree, returns: Array, rows: Transition) -> tuple[Tree, Array]:
        def observe_reward(both: tuple[Tree, Array], row: Transition) -> tuple[tuple[Tree, Array], None]:
            return agent.observe_rewards(*both, row.reward, row.terminated | row.truncated), None

        state = agent.observe(state, rows.observation)
        ends = take(rows._replace(observation=None, next_observation=None), (slice(None), None))
        return jax.lax.scan(observe_reward, (state, returns), ends)[0]

    @jax.jit
    def observe_rows(states: Tree, returns: Array, stored: ReplayState, ages: Array) -> tuple[Tree, Array]:
        return jax.vmap(observe, (0, 0, None))(states, returns, data.store.read(stored, 0 * ages, ages))

    stored = jax.device_put(data.state)
    returns = np.zeros((len(jax.tree.leaves(states)[0]), 1), float_dtype())
    ages = np.arange(int(data.state.size), dtype=np.int32)
    for start in range(0, len(ages), _ROWS_AT_ONCE):
        states, returns = observe_rows(states, returns, stored, ages[start : start + _ROWS_AT_ONCE])
    return jax.device_get(states)
