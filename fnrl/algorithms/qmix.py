"""IQL, VDN (Sunehag et al., 2018) and QMIX (Rashid et al., 2018): Q-learning of a team, from a replay buffer.

Each agent acts on its own Q. They differ only in `mix`, which joins the agents' values into the team's.
Steps are `[T, B]`, and `N` counts agents. A team's values keep an axis for them: of `N` for independent
learners, who each have their own reward, and otherwise of 1, with the sum of the rewards.
An agent that is absent adds no value. The team's episode terminates when none of them has a future.
The mixer and its target are in `state.auxiliary`, and no policy needs them.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from pydantic import Field

from fnrl.algorithms.common.distributions import one_hot_argmax
from fnrl.algorithms.common.joint import JointAlgorithm, JointBatch, JointConfig, MixerInput, TeamParts
from fnrl.algorithms.common.parts import Algorithm, InputShapes, target_of
from fnrl.algorithms.common.q_network import act, only_legal, q_of, q_parts
from fnrl.algorithms.common.state import MIXER, TARGET_MIXER, AgentState, Info
from fnrl.algorithms.common.steps import on_every, polyak
from fnrl.algorithms.common.windows import Windows
from fnrl.algorithms.pqn import TD_LAMBDA
from fnrl.core.losses import weighted_mean
from fnrl.core.returns import lambda_returns
from fnrl.core.types import Array, Key, Metrics, Tree
from fnrl.networks.config import NetworkConfig
from fnrl.networks.hypernetworks import Hypernetworks, hypernetworks
from fnrl.settings.base import TRACED, Fraction, Natural, Real, SmallCount, setting
from fnrl.spaces.products import Actions


class VDNConfig(JointConfig):
    """IDQN's too."""

    tau: Annotated[Real, Field(gt=0, le=1), TRACED] = setting(1.0, "How far the target networks move.")
    target_every: SmallCount | None = setting(200, "Updates, and not env steps, between the targets' moves.")
    double: bool = setting(True, "The network picks the target's action, and the target network scores it.")
    td_lambda: Annotated[Fraction, TRACED] = setting(0.6, TD_LAMBDA)
    sequence_length: SmallCount = setting(16, "Steps of each sequence that are trained on.")
    burn_in: Annotated[Natural, Field(le=2**24)] = setting(
        4,
        "With `network.memory`: how many steps before each trained sequence only warm the recurrent state "
        "up.",
    )


class QMIXConfig(VDNConfig):
    mixer_input: MixerInput = setting(
        "state", "What the mixer reads. An env that has no `state()` gives all the observations in its place."
    )
    mixer_size: SmallCount = setting(32, "The width of the hidden layer of QMIX's mixer.")
    hypernetwork_size: SmallCount = setting(
        64, "The width of the hypernetworks, which give the weights of QMIX's mixer."
    )


class Mixing(NamedTuple):
    """`mix(mixer, q, state)` joins the agents' values. `pool(flags)` joins what else they each have."""

    mix: Callable[[Tree, Array, Array], Array]
    init: Callable[[Key], Tree] = lambda key: None
    pool: Callable[[Array], Array] = partial(jnp.max, axis=-1, keepdims=True)
    total: Callable[[Array], Array] = partial(jnp.sum, axis=-1, keepdims=True)


INDEPENDENT = Mixing(lambda mixer, q, state: q, pool=lambda each: each, total=lambda each: each)
VDN = Mixing(lambda mixer, q, state: q.sum(axis=-1, keepdims=True))


def monotonic_mix(networks: Hypernetworks, mixer: Tree, q: Array, state: Array) -> Array:
    """QMIX: `Q_tot = elu(q |W1(s)| + b1(s)) |w2(s)| + b2(s)`, which never falls as an agent's own Q rises."""
    w1, b1, w2, b2 = networks.apply(mixer, state)  # [..., N, M], [..., M], [..., M], [..., 1]
    hidden = jax.nn.elu((q[..., None] * jnp.abs(w1)).sum(axis=-2) + b1)
    return (hidden * jnp.abs(w2)).sum(axis=-1, keepdims=True) + b2


def team_returns(mixing: Mixing, state: AgentState, batch: JointBatch, next_value: Array) -> Array:
    """TD(lambda): `y_t = r_t + gamma * (1 - d_t) * ((1 - lambda) * U_t+1 + lambda * y_t+1)`.

    At an episode's end and on the last step, `next_value`, U, stands in for y_t+1.
    """
    discount = state.hyper["gamma"] * mixing.pool(batch.goes_on)
    reward, ended = mixing.total(batch.reward), mixing.pool(batch.ended)
    return lambda_returns(reward, discount, next_value, ended, state.hyper["td_lambda"])


def targets(team: TeamParts[VDNConfig], mixing: Mixing, state: AgentState, batch: JointBatch) -> Array:
    """U is the target mixer's value of each agent's greedy legal action, as the target networks score it."""
    next_q = team.next_q(state.target_critic, batch.inputs)  # [T, B, N, A]
    choosing_q = team.next_q(state.critic, batch.inputs) if team.config.double else next_q
    each = q_of(next_q, one_hot_argmax(only_legal(choosing_q, batch.next_legal))) * batch.goes_on
    next_value = mixing.mix(state.auxiliary.get(TARGET_MIXER), each, batch.next_state)
    return team_returns(mixing, state, batch, next_value)


def step_team(
    team: TeamParts, mixing: Mixing, state: AgentState, batch: JointBatch, target: Array
) -> tuple[AgentState, Metrics, Array]:
    """One optimiser step of all agents and the mixer, down the mean of `(Q_tot - y)^2`."""
    weight = mixing.pool(batch.weight)

    def loss(weights: Tree) -> tuple[Array, Array]:
        critic, mixer = weights
        each = q_of(team.q(critic, batch.inputs), batch.action) * batch.present  # [T, B, N]
        q = mixing.mix(mixer, each, batch.state)
        return weighted_mean((q - target) ** 2, weight), q

    weights = (state.critic, state.auxiliary.get(MIXER))
    (value, q), gradient = jax.value_and_grad(loss, has_aux=True)(weights)
    (critic, mixer), moments, norm = team.optimizer.step(
        weights, gradient, state.critic_optimizer, state.hyper, state.updates
    )
    state = state._replace(critic=critic, critic_optimizer=moments)
    metrics = {"critic_loss": value, "critic_grad_norm": norm, "q": weighted_mean(q, weight > 0)}
    metrics["epsilon"] = team.agent.scheduled(state.hyper, state.updates)["epsilon"]
    td_error = jnp.where(weight > 0, jnp.abs(q - target), 0).max(axis=-1)
    return state.with_auxiliary({} if mixer is None else {MIXER: mixer}), metrics, td_error


def update(
    team: TeamParts[VDNConfig], mixing: Mixing, state: AgentState, batch: JointBatch, noise: None
) -> tuple[AgentState, Info]:
    state, metrics, td_error = step_team(team, mixing, state, batch, targets(team, mixing, state, batch))
    online = {"critic": state.critic, "mixer": state.auxiliary.get(MIXER)}
    old = {"critic": state.target_critic, "mixer": state.auxiliary.get(TARGET_MIXER)}
    new = on_every(
        team.config.target_every or 1, state, partial(polyak, old, online, state.hyper["tau"]), old
    )
    mixers = {} if new["mixer"] is None else {TARGET_MIXER: new["mixer"]}
    state = state._replace(target_critic=new["critic"]).with_auxiliary(mixers)
    return state, Info(metrics, td_error)


def init(team: TeamParts[VDNConfig], mixing: Mixing, state: AgentState, key: Key) -> AgentState:
    mixer = mixing.init(key)
    mixers = {} if mixer is None else {MIXER: mixer, TARGET_MIXER: target_of(mixer, True)}
    moments = team.optimizer.init((state.critic, mixer))
    return state._replace(
        target_critic=target_of(state.critic, True), critic_optimizer=moments
    ).with_auxiliary(mixers)


def each_agent(config: VDNConfig, network: NetworkConfig, actions: Actions, shapes: InputShapes) -> Algorithm:
    windows = Windows(burn_in=config.burn_in * network.recurrent, sequence_length=config.sequence_length)
    parts = q_parts(config, network, actions, shapes, windows)
    return Algorithm(parts, lambda parts, key, hyper: AgentState(critic=parts.critic.init(key)), act)


def _joint(mixing: Mixing, team: TeamParts[VDNConfig]) -> JointAlgorithm:
    return JointAlgorithm(partial(init, team, mixing), partial(update, team, mixing))


idqn = partial(_joint, INDEPENDENT)
vdn = partial(_joint, VDN)


def qmix(team: TeamParts[QMIXConfig]) -> JointAlgorithm:
    config = team.config
    networks = hypernetworks(
        team.agent.network, team.state_size, team.size, config.mixer_size, config.hypernetwork_size
    )
    return _joint(Mixing(partial(monotonic_mix, networks), networks.init), team)
