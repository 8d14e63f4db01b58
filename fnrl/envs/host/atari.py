"""Atari games on ale-py's vector env, which plays and preprocesses them in C++.

It gives single frames, and this stacks them as `env.frame_stack` does, so that replay keeps each once.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from fnrl.core.types import Tree
from fnrl.envs.base import Outcome
from fnrl.envs.host.batched import BatchedEnv
from fnrl.envs.host.calling import call_env
from fnrl.envs.host.vector import info_of
from fnrl.envs.info import kept_entries, read_info
from fnrl.errors import ConfigError, require_extra
from fnrl.settings.base import suggestion
from fnrl.spaces.frames import first_stack, pushed, stacked_space
from fnrl.spaces.tasks import Solo

# Machado et al. (2018) recommend the first. The second is that of Mnih et al. (2015).
PROTOCOLS: dict[str, dict[str, Any]] = {
    "sticky": {"repeat_action_probability": 0.25, "noop_max": 0, "ends_on_life_loss": False},
    "noops": {"repeat_action_probability": 0.0, "noop_max": 30, "ends_on_life_loss": True},
}
_FIXED = {"stack_num": 1, "reward_clipping": False, "episodic_life": False, "life_loss_info": False}
_FIXED_TOO = ("autoreset_mode", "batch_size", "num_envs", "continuous")


def _rom(id: str) -> str:
    from ale_py import roms

    names = {name.replace("_", ""): name for name in roms.get_all_rom_ids()}
    bare = re.sub(r"^ALE/|(NoFrameskip|Deterministic)?-v\d+$|_", "", id).lower()
    if bare not in names:
        raise ConfigError(f"`env.id` should be an Atari game, but is `{id}`.{suggestion(bare, names)}")
    return names[bare]


class Atari(BatchedEnv):
    """`kwargs` are those of ale-py's `AtariVectorEnv`, and override the protocol's.

    Learning sees clipped rewards, and may see a lost life as an end. A score is a whole game's own.
    """

    def __init__(
        self,
        id: str,
        count: int,
        frame_stack: int,
        info_keys: Sequence[str],
        /,
        protocol: str = "sticky",
        clip_rewards: bool = True,
        **kwargs: Any,
    ) -> None:
        require_extra("`env.suite: atari`", "atari", "ale_py")
        from ale_py.vector_env import AtariVectorEnv

        if protocol not in PROTOCOLS:
            raise ConfigError(
                f"`env.kwargs.protocol` should be {' or '.join(PROTOCOLS)}, but is `{protocol}`"
            )
        for key in kwargs.keys() & {*_FIXED, *_FIXED_TOO}:
            raise ConfigError(
                f"fnrl sets ale-py's `{key}` itself. See `env.count` and `env.frame_stack`, and among "
                "`env.kwargs`, `clip_rewards` and `ends_on_life_loss`."
            )
        self._arguments = (id, frame_stack, {"protocol": protocol, "clip_rewards": clip_rewards, **kwargs})
        options = {"use_fire_reset": False} | PROTOCOLS[protocol] | kwargs
        self._ends_on_life_loss, self._clips = options.pop("ends_on_life_loss"), clip_rewards
        super().__init__(
            AtariVectorEnv(_rom(id), count, autoreset_mode="SameStep", **_FIXED, **options), info_keys
        )
        frame = spaces.Box(0, 255, self.env.single_observation_space.shape[1:], np.uint8)
        self.count, self._depth = count, frame_stack
        seen = stacked_space(frame, frame_stack) if frame_stack > 1 else frame
        self.task = Solo(seen, self.env.single_action_space, frame_stack=frame_stack)
        self.time_limit = -(
            -options.get("max_num_frames_per_episode", 108_000) // options.get("frameskip", 4)
        )

    @property
    def example(self) -> Outcome:
        example = super().example
        return example._replace(own_reward=example.reward, game_over=example.over)

    def for_evaluation(self, count: int) -> "Atari":
        """A run may have many more parallel envs than evaluation has episodes."""
        id, frame_stack, kwargs = self._arguments
        smaller = Atari(id, count, frame_stack, self.info_keys, **kwargs) if count < self.count else self
        smaller.keep(self.kept)
        return smaller

    def reset_all(self, seeds: Sequence[int]) -> Tree:
        more = np.random.default_rng(seeds[0]).integers(2**31 - 1, size=self.count - len(seeds))
        frames, self._info = call_env(self.env.reset, seed=np.array([*seeds, *more], np.int64))
        self._lives = self._info["lives"].copy()
        self._shown = self._first(frames[:, 0])
        return self._shown

    def step_all(self, actions: Tree, playing: np.ndarray | None = None) -> Outcome:
        frames, paid, terminated, truncated, info = call_env(self.env.step, np.asarray(actions, np.int64))
        game_over = terminated | truncated
        lost_a_life = (info["lives"] < self._lives) & ~game_over
        self._info, self._lives = info, info["lives"].copy()
        terminated = terminated | (lost_a_life & self._ends_on_life_loss)
        over, frames = terminated | truncated, frames[:, 0]
        last_frames = frames.copy()
        if game_over.any():
            last_frames[game_over] = info["final_obs"][game_over, 0]
        next_observation = pushed(self._shown, last_frames, np, 1) if self._depth > 1 else last_frames
        self._shown = next_observation.copy() if over.any() else next_observation
        self._shown[over] = self._first(frames[over])
        entries = np.tile(self._no_info, (self.count, 1))
        for index in game_over.nonzero()[0] if self.info_keys else ():
            entries[index] = read_info(self._step_info(index), self.info_keys)
        rows = [
            kept_entries(self._step_info(index), self.kept) for index in range(self.count * bool(self.kept))
        ]
        return Outcome(
            next_observation=next_observation,
            reward=np.clip(paid, -1, 1).astype(float) if self._clips else paid.astype(float),
            terminated=terminated,
            truncated=truncated,
            over=over,
            observation=self._shown,
            info=entries,
            diverged=np.zeros(self.count, bool),
            own_reward=paid.astype(float),
            game_over=game_over,
            kept_info={key: np.stack([row[key] for row in rows]) for key in self.kept} or None,  # type: ignore[index]
        )

    def render(self) -> object:
        """What the agent sees, since the vector env shows nothing else."""
        frame = self._shown[0, -1] if self._depth > 1 else self._shown[0]
        return frame if frame.ndim == 3 else np.stack([frame] * 3, -1)

    def _first(self, frames: np.ndarray) -> np.ndarray:
        return first_stack(frames, self._depth, np, 1) if self._depth > 1 else frames.copy()

    def _step_info(self, index: int) -> Mapping[object, object]:
        return info_of({key: values for key, values in self._info.items() if key != "final_obs"}, index)
