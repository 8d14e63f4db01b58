"""A batched simulator in torch. Its tensors reach JAX through DLPack, and stay on their device."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import RewardWrapper, Space
from gymnasium.vector import VectorRewardWrapper

from fnrl.core.trees import select, take
from fnrl.core.types import Array, Tree, float_dtype
from fnrl.envs.base import Bounds, Outcome, bounded
from fnrl.envs.host.batched import FINAL_KEYS, BatchedEnv
from fnrl.envs.host.calling import call_env, returned_values
from fnrl.envs.info import SUCCESS_KEYS, as_mapping, kept_entries, trace_info
from fnrl.envs.jax.adapter import cast_observation
from fnrl.envs.layers import layers_of
from fnrl.errors import ConfigError, require_extra
from fnrl.spaces.observations import map_parts
from fnrl.spaces.tasks import Solo

_NEEDED = ("num_envs", "single_observation_space", "single_action_space")
_NO_FINAL = (
    "the torch env ended an episode, but gave no `final_obs` or `final_observation` in its info, so that "
    "episode's last observation is lost. Give the whole batch as it was before the reset. In Isaac Lab, set "
    "`compute_final_obs=True`."
)


class TorchVector(BatchedEnv):
    """It resets within the step that ends an episode, and may overwrite the tensors that it has returned.

    Training calls `step_on_device`. The trial and evaluation call `step_all`, which copies to the host.
    """

    def __init__(self, env: Any, action_bounds: Bounds | None, info_keys: Sequence[str] = ()) -> None:
        require_extra("`env.suite: torch`", "torch", "torch")
        import torch

        super().__init__(env, info_keys)
        found = {
            n: getattr(own, n) for own in reversed([*layers_of(env)]) for n in _NEEDED if hasattr(own, n)
        }
        if missing := [name for name in _NEEDED if name not in found]:
            raise ConfigError(f"a torch env needs `{missing[0]}`, which {type(env).__name__} does not have")
        count, observations, actions = (found[name] for name in _NEEDED)
        self.task = Solo(observations, bounded(actions, action_bounds))
        self.count = int(count)
        self.own_action_space = actions
        self._torch = torch
        self._device = jax.local_devices()[0]
        self._envs_device = None  # where its observations lie
        self._env_actions = jax.jit(jax.vmap(lambda action: self.task.to_jax_env(action)))
        self._outcomes: dict[tuple[str, ...], Any] = {}  # compiled, by the keys that are kept

    def score_beneath(self, wrapped: object) -> None:
        if any(isinstance(layer, RewardWrapper | VectorRewardWrapper) for layer in layers_of(wrapped)):
            raise ConfigError(
                "fnrl cannot read a torch env's own rewards from beneath a wrapper. Set `env.score=wrapped`."
            )

    def refuse_masks(self) -> None:
        """Those that lie outside the observation."""
        _, info = returned_values(call_env(self.env.reset, seed=0), 2)
        if {"action_mask", "action_masks"} & as_mapping(info).keys() or hasattr(self.env, "action_masks"):
            raise ConfigError(
                "a torch env has to give its action mask in a Dict observation, under `action_mask`. "
                "To ignore the mask, set `env.action_masks=false`."
            )

    def reset_all(self, seeds: Sequence[int]) -> Tree:
        raw, _ = returned_values(call_env(self.env.reset, seed=seeds[0]), 2)
        observation = self._to_jax(raw, "observation")
        self._envs_device = jax.tree.leaves(_plain(raw))[0].device
        self._shown = jax.tree.map(np.array, jax.vmap(self._cast)(observation))
        return self._shown

    def step_all(self, actions: Tree, playing: np.ndarray | None = None) -> Outcome:
        outcome = jax.tree.map(np.array, self.step_on_device(actions))
        self._shown = outcome.observation
        return outcome

    def step_on_device(self, actions: Tree) -> Outcome:
        tensors = map_parts(self._to_torch, self.task.actions.space, self._env_actions(actions))
        raw, reward, terminated, truncated, info = returned_values(call_env(self.env.step, tensors), 5)
        self._info = info = as_mapping(info)
        named = {"observation": raw, "reward": reward, "`terminated`": terminated, "`truncated`": truncated}
        observation, *columns = (self._to_jax(value, name) for name, value in named.items())
        final = next((self._to_jax(info[key], f"`{key}`") for key in FINAL_KEYS if key in info), None)
        if final is None and (terminated.any() or truncated.any()):
            raise ConfigError(_NO_FINAL)
        wanted = {*SUCCESS_KEYS, *self.info_keys, *self.kept}
        going_on, at_the_end = (
            {key: self._to_jax(entry, key) for key, entry in self._per_env(own).items() if key in wanted}
            for own in (info, as_mapping(info.get("final_info")))
        )
        if (kept := tuple(self.kept)) not in self._outcomes:
            self._outcomes[kept] = jax.jit(jax.vmap(self._outcome))
        final = observation if final is None else final
        return self._outcomes[kept](observation, final, *columns, going_on, going_on | at_the_end)

    def _outcome(
        self, raw: Tree, final: Tree, reward: Array, terminated: Array, truncated: Array, *infos: Tree
    ) -> Outcome:
        """Of one parallel env. `infos` are the step's, and those that hold if it ended the episode."""
        if {reward.size, terminated.size, truncated.size} != {1}:
            raise ConfigError("the torch env's reward and flags should each be one number for each env")
        terminated, truncated = terminated.reshape(()) > 0, truncated.reshape(()) > 0
        over, observation = terminated | truncated, self._cast(raw)
        going_on, ended = (kept_entries(info, self.kept, jnp) for info in infos)
        return Outcome(
            next_observation=select(over, self._cast(final), observation),
            reward=reward.reshape(()).astype(float_dtype()),
            terminated=terminated,
            truncated=truncated,
            over=over,
            observation=observation,
            info=trace_info(infos[1], self.info_keys),
            diverged=jnp.zeros((), bool),
            kept_info=select(over, ended, going_on),
        )

    def _cast(self, observation: Tree) -> Tree:
        return cast_observation(self.task.observations, observation)

    def _per_env(self, info: Mapping[Any, Any]) -> dict[Any, Any]:
        return {key: entry for key, entry in info.items() if self._is_batched(entry)}

    def _is_batched(self, value: object) -> bool:
        return isinstance(value, self._torch.Tensor) and value.shape[:1] == (self.count,)

    def _to_torch(self, space: Space, action: Array) -> Any:
        dtype = getattr(self._torch, np.dtype(space.dtype).name)
        return self._torch.from_dlpack(action).to(self._envs_device, dtype, copy=True)

    def _to_jax(self, tensors: Tree, name: str) -> Tree:
        def convert(tensor: Any) -> Array:
            if not self._is_batched(tensor):
                found = (
                    f"shape {tuple(tensor.shape)}" if self._torch.is_tensor(tensor) else type(tensor).__name__
                )
                raise ConfigError(
                    f"the torch env's {name} should be a tensor of {self.count} rows, not {found}"
                )
            # JAX reads it later, by when the env may have reused its buffer.
            own = tensor.detach().clone(memory_format=self._torch.contiguous_format)
            return jax.device_put(jnp.from_dlpack(own), self._device)

        return jax.tree.map(convert, _plain(tensors))

    def _step_info(self, copy: int) -> Mapping[object, object]:
        entries = self._per_env({**self._info, **as_mapping(self._info.get("final_info"))})
        return take(jax.device_get(self._to_jax(entries, "info")), copy)


def _plain(tensors: Tree) -> Tree:
    """With dicts in place of any other mapping, such as a `TensorDict`."""
    return {key: _plain(part) for key, part in tensors.items()} if isinstance(tensors, Mapping) else tensors
