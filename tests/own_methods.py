"""A user's module: an env with a cost, wrappers, callbacks, a cell and a whole algorithm."""

from dataclasses import replace
from functools import partial

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium.spaces import Box, Discrete

import fnrl

LENGTH = 7


class Toll(gymnasium.Env):
    """The observation counts the steps. Step t pays 1 and costs t, and only the last has a `prize`."""

    observation_space = Box(0, 99, (1,))

    def __init__(self, discrete=False, pay=1.0):
        self.action_space, self.pay = Discrete(2) if discrete else Box(-1, 1, (1,)), pay

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        info = {"cost": self.time, "place": np.array([self.time, -1.0])} | (
            {"prize": True} if self.time == LENGTH else {}
        )
        return np.float32([self.time]), self.pay, False, self.time == LENGTH, info


def tolls(mode):
    return gymnasium.vector.SyncVectorEnv([Toll] * 2, autoreset_mode=mode)


class JaxToll:
    observation_space, action_space = Toll.observation_space, Box(-1, 1, (1,))

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, key, time, action):
        time += 1
        info = {"cost": time[0], "place": jnp.append(time, -1), "prize": time[0] == LENGTH}
        return time, time, 1.0, False, time[0] == LENGTH, info


class TeamToll:
    """The second agent's cost is three times the first's."""

    observation_space = dict.fromkeys("ab", Toll.observation_space)
    action_space = dict.fromkeys("ab", JaxToll.action_space)

    def reset(self, key):
        return jnp.zeros(1), dict.fromkeys("ab", jnp.zeros(1))

    def step(self, key, time, action):
        time += 1
        values = (dict.fromkeys("ab", value) for value in (time, 1.0, False, time[0] == LENGTH))
        return time, *values, {"a": {"cost": time[0]}, "b": {"cost": 3 * time[0]}}


def unchanged(make, observations, actions):
    return make(observations, actions)


def forwarding(make, observations, actions):
    """Every call goes through a function of the wrapper's, and nothing changes."""
    inner = make(observations, actions)
    names = ("init", "act", "update", "observe", "reset_carry")
    return replace(inner, **{name: partial(getattr(inner, name)) for name in names})


def aligned(make, observations, actions):
    """Logs how far `batch.info` is from what the transitions say that it should be."""
    inner = make(observations, actions)

    def act(state, observation, *others, **options):
        return *inner.act(state, observation, *others, **options), {"seen": observation[..., 0]}

    def update(state, batch, key, **options):
        time, info = batch.next_observation[..., 0], batch.info
        errors = [
            info["cost"] - time,
            info["place"][..., 0] - time,
            info["prize"] - (time == LENGTH),
            info["seen"] - (time - 1),
        ]
        state, metrics = inner.update(state, batch, key, **options)
        return state, metrics | {
            "misaligned": sum(abs(error).sum(where=batch.valid) for error in errors),
            "cost": info["cost"].max(),
        }

    return replace(inner, act=act, update=update)


def best_of_two(make, observations, actions):
    """Acts with the critics and with an array of its own, neither of which the inner policy holds."""
    inner = make(observations, actions)

    def act(state, observation, carry, key=None, **options):
        action, carry = inner.act(state, observation, carry, key, **options)
        other = jnp.broadcast_to(state.auxiliary["other"], action.shape)
        is_better = inner.q(state, observation, other)[0] > inner.q(state, observation, action)[0]
        return jnp.where(is_better[..., None], other, action), carry

    return replace(
        inner, act=act, init=lambda key, **h: inner.init(key, **h).with_auxiliary({"other": jnp.ones(1)})
    )


def stop_the_slow_learner(report):
    report.log({"seen_rate": report.state.hyper["actor_lr"]})
    return bool(report.state.hyper["actor_lr"] < 0.01) and report.metrics["step"] == 40


class Leaky(nn.RNNCellBase):
    """Its state is a dict, and does not start at zero."""

    size: int
    num_feature_axes = 1

    @nn.nowrap
    def initialize_carry(self, rng, input_shape):
        return {"mean": jnp.ones((*input_shape[:-1], self.size)), "count": jnp.ones((*input_shape[:-1], 1))}

    @nn.compact
    def __call__(self, carry, x):
        count = carry["count"] + 1
        mean = carry["mean"] + (nn.tanh(nn.Dense(self.size)(x)) - carry["mean"]) / count
        return {"mean": mean, "count": count}, mean


class BanditConfig(fnrl.AlgorithmConfig):
    rate: fnrl.Hyperparameter = 0.1
    greed: float = 1.0


@fnrl.algorithm(BanditConfig)
def bandit(observation_space, action_space, config, network):
    """Regresses each action's reward."""
    model = nn.Sequential([*map(nn.Dense, network.hidden), nn.Dense(action_space.n)])

    def init(key, rate=config.rate):
        return fnrl.AgentState(
            critic=model.init(key, observation_space.low), hyper={"rate": jnp.float32(rate)}
        )

    def act(state, observation, carry, key=None, **options):
        q = config.greed * model.apply(state.critic, observation)
        return q.argmax(-1) if key is None else jax.random.categorical(key, q), carry

    def update(state, batch, key):
        def loss(weights):
            q = jnp.take_along_axis(model.apply(weights, batch.observation), batch.action[:, None], 1)[:, 0]
            return optax.huber_loss(q, batch.reward).mean()

        value, gradient = jax.value_and_grad(loss)(state.critic)
        return state._replace(critic=optax.tree.add_scale(state.critic, -state.hyper["rate"], gradient)), {
            "loss": value
        }

    return fnrl.Agent(init, act, update)
