"""What every agent promises."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import fnrl
from fnrl import testing
from fnrl.algorithms.methods import METHODS
from fnrl.algorithms.registry import FAMILIES, REGISTRY
from tests.batches import ACTIONS, CHOICES, MIXED_ACTIONS, OBSERVATIONS, TEAM_OBSERVATIONS, batch_for

MEMORY = {"memory_size": 4, "encoder": [4], "sequence_length": 2, "burn_in": 1, "previous_reward": True}
SOLO, TEAM = (OBSERVATIONS, ACTIONS), (TEAM_OBSERVATIONS, MIXED_ACTIONS)
CHOOSERS = (TEAM_OBSERVATIONS, {"a": CHOICES, "b": Discrete(2), "c": CHOICES})
AGENTS = {
    "ddpg": (fnrl.ddpg, SOLO, {"noise": "ou", "normalize_observations": True}),
    "td3": (fnrl.td3, SOLO, {"memory": "lstm", **MEMORY}),
    "sac": (fnrl.sac, SOLO, {"n_step": 2}),
    "discrete sac": (fnrl.sac, (OBSERVATIONS, CHOICES), {"memory": "gru", **MEMORY}),
    "ppo": (fnrl.ppo, SOLO, {"rollout_length": 3, "normalize_observations": True}),
    "maddpg": (fnrl.maddpg, TEAM, {"memory": "rnn", "share_parameters": True, "noise": "ou", **MEMORY}),
    "matd3": (fnrl.matd3, TEAM, {"critic_input": "own", "normalize_observations": True}),
    "masac": (fnrl.masac, TEAM, {"other_actions": "policy"}),
    "dqn": (fnrl.dqn, (OBSERVATIONS, CHOICES), {"memory": "gru", "double": True, "dueling": True, **MEMORY}),
    "rainbow": (fnrl.rainbow, (OBSERVATIONS, CHOICES), {}),
    "pqn": (fnrl.pqn, (OBSERVATIONS, CHOICES), {"rollout_length": 3}),
    "idqn": (fnrl.idqn, CHOOSERS, {"memory": "none", "sequence_length": 2}),
    "vdn": (fnrl.vdn, CHOOSERS, {"memory": "none", "sequence_length": 2, "share_parameters": False}),
    "qmix": (fnrl.qmix, CHOOSERS, MEMORY),
    "pqn_vdn": (fnrl.pqn_vdn, CHOOSERS, {"rollout_length": 3, "normalize_observations": True}),
    "mappo": (fnrl.mappo, TEAM, {"rollout_length": 3, "epochs": 1}),
    "ippo": (fnrl.ippo, TEAM, {"rollout_length": 3, "epochs": 1, "share_parameters": False}),
    "drqv2": (fnrl.drqv2, (Box(0, 255, (16, 16, 3), np.uint8), ACTIONS), {"conv_channels": [2]}),
}
AGENTS |= {
    name: (getattr(fnrl, name), SOLO, {}) for name in (*FAMILIES, *METHODS) if name not in (*AGENTS, "custom")
}


@pytest.mark.parametrize("name", AGENTS)
def test_the_contract(name):
    make, spaces, settings = AGENTS[name]
    delay = {"policy_delay": 2} if name in ("crossq", "droq", "xqc") else {}  # so that the actor steps once
    agent = make(*spaces, hidden=[4], **settings, **delay)
    state, learnt = testing.check_agent(agent, *spaces)
    assert learnt.updates == 2
    for role in {REGISTRY[name.split()[-1]].acts_with, "critic"}:
        moved = jax.tree.map(lambda a, b: bool((a != b).any()), getattr(state, role), getattr(learnt, role))
        assert any(jax.tree.leaves(moved))
    buffers = [leaf.unsafe_buffer_pointer() for leaf in jax.tree.leaves(state) if leaf.size]
    assert len(set(buffers)) == len(buffers)


def test_an_eager_init_can_be_donated():
    agent = fnrl.td3(*SOLO, hidden=[])
    update = jax.jit(agent.update, donate_argnums=0)
    assert update(agent.init(jax.random.key(0)), batch_for(agent, *SOLO), jax.random.key(1))[0].updates == 1


def test_a_sweep_over_a_number_is_a_vmap():
    agent = fnrl.sac(*SOLO, hidden=[4])
    key, batch = jax.random.key(0), batch_for(agent, *SOLO)

    def change(rate):
        state = agent.init(key, actor_lr=rate)
        return abs(
            agent.update(state, batch, key)[0].actor["head"]["bias"] - state.actor["head"]["bias"]
        ).max()

    np.testing.assert_allclose(jax.jit(jax.vmap(change))(np.float32([0, 0.1, 0.3])), [0, 0.1, 0.3], rtol=1e-4)


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (fnrl.sac, {"gama": 0.9}, "Did you mean `gamma`"),
        (fnrl.sac, {"noise_scale": 0.1}, "does not apply to sac"),
        (fnrl.td3, {"tau": 0}, "above 0 and at most 1"),
        (fnrl.ddpg, {"lr_schedule": "linear"}, "lr_schedule_updates"),
        (fnrl.ddpg, {"action_layer": 3}, "at most 2"),
        (fnrl.sac, {"batch_norm": True}, "`batch_norm` is not a setting"),
        (fnrl.sac, {"dropout": 0.1}, "`dropout` is not a setting"),
        (fnrl.maddpg, {}, "dict of spaces"),
    ],
)
def test_bad_settings_are_named(make, settings, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        make(*SOLO, **settings)


def test_a_flat_batch_for_an_agent_that_needs_windows_is_refused():
    agent = fnrl.sac(*SOLO, n_step=3)
    with pytest.raises(fnrl.ConfigError, match=r"agent\.window"):
        jax.eval_shape(
            lambda key: agent.update(agent.init(key), batch_for(fnrl.sac(*SOLO), *SOLO), key),
            jax.random.key(0),
        )
