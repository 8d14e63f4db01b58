"""A trained policy, as a user's program calls it."""

import copy
import functools

import jax
import numpy as np
from gymnasium import spaces

from fnrl.agents.agent import Agent
from fnrl.core.types import Key, Tree, float_dtype
from fnrl.envs.info import as_mapping
from fnrl.errors import ConfigError
from fnrl.policies.deployment import deployed
from fnrl.spaces.masks import allows_nothing, flat_mask, with_mask
from fnrl.spaces.observations import BESIDE
from fnrl.spaces.tasks import Group, Solo, Task, Team


class Policy:
    """Takes the env's raw observation, and gives an action that the env accepts.

    For a team, both are PettingZoo's dicts of the agents still present, and so is `reward`.
    Get one from `fnrl.load_policy`: the constructor is private.
    """

    def __init__(self, task: Task, agent: Agent, params: Tree, action_repeat: int = 1) -> None:
        self.params = jax.device_put(params)
        self._task, self._agent = deployed(task, agent, action_repeat)
        self._trained = (task, agent)  # which take whole stacks of frames, as evaluation's env gives them
        # A GPU would differ from a CPU in the fourth digit.
        self._act = jax.jit(jax.default_matmul_precision("highest")(self._agent.act))
        self._carry_shapes = functools.cache(
            lambda batch: _shapes(jax.eval_shape(lambda: self.initial_carry(*batch)))
        )

    def _with_params(self, params: Tree) -> "Policy":
        """It compiles nothing anew."""
        other = copy.copy(self)
        other.params = jax.device_put(params)
        return other

    def initial_carry(self, batch_size: int | None = None) -> Tree:
        """The carry at an episode's start. It is empty for a feed-forward policy."""
        return _without_noise(self._agent.initial_carry(*(() if batch_size is None else (batch_size,))))

    def act(
        self,
        observation: Tree,
        carry: Tree,
        *,
        key: Key | None = None,
        reward: Tree = None,
        mask: Tree = None,
    ) -> tuple[Tree, Tree]:
        """The action for one observation, and the next carry.

        Args:
            observation: As the env gave it.
            carry: From `initial_carry` at an episode's start, and from the last call after that.
            key: A JAX key, to sample as in training. Without one the action is deterministic.
            reward: The previous reward, if the recurrent cell reads it.
            mask: The action mask, if the env gives it outside the observation.

        Examples:
            >>> policy = fnrl.load_policy("runs/sac")
            >>> action, carry = policy.act([1.0, 0.0, 0.0], policy.initial_carry())
            >>> action.shape
            (1,)
        """
        observation = self._with_masks(observation, mask, ())
        self._refuse_empty_masks(observation)
        return self._step(observation, carry, key, reward, ())

    def act_batch(
        self,
        observations: Tree,
        carry: Tree,
        *,
        key: Key | None = None,
        reward: Tree = None,
        mask: Tree = None,
    ) -> tuple[Tree, Tree]:
        """`act`, with a leading batch axis on every array.

        Examples:
            >>> policy = fnrl.load_policy("runs/sac")
            >>> policy.act_batch(np.zeros((8, 3)), policy.initial_carry(8))[0].shape
            (8, 1)
        """
        leaves = jax.tree.leaves(observations, is_leaf=lambda node: isinstance(node, list))
        if not leaves or not np.ndim(leaves[0]):
            raise ConfigError("`act_batch` needs observations with a leading batch axis")
        batch = (len(leaves[0]),)
        return self._step(self._with_masks(observations, mask, batch), carry, key, reward, batch)

    def _holders(self, raw: Tree) -> dict[Tree, Solo | Group]:
        """A team's, for the agents in `raw`."""
        assert isinstance(self._task, Team)
        return {name: group for group in self._task.groups for name in group.names if name in as_mapping(raw)}

    def _with_masks(self, raw: Tree, mask: Tree, batch: tuple[int, ...]) -> Tree:
        if isinstance(self._task, Solo):
            return _with_mask(self._task, raw, mask, batch)
        if not self._task.has_masks and mask is None:
            return raw
        holders = self._holders(raw).items()
        return {
            **raw,
            **{name: _with_mask(own, raw[name], (mask or {}).get(name), batch) for name, own in holders},
        }

    def _refuse_empty_masks(self, raw: Tree) -> None:
        if not self._task.has_masks:
            return
        if isinstance(self._task, Solo):
            seen: list[tuple[str, Solo | Group, Tree]] = [("the agent", self._task, raw)]
        else:
            seen = [(f"agent `{name}`", own, raw[name]) for name, own in self._holders(raw).items()]
        stuck = []
        for who, holder, observation in seen:
            codec = holder.observations
            if codec.mask_key and allows_nothing(codec.mask_of(codec.cast(observation)), holder.actions):
                stuck.append(who)
        if stuck and len(stuck) == len(seen):  # in a game of turns, all but one agent have no move
            raise ConfigError(f"the action mask of {stuck[0]} allows no action")

    def _step(
        self, raw: Tree, carry: Tree, key: Key | None, reward: Tree, batch: tuple[int, ...]
    ) -> tuple[Tree, Tree]:
        observation = self._task.pack(raw, batch)
        wanted = self._carry_shapes(batch)
        if _shapes(carry) != wanted and _shapes(_without_noise(carry)) != wanted:
            raise ConfigError(
                f"the carry should have the shapes {wanted}, but has {_shapes(carry)}. Start each episode "
                f"with `policy.initial_carry({', '.join(map(str, batch))})`, and hand on the carry "
                "that `act` returns."
            )
        carry = {} if carry is None else carry
        if isinstance(reward, dict):
            reward = np.stack([np.broadcast_to(reward.get(name, 0), batch) for name in self._task.names], -1)
        if reward is not None:
            reward = np.broadcast_to(np.asarray(reward, float_dtype()), batch + self._task.reward_shape)
        action, carry = self._act(self.params, observation, carry, key, reward=reward)
        return self._task.unpack(action, observation), carry


def _shapes(carry: Tree) -> list[tuple[int, ...]]:
    return [np.shape(leaf) for leaf in jax.tree.leaves(carry)]


def _with_mask(holder: Solo | Group, raw: Tree, mask: Tree, batch: tuple[int, ...]) -> Tree:
    codec = holder.observations
    if mask is None and (codec.mask_key != BESIDE or BESIDE in as_mapping(raw)):
        return raw
    if codec.mask_key is None:
        raise ConfigError("this policy was trained without action masks, so it takes no `mask`")
    if mask is None:
        raise ConfigError(
            "this policy was trained with action masks, so it has not learnt to avoid illegal actions. "
            "Pass the env's mask as `mask=`."
        )
    mask = np.reshape(mask, (*batch, -1)) != 0 if batch else flat_mask(mask, holder.actions)
    assert isinstance(codec.space, spaces.Dict)
    return with_mask(codec.space, raw, mask) if codec.mask_key == BESIDE else {**raw, codec.mask_key: mask}


def _without_noise(carry: Tree) -> Tree:
    """A policy that samples uses uncorrelated noise, so its carry holds only memory."""
    if not isinstance(carry, dict):
        return carry
    if "agent" in carry and carry.keys() & {"frames", "repeat"}:  # whose keys are the env's own
        return carry | {"agent": _without_noise(carry["agent"])}
    if carry.keys() & {"started", "repeat"}:
        return carry
    kept = {name: _without_noise(part) for name, part in carry.items() if name != "noise"}
    return {name: part for name, part in kept.items() if jax.tree.leaves(part)}
