"""What every agent offers, whichever algorithm it has."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, NoReturn, Protocol

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fnrl.agents.origin import Origin
from fnrl.algorithms.common.state import AgentState
from fnrl.core.trees import zero_where
from fnrl.core.types import Key, Metrics, Transition, Tree
from fnrl.errors import ConfigError

# The two entries of `Agent.update`'s metrics that are not single numbers.
TD_ERROR, MEMORY = "td_error", "memory"


class RolloutLength(int):
    """The `window` of an agent that can only learn from its own newest steps. Wrappers hand it on."""


class InitFn(Protocol):
    def __call__(self, key: Key, **numbers: ArrayLike) -> Tree:
        """The first state. `numbers` replace numeric settings, and may be traced: `vmap` them for a sweep."""


class ActFn(Protocol):
    def __call__(
        self,
        state: Tree,
        observation: Tree,
        carry: Tree,
        key: Key | None = None,
        *,
        reward: Tree = None,
        random: ArrayLike = False,
    ) -> tuple[Tree, Tree]:
        """The env's action and the new carry, for any leading batch axes.

        Without a key the action is deterministic. With a key and `random` it is uniform. The `act` of a
        wrapper or a factory may return a third value, a dict of arrays that reach `batch.info`.
        """


class UpdateFn(Protocol):
    def __call__(
        self,
        state: Tree,
        batch: Transition,
        key: Key | None = None,
        *,
        noise: Tree = None,
        weight: ArrayLike | None = None,
        memory: Tree = None,
    ) -> tuple[Tree, Metrics]:
        """The new state and its metrics. `batch` holds `[B]` rows, or `[window, B]` if there is a `window`.

        `weight` (`[B]`) scales each sample in the critics' loss. The metrics then include `td_error`, `[B]`.
        Those of PPO with memory include `memory`: pass it to the update on the rollout that follows.
        """


class InitialCarryFn(Protocol):
    def __call__(self, *batch: int, critics: bool = False) -> Tree:
        """Memory, previous action and correlated noise. With `critics`, also the memory that `q` reads."""


class QFn(Protocol):
    def __call__(
        self, state: Tree, observation: Tree, action: Tree, *, carry: Tree = None, reward: Tree = None
    ) -> Tree:
        """Each critic's expected return, `[critics, ...]`, in the env's reward units."""


class ValueFn(Protocol):
    def __call__(self, state: Tree, observation: Tree, *, carry: Tree = None, reward: Tree = None) -> Tree:
        """PPO's expected return, in the env's reward units."""


class ObserveRewardsFn(Protocol):
    def __call__(
        self, state: Tree, returns: Tree, reward: Tree, done: Tree, *, valid: Tree = None
    ) -> tuple[Tree, Tree]:
        """`returns` is each parallel env's running discounted return: zeros like `reward` at first."""


def ignore_rewards(
    state: Tree, returns: Tree, reward: Tree, done: Tree, *, valid: Tree = None
) -> tuple[Tree, Tree]:
    return state, returns


def _no_q(*arguments: object, **keywords: object) -> NoReturn:
    raise ConfigError("this agent has no Q function. PPO has `agent.value`")


def _no_value(*arguments: object, **keywords: object) -> NoReturn:
    raise ConfigError("this agent has no value function. Off-policy agents have `agent.q`")


@dataclass(frozen=True)
class Agent:
    """Pure functions, for your own `jit`, `vmap` and `scan`. None changes or consumes an argument.

    Attributes:
        init: `init(key, **hyperparameters) -> state`.
        act: `act(state, observation, carry, key=None, *, reward=None, random=False) -> (action, carry)`.
            With a key it explores.
        update: `update(state, batch, key) -> (state, metrics)`.
        initial_carry: `initial_carry(*batch) -> carry`, for the start of an episode.
        reset_carry: `reset_carry(carry, done) -> carry`. It starts the carry anew where an episode has ended.
        observe: `observe(state, observation) -> state`. It feeds the observation normaliser, if there is one.
            Until it is called, `update` does that.
        observe_rewards: `observe_rewards(state, returns, reward, done) -> (state, returns)`. It feeds the
            reward normaliser, if there is one, with one env step. Until it is called, `update` does that.
        draw_noise: `draw_noise(key, batch) -> noise`, the random numbers of `update(state, batch, key)`.
            That call equals `update(state, batch, noise=noise)`.
        policy_state: `policy_state(state) -> state`, the part of the state that `act` reads.
        window: How many consecutive steps each sample of a batch has, or `None` for single transitions.
        q: `q(state, observation, action) -> [critics, ...]`.
        value: `value(state, observation) -> [...]`.

    Examples:
        >>> env = gymnasium.make("Pendulum-v1")
        >>> agent = fnrl.td3(env.observation_space, env.action_space, hidden=(32,))
        >>> state = jax.jit(agent.init)(jax.random.key(0))
        >>> action, carry = jax.jit(agent.act)(state, env.reset()[0], agent.initial_carry())
        >>> action.shape
        (1,)
    """

    init: InitFn
    act: ActFn
    update: UpdateFn
    _: KW_ONLY
    initial_carry: InitialCarryFn = lambda *batch, critics=False: {}
    reset_carry: Callable[[Tree, Tree], Tree] = zero_where
    observe: Callable[[Tree, Tree], Tree] = lambda state, observation: state
    observe_rewards: ObserveRewardsFn = ignore_rewards
    draw_noise: Callable[[Key, Transition], Tree] = lambda key, batch: None
    policy_state: Callable[[Tree], Tree] = lambda state: state
    window: int | None = None
    q: QFn = _no_q
    value: ValueFn = _no_value
    _origin: Origin | None = field(default=None, repr=False, compare=False)

    if TYPE_CHECKING:
        # The functions of a user's own agent need take only the arguments that they use.
        def __init__(
            self,
            init: Callable[..., Tree],
            act: Callable[..., tuple[Tree, ...]],
            update: Callable[..., tuple[Tree, Metrics]],
            *,
            initial_carry: Callable[..., Tree] = ...,
            reset_carry: Callable[[Tree, Tree], Tree] = ...,
            observe: Callable[[Tree, Tree], Tree] = ...,
            observe_rewards: Callable[..., tuple[Tree, Tree]] = ...,
            draw_noise: Callable[[Key, Transition], Tree] = ...,
            policy_state: Callable[[Tree], Tree] = ...,
            window: int | None = None,
            q: Callable[..., Tree] = ...,
            value: Callable[..., Tree] = ...,
        ) -> None: ...


def update_counters(state: Tree) -> list[Tree]:
    """The count of updates of each `AgentState` in `state`, which a user's agent may have nested."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, AgentState))
    return [node.updates for node in nodes if isinstance(node, AgentState) and node.updates is not None]


def act_with_info(
    agent: Agent, *arguments: Tree, **options: Tree
) -> tuple[Tree, Tree, dict[str, Tree] | None]:
    """`act`, and what a user's own has returned beside the action and the carry, to be stored."""
    act = (agent._origin and agent._origin.act_with_info) or agent.act
    result = act(*arguments, **options)
    if type(result) is not tuple or len(result) not in (2, 3) or not isinstance((*result, {})[2], dict):
        raise ConfigError("the agent's `act` should return the action, the carry, and maybe a dict of arrays")
    return result[0], result[1], jax.tree.map(jnp.asarray, (*result, {})[2]) or None
