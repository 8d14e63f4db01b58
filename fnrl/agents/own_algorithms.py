"""A whole algorithm of a user's own, with its own config class, under the name `module:function`."""

import functools
from collections.abc import Callable, Collection
from typing import Any

from fnrl.agents.agent import Agent
from fnrl.algorithms.common.config import AgentSettings
from fnrl.algorithms.defaults import parse_settings
from fnrl.algorithms.registry import REGISTRY, Entry
from fnrl.core.types import Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.user_code import names_code, reference_name, resolve

Factory = Callable[[Any, Any, Any, NetworkConfig], Agent]


class AlgorithmConfig(AgentSettings):
    """Subclass it, and give each setting a type and a default. Those are then keys of `agent`.

    A setting of the type `fnrl.Hyperparameter` reaches the agent's `init` as a keyword, and may be traced.
    """


def algorithm(
    config: type[AlgorithmConfig] = AlgorithmConfig,
    *,
    on_policy: bool = False,
    network_keys: Collection[str] = ("hidden",),
) -> Callable[[Factory], Callable[..., Agent]]:
    """Registers a function from `(observation_space, action_space, config, network)` to a `fnrl.Agent`.

    Its `agent.name` is `module:function`. The decorated function takes the two spaces and keywords, as
    `fnrl.sac` does.

    Args:
        config: A subclass of `AlgorithmConfig`, whose fields become keys of `agent`.
        on_policy: Whether it learns from rollouts of its `window`, and not from a replay buffer.
        network_keys: The keys of `network` that it reads. The others are refused.

    Examples:
        >>> class Settings(fnrl.AlgorithmConfig):
        ...     push: float = 0.5
        >>> @fnrl.algorithm(Settings)
        ... def constant(observation_space, action_space, config, network):
        ...     def act(state, observation, carry, key=None, **_):
        ...         return jnp.full((*observation.shape[:-1], 1), config.push), carry
        ...
        ...     return fnrl.Agent(lambda key: {}, act, lambda state, batch, key: (state, {}))
        >>> env = gymnasium.make("Pendulum-v1")
        >>> agent = constant(env.observation_space, env.action_space, push=2.0)
        >>> agent.act({}, np.zeros(3), {})[0].tolist()
        [2.0]
    """
    if not (isinstance(config, type) and issubclass(config, AlgorithmConfig)):
        raise ConfigError(
            "write `@fnrl.algorithm(Config)`, where `Config` is a subclass of `fnrl.AlgorithmConfig`"
        )

    def register(factory: Factory) -> Callable[..., Agent]:
        name = reference_name(factory)

        def checked(
            observation_space: Tree, action_space: Tree, config: AgentSettings, network: NetworkConfig
        ) -> Agent:
            for key, value in network:
                if key not in network_keys and value != NetworkConfig.model_fields[key].default:
                    raise ConfigError(
                        f"`network.{key}` does not apply to {name}, whose `network_keys` lack it"
                    )
            return factory(observation_space, action_space, config, network)

        @functools.wraps(factory, ("__module__", "__name__", "__qualname__", "__doc__"), ())
        def constructor(observation_space: Tree, action_space: Tree, **settings: object) -> Agent:
            network = {key: settings.pop(key) for key in network_keys if key in settings}
            return checked(
                observation_space, action_space, *parse_settings({**settings, "name": name}, network)
            )

        REGISTRY[name] = Entry(
            factory.__doc__ or name, config, None, "rollouts" if on_policy else "replay", factory=checked
        )
        return constructor

    return register


def load_algorithm(name: str) -> None:
    """Imports the module of a user's algorithm, which registers it. Ask for trust first."""
    if names_code(name) and name not in REGISTRY:
        found = reference_name(resolve(name, "agent.name"))
        if found not in REGISTRY:
            raise ConfigError(f"`agent.name` is `{name}`, which is not decorated with `@fnrl.algorithm(...)`")
        REGISTRY[name] = REGISTRY[found]
