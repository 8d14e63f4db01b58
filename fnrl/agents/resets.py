"""Networks that start anew in the middle of a run (Nikishin et al., 2022)."""

from collections.abc import Sequence
from dataclasses import replace

import jax

from fnrl.agents.agent import Agent, RolloutLength
from fnrl.algorithms.common.state import MIXER, TARGET_MIXER, AgentState
from fnrl.core.types import Key, Metrics, Transition, Tree
from fnrl.errors import ConfigError

_FIELDS = {
    "actor": ("actor", "target_actor", "actor_optimizer"),
    "critic": ("critic", "target_critic", "critic_optimizer"),
    "alpha": ("log_alpha", "alpha_optimizer"),
}


def reset(agent: Agent, state: AgentState, key: Key, networks: str | Sequence[str] = ()) -> AgentState:
    """Gives some networks new weights. Their targets and optimisers start anew too.

    The hyperparameters, the count of updates and the normalisers stay as they are.

    Args:
        agent: The agent whose `init` draws the weights.
        state: Its state, which is not changed.
        key: A JAX key.
        networks: Any of `actor`, `critic`, `alpha` and entries of `state.auxiliary`, each with the entry
            `<name>_optimizer`. By default they are the actor and the critics.

    Examples:
        >>> agent, state = fnrl.load_agent("runs/sac")
        >>> fresh = fnrl.reset(agent, state, jax.random.key(1), "critic")
        >>> int(fresh.updates) == int(state.updates)
        True
    """
    fresh = agent.init(key, **(state.hyper or {}))
    known = [
        *(name for name, fields in _FIELDS.items() if getattr(state, fields[0]) is not None),
        *state.auxiliary,
    ]
    names = [networks] if isinstance(networks, str) else networks
    for name in names or [name for name in ("actor", "critic") if name in known]:
        if name not in known:
            raise ConfigError(f"cannot reset `{name}`: this agent has {', '.join(known)}")
        entries = state.auxiliary.keys() & {
            name,
            f"{name}_optimizer",
            *[MIXER, TARGET_MIXER] * (name == "critic"),
        }
        state = state._replace(**{field: getattr(fresh, field) for field in _FIELDS.get(name, ())})
        state = state.with_auxiliary({entry: fresh.auxiliary[entry] for entry in entries})
    return state


def with_resets(agent: Agent, every: int, networks: Sequence[str]) -> Agent:
    """A reset waits for the next update, so that no run ends on one. A rollout's policy cannot wait."""

    def if_due(state: AgentState, key: Key) -> AgentState:
        is_due = (state.updates > 0) & (state.updates % every == 0)
        return jax.lax.cond(is_due, lambda: reset(agent, state, key, networks), lambda: state)

    def update(
        state: AgentState, batch: Transition, key: Key | None = None, **options: Tree
    ) -> tuple[AgentState, Metrics]:
        if key is None:
            raise ConfigError("with `reset_every`, `update` needs a key")
        reset_key = jax.random.fold_in(
            key, 2**31
        )  # `key` itself still gives the noise that `draw_noise` does
        if not isinstance(agent.window, RolloutLength):
            return agent.update(if_due(state, reset_key), batch, key, **options)
        state, metrics = agent.update(state, batch, key, **options)
        return if_due(state, reset_key), metrics

    return replace(agent, update=update)
