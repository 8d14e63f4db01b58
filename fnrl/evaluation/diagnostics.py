"""`log.diagnostics`: what shows whether the networks can still learn, and whether the critics are right."""

from collections.abc import Callable, Collection
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fnrl.agents.agent import Agent
from fnrl.algorithms.common.state import AgentState, users_entries
from fnrl.core.types import Array, Metrics, Transition, Tree, float_dtype
from fnrl.envs.base import EVALUATION, Copies, episode_seed, global_generators_kept
from fnrl.errors import ConfigError
from fnrl.evaluation.dormant import dormant_share
from fnrl.networks.network import weights_of
from fnrl.spaces.tasks import Task

SAMPLE_SIZE = 256  # transitions on which units count as dormant


def _has_critic(agent: Agent) -> bool:
    return agent.q is not Agent.q or agent.value is not Agent.value


def _first_carry(agent: Agent, count: int) -> Tree:
    """With the critics' recurrent state. A user's agent that has no carry may not know that keyword."""
    return agent.initial_carry(count, critics=True) if jax.tree.leaves(agent.initial_carry(count)) else {}


def _expected_return(
    agent: Agent, state: Tree, observation: Tree, action: Tree, carry: Tree, reward: Array
) -> Array:
    history = {"carry": carry, "reward": reward} if jax.tree.leaves(carry) else {}
    if agent.q is Agent.q:
        return agent.value(state, observation, **history)
    return agent.q(state, observation, action, **history).mean(0)


def check_diagnostics(names: Collection[str], agent: Agent, state: Tree, task: Task, recurrent: bool) -> None:
    has_gamma = isinstance(state, AgentState) and "gamma" in (state.hyper or ())
    if "q_bias" in names and not (_has_critic(agent) and has_gamma and not (recurrent and task.names)):
        raise ConfigError(
            "the diagnostic `q_bias` needs an agent with `q` or `value`, and with `gamma` in `state.hyper`. "
            "A team with `network.memory` has neither function."
        )


def weight_norms(state: Tree) -> Metrics:
    """Of the actor, of all the critics together, and of each network in `auxiliary`."""

    def is_optax(node: object) -> bool:
        return type(node).__module__.partition(".")[0] == "optax"

    def norm(network: Tree) -> Array | None:
        nodes = jax.tree.leaves(network, is_leaf=is_optax)
        weights = [
            node
            for node in nodes
            if not is_optax(node) and node.ndim and jnp.issubdtype(node.dtype, jnp.floating)
        ]
        return optax.tree.norm(weights) if weights else None

    networks = {"state": state}
    if isinstance(state, AgentState):
        built_in = {"actor": state.actor, "critic": state.critic}
        networks = users_entries(state) | {
            name: jax.tree.map(
                lambda node: weights_of(node) if isinstance(node, dict) else node,
                params,
                is_leaf=lambda node: isinstance(node, dict),
            )
            for name, params in built_in.items()
        }
    norms = {f"weight_norm/{name}": norm(network) for name, network in networks.items()}
    return {name: value for name, value in norms.items() if value is not None}


def dormant_units(agent: Agent, reads_critic: bool, state: Tree, batch: Transition) -> Metrics:
    """A recurrent network sees each observation as an episode's first."""
    count, reward = len(batch.reward), jnp.zeros_like(batch.reward)
    networks: dict[str, Callable[[Tree, Transition], Tree]] = {}
    if not isinstance(state, AgentState) or state.actor is not None or not _has_critic(agent):
        networks["actor"] = lambda state, batch: agent.act(
            state, batch.observation, agent.initial_carry(count), None, reward=reward
        )
    if reads_critic and _has_critic(agent):
        networks["critic"] = lambda state, batch: _expected_return(
            agent, state, batch.observation, batch.action, _first_carry(agent, count), reward
        )
    shares = {f"dormant/{name}": dormant_share(network, state, batch) for name, network in networks.items()}
    return {name: share for name, share in shares.items() if share is not None}


class Diagnostics:
    def __init__(self, names: Collection[str], agent: Agent, task: Task, recurrent: bool) -> None:
        self._names = names
        self._agent = agent
        self._weight_norms = jax.jit(weight_norms)
        self._dormant_units = jax.jit(partial(dormant_units, agent, not (recurrent and task.names)))
        self._step = jax.jit(self._scored_action)

    def of_networks(self, state: Tree, batch: Transition | None) -> dict[str, float]:
        found = self._weight_norms(state) if "weight_norm" in self._names else {}
        found |= {} if batch is None else self._dormant_units(state, batch)
        return {name: float(value) for name, value in found.items()}

    def q_bias(self, env: Copies, state: AgentState, seed: int, max_steps: int) -> float:
        """The mean of Q less the discounted return that followed, over the steps of an episode in each env.

        Where a time limit cuts a return short, Q at the last observation stands in for the rest. That hides a
        share gamma^k of the bias k steps earlier, so the mean is over the shares that show.
        """
        gamma, shape = float(state.hyper["gamma"]), (env.count, *env.task.reward_shape)
        state, carry = jax.device_put(state), _first_carry(self._agent, env.count)
        reward, playing = np.zeros(shape, float_dtype()), np.ones(shape, bool)
        reach = np.zeros(shape)  # the sum, over the steps so far, of the discount from each to now
        excess = shown = 0.0
        with global_generators_kept():
            observation = env.reset_all(
                [episode_seed(seed, EVALUATION, 0, copy) for copy in range(env.count)]
            )
            for step in range(1, max_steps + 1):
                action, carry, q = jax.device_get(self._step(state, observation, carry, reward))
                outcome = env.step_all(action, np.asarray(playing.reshape(env.count, -1).any(1)))
                reward, reach = outcome.reward.astype(reward.dtype), 1 + gamma * reach
                excess, shown = excess + (q - reach * reward)[playing].sum(), shown + playing.sum()
                is_cut = playing & ~outcome.terminated & (outcome.truncated | (step == max_steps))
                if is_cut.any():
                    *_, last_q = jax.device_get(self._step(state, outcome.next_observation, carry, reward))
                    excess, shown = (
                        excess - (gamma * reach * last_q)[is_cut].sum(),
                        shown - (gamma * reach)[is_cut].sum(),
                    )
                playing &= ~(outcome.terminated | outcome.truncated)
                if not playing.any():
                    break
                observation = outcome.observation
        return excess / shown if shown > 0 else float("nan")

    def _scored_action(self, state: Tree, observation: Tree, carry: Tree, reward: Array) -> Tree:
        action, next_carry = self._agent.act(state, observation, carry, None, reward=reward)
        return action, next_carry, _expected_return(self._agent, state, observation, action, carry, reward)
