import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

import fnrl
from fnrl import testing
from fnrl.core.trees import take
from tests.batches import OBSERVATIONS, random_batch
from tests.parity.pair import precision, tensors
from tests.parity.reference.critic_views import Critic, SharedMADDPG, mlp

SPACES = dict.fromkeys("abc", OBSERVATIONS), dict.fromkeys("abc", Box(-1, 1, (2,)))
LAYERS = {"hidden_0": "0", "head": "2"}


def networks(state, actor, critic, prefix=""):
    """Pairs of fnrl's parameters and torch's module."""
    (of_actor,), (of_critic,) = getattr(state, f"{prefix}actor"), take(getattr(state, f"{prefix}critic"), 0)
    pool = [(of_critic.pop("pool"), critic.phi)] if "pool" in of_critic else []
    return [(of_actor, actor), (of_critic, critic.q), *pool]


@pytest.mark.parametrize("view", ["own", "all", "state", "pooled"])
def test_a_shared_maddpg_with_each_kind_of_critic_in_float64(view):
    with precision("float64"):
        settings = {"hidden": [8], "actor_lr": 2e-3, "critic_lr": 2e-3, "gamma": 0.9, "tau": 0.05}
        agent = fnrl.maddpg(
            *SPACES, state_space=Box(-9, 9, (4,)), critic_input=view, share_parameters=True, **settings
        )
        state, update = jax.jit(agent.init)(jax.random.key(0)), jax.jit(agent.update)
        actor, critic = mlp(3, 8, 2), Critic(view, 3, 3, 2, 4, 8)
        for params, module in networks(jax.device_get(state), actor, critic):
            testing.to_torch(params, module, LAYERS)
        reference = SharedMADDPG(actor, critic, 2e-3, 0.9, 0.05)

        generator = np.random.default_rng(0)
        for _ in range(30):
            batch = random_batch(generator, *SPACES, (16,), float, absences=True)
            seen, actions, reward, next_seen, terminated, _, present = (
                tensors(np.stack(list(field.values()), 1)) for field in batch[:7]
            )
            batch.observation["state"], batch.next_observation["state"] = states = generator.normal(
                size=(2, 16, 4)
            )
            state, _ = update(state, batch, jax.random.key(0))
            now, after = tensors(states)
            reference.update(seen, now, actions, reward, next_seen, after, terminated, present)

        state = jax.device_get(state)
        pairs = networks(state, actor, critic) + networks(
            state, reference.target_actor, reference.target_critic, "target_"
        )
        theirs = [testing.from_torch(module, LAYERS) for _, module in pairs]
        testing.compare([params for params, _ in pairs], theirs, 1e-9).check()
        q = jax.jit(agent.q)(state, batch.observation, batch.action)
        wanted = critic(seen, now, present | True, actions, actions)
        testing.compare(np.concatenate([q[name] for name in "abc"]).T, wanted, 1e-9).check()
