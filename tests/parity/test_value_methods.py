"""Rainbow's parts, PQN, the teams that learn Q, and PPO's shared encoder, against torch in float64."""

from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, flatdim

import fnrl
from fnrl import testing
from fnrl.core.trees import take
from tests.batches import CHOICES, OBSERVATIONS, random_batch
from tests.parity.choice_pair import rows_of_one
from tests.parity.pair import agent_and_settings, layer_map, precision, tensors
from tests.parity.reference.q_lambda import Learner
from tests.parity.reference.rainbow import Rainbow
from tests.parity.reference.shared_ppo import SharedPPO

MASKED = Dict(action_mask=MultiBinary(4), seen=OBSERVATIONS)
UPDATES = 12
assert_equal = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-12)


@pytest.fixture(autouse=True)
def _in_float64():
    with precision("float64"):
        yield


def built(algorithm, observations, actions, settings):
    settings = {"hidden": [8], "critic_lr": 0.01, **settings}
    case = SimpleNamespace(algorithm=algorithm, observations=observations, actions=actions, settings=settings)
    agent, s = agent_and_settings(case)
    update = jax.jit(
        lambda state, batch, key, **more: (
            *agent.update(state, batch, key, **more),
            agent.draw_noise(key, batch),
        )
    )
    return agent, s, jax.jit(agent.init)(jax.random.key(1)), update


def paired(layers, module):
    """Each of fnrl's arrays in torch's layout, with torch's tensor."""
    for layer, arrays in layers.items():
        for name, array in arrays.items():
            array = np.transpose(array, (3, 2, 0, 1) if array.ndim == 4 else None)
            yield array, module.get_parameter(f"{layer}.{name.replace('kernel', 'weight')}").data


def load(layers, module):
    for array, tensor in paired(layers, module):
        tensor.copy_(torch.tensor(np.array(array)))


def assert_same_weights(layers, module):
    for array, tensor in paired(layers, module):
        assert_equal(array, tensor)


C51 = {"critic_head": "categorical", "atoms": 7, "value_min": -2, "value_max": 4}
QUANTILES = {"critic_head": "quantile", "quantiles": 5}
SOFT = {"munchausen": True, "munchausen_temperature": 0.2, "munchausen_clip": 0.3}
RAINBOWS = {
    "C51": ("dqn", C51),
    "QR-DQN": ("dqn", QUANTILES | {"n_step": 2}),
    "noisy": ("dqn", {"noisy": True}),
    "Munchausen": ("dqn", SOFT | {"n_step": 2}),
    "Munchausen with quantiles": ("dqn", SOFT | QUANTILES),
    "Munchausen with atoms and noise": ("dqn", SOFT | C51 | {"noisy": True}),
    "Rainbow": ("rainbow", C51 | {"max_grad_norm": 0.2, "normalize_rewards": False}),
}


@pytest.mark.parametrize("name", RAINBOWS)
def test_each_part_of_rainbow(name):
    algorithm, settings = RAINBOWS[name]
    agent, s, state, update = built(algorithm, MASKED, CHOICES, settings | {"target_every": 5})
    reference, generator = Rainbow(s, flatdim(MASKED), CHOICES.n), np.random.default_rng(0)
    for net in (reference.net, reference.target):
        load(take(state.critic, 0), net)
    for number in range(UPDATES):
        batch, window = rows_of_one(generator, MASKED, CHOICES, (s.n_step, 8), "float64")
        weight, batch = generator.uniform(0.2, 1, 8), batch if agent.window else take(batch, 0)
        state, ours, noise = update(state, batch, jax.random.key(number), weight=weight)
        window = {key: own for key, own in window.items() if own is not None}
        for key, theirs in reference.update(window, torch.tensor(weight), tensors(noise)).items():
            assert_equal(ours[key], theirs, err_msg=key)
    assert_same_weights(take(state.critic, 0), reference.net)
    assert_same_weights(take(state.target_critic, 0), reference.target)


GRU = {"memory": "gru", "memory_size": 5, "encoder": [6], "previous_action": True}
ROLLOUTS = {"rollout_length": 6, "epochs": 2, "minibatches": 2}
WINDOWS = {"sequence_length": 5, "target_every": 5}
MIXER = {"mixer_size": 4, "hypernetwork_size": 6}
UNSCALED = {"normalize_rewards": False}  # other cases hold that scale to torch
LEARNERS = {
    "PQN": ("pqn", ROLLOUTS | UNSCALED),
    "recurrent PQN": ("pqn", ROLLOUTS | UNSCALED | GRU | {"sequence_length": 3}),
    "IDQN": ("idqn", WINDOWS | {"memory": "none", "share_parameters": False, "double": False}),
    "VDN": ("vdn", WINDOWS | GRU | {"burn_in": 2, "tau": 0.3}),
    "QMIX": ("qmix", WINDOWS | GRU | MIXER | {"burn_in": 2, "state_space": Box(-9, 9, (4,))}),
    "QMIX with no state": ("qmix", WINDOWS | MIXER | {"memory": "none", "share_parameters": False}),
    "PQN-VDN": ("pqn_vdn", ROLLOUTS | {"share_parameters": False}),
    "recurrent PQN-VDN": ("pqn_vdn", ROLLOUTS | GRU | {"sequence_length": 3}),
}


def rows_of_a_team(generator, names, shape):
    """Agents leave and come back. One that is absent shows zeros."""
    batches, team = {}, []
    for name in names:
        batch, rows = rows_of_one(generator, MASKED, CHOICES, shape, "float64")
        valid = generator.random(shape) > 0.15 * (len(names) > 1)
        batch.truncated[:-1] |= ~valid[1:]
        rows |= tensors({"valid": valid, "truncated": batch.truncated})
        if len(names) > 1:
            rows["observation"] = rows["observation"] * rows["valid"][..., None]
            rows["following"] = rows["following"] * (rows["valid"] & ~rows["terminated"])[..., None]
        batches[name] = batch._replace(valid=valid) if len(names) > 1 else batch
        team.append({key: own for key, own in rows.items() if torch.is_tensor(own)})
    if len(names) == 1:
        return batches[names], team
    return fnrl.Transition(*({name: own[i] for name, own in batches.items()} for i in range(7))), team


@pytest.mark.parametrize("name", LEARNERS)
def test_q_lambda_alone_and_in_teams(name):
    algorithm, settings = LEARNERS[name]
    names = "a" if algorithm == "pqn" else "abc"
    spaces = [dict.fromkeys(names, own) if len(names) > 1 else own for own in (MASKED, CHOICES)]
    agent, s, state, update = built(algorithm, *spaces, settings)
    shared, has_state = len(names) > 1 and s.share_parameters, "state_space" in settings
    reference = Learner(
        s, [(flatdim(MASKED), 4)] * len(names), shared, 4 if has_state else 3 * flatdim(MASKED)
    )

    def networks(state):
        critics = state.critic if len(names) == 1 else state.critic[0]
        return [
            critics if len(names) == 1 or shared else take(critics, i) for i in range(len(reference.nets))
        ]

    for critic, net in zip(networks(state), reference.nets, strict=True):
        testing.to_torch(critic, [net], layer_map(net))
    load(state.auxiliary.get("mixer", {}), reference.mixer)
    generator, memory = np.random.default_rng(0), {}
    for number in range(UPDATES):
        batch, team = rows_of_a_team(generator, names, (agent.window, 4))
        states = [torch.cat([rows[key] for rows in team], -1) for key in ("observation", "following")]
        if has_state:
            states = tensors(list(generator.normal(size=(2, agent.window, 4, 4))))
            batch.observation["state"], batch.next_observation["state"] = (own.numpy() for own in states)
        state, ours, orders = update(state, batch, jax.random.key(number), **memory)
        memory = {"memory": ours["memory"]} if "memory" in ours else {}
        if "pqn" in algorithm:
            assert_equal(ours["critic_loss"], reference.learn_from_a_rollout(team, tensors(orders)))
        else:
            assert_equal(ours["critic_loss"], reference.learn_from_replay(team, *states))
    for critic, net in zip(networks(state), reference.nets, strict=True):
        theirs = [own.detach().clone() for own in net.parameters()]
        testing.to_torch(critic, [net], layer_map(net))
        for ours, tensor in zip(net.parameters(), theirs, strict=True):
            assert_equal(ours.detach(), tensor)
    assert_same_weights(state.auxiliary.get("mixer", {}), reference.mixer)


def test_ppo_with_a_shared_encoder():
    settings = {
        "shared_encoder": True,
        "hidden": [],
        "conv_style": "minatar",
        "conv_channels": [3],
        "conv_dense": 6,
    }
    settings |= {
        "rollout_length": 4,
        "minibatch_size": 8,
        "epochs": 2,
        "actor_lr": 0.01,
        "entropy_weight": 0.05,
    }
    _, s, state, update = built("ppo", Box(0, 255, (8, 8, 2), np.uint8), Discrete(3), settings)
    reference, generator = SharedPPO(s, 3), np.random.default_rng(0)

    def layers(state):
        encoder = state.auxiliary["shared_encoder"]["image_0"]
        heads = {"actor": state.actor["head"], "critic": state.critic["head"]}
        return {"conv": encoder["conv_0"], "dense": encoder["dense"], **heads}

    load(layers(state), reference)
    for number in range(UPDATES):
        images = generator.integers(256, size=(2, 4, 4, 8, 8, 2), dtype=np.uint8)
        batch = random_batch(generator, OBSERVATIONS, Discrete(3), (4, 4), "float64")
        batch = batch._replace(observation=images[0], next_observation=images[1])
        state, ours, orders = update(state, batch, jax.random.key(number))
        for key, theirs in reference.update(tensors(batch), tensors(orders)).items():
            assert_equal(ours[key], theirs, err_msg=key)
    assert_same_weights(layers(state), reference)
