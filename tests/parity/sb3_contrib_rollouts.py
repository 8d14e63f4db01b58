"""sb3-contrib's MaskablePPO and RecurrentPPO collect and train as they are, and fnrl learns from their rows.

Both take whole rollouts as minibatches, because they shuffle differently. Their buffers are float32.
"""

from unittest.mock import patch

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.vec_env import DummyVecEnv

import fnrl
from fnrl import testing

STEPS, COPIES, CHOICES = 12, 3, 4
SEEN = Box(-1, 1, (3,))


class Recorded(gymnasium.Env):
    """Random rows, of which some terminate and some are truncated. An observation starts with its mask."""

    observation_space, action_space = Box(-1, 1, (CHOICES + 3,)), Discrete(CHOICES)

    def __init__(self):
        self.rows = []

    def action_masks(self):
        return self.observation[:CHOICES] > 0

    def observe(self):
        mask = self.np_random.permutation([0, 1, 1, self.np_random.integers(2)])
        self.observation = np.float32([*mask, *self.np_random.uniform(-1, 1, 3)])
        return self.observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        before, reward = self.observation, np.float32(self.np_random.normal())
        terminated, truncated = self.np_random.random() < 0.1, self.time == 7
        self.rows.append(fnrl.Transition(before, action, reward, self.observe(), terminated, truncated))
        return self.observation, reward, terminated, truncated, {}


def last_rollout(envs, masked):
    def stacked(rows):
        return jax.tree.map(lambda *each: np.stack(each), *rows)

    def split(observation):
        return {"action_mask": np.int8(observation[..., :CHOICES]), "seen": observation[..., CHOICES:]}

    rollout = stacked([stacked(row) for row in zip(*(env.rows[-STEPS:] for env in envs), strict=True)])
    if not masked:
        return rollout
    return rollout._replace(
        observation=split(rollout.observation), next_observation=split(rollout.next_observation)
    )


def against_sb3_contribs_ppo(kind, rollouts=3, **changes):
    """`kind` is `masked` or `recurrent`. Losses and parameters are compared after each rollout."""
    masked = kind == "masked"
    envs = [Recorded() for _ in range(COPIES)]
    theirs = {"n_steps": STEPS, "batch_size": STEPS * COPIES, "n_epochs": 4, "ent_coef": 0.01}
    theirs |= {"learning_rate": 0.01, "vf_coef": 1, "max_grad_norm": 1e9, "seed": 0, "device": "cpu"}
    theirs["policy_kwargs"] = {"net_arch": [8]} | ({} if masked else {"lstm_hidden_size": 5})
    ours = {"rollout_length": STEPS, "minibatch_size": STEPS * COPIES, "epochs": 4, "entropy_weight": 0.01}
    ours |= {"actor_lr": 0.01, "critic_lr": 0.01, "max_grad_norm": None, "adam_epsilon": 1e-5, "hidden": [8]}
    layers = {
        "actor": {"hidden_0": "mlp_extractor.policy_net.0", "head": "action_net"},
        "critic": {"hidden_0": "mlp_extractor.value_net.0", "head": "value_net"},
    }
    vector = DummyVecEnv([lambda env=env: env for env in envs])
    if masked:
        model = MaskablePPO("MlpPolicy", vector, **theirs)
        space = Dict(action_mask=MultiBinary(CHOICES), seen=SEEN)
    else:
        model = RecurrentPPO("MlpLstmPolicy", vector, **theirs)
        space = Recorded.observation_space
        ours |= {"memory": "lstm", "memory_size": 5, "encoder": [], "bypass": False, "previous_action": False}
        ours |= {"sequence_length": STEPS}
        layers = {role: own | {"cell": f"lstm_{role}"} for role, own in layers.items()}
    agent = fnrl.ppo(space, Recorded.action_space, activation="tanh", **(ours | changes))
    update = jax.jit(agent.update)

    def their_weights():
        return jax.tree.map(
            np.array, {role: testing.from_torch(model.policy, own) for role, own in layers.items()}
        )

    state, memory = agent.init(jax.random.key(0))._replace(**their_weights()), {}
    steps = []
    for _ in range(rollouts):
        # RecurrentPPO would also cut one sequence at a random row.
        with patch("numpy.random.randint", return_value=0):
            model.learn(STEPS * COPIES, reset_num_timesteps=False)
        state, metrics = update(state, last_rollout(envs, masked), jax.random.key(0), **memory)
        memory = {} if masked else {"memory": metrics["memory"]}
        logged = model.logger.name_to_value
        found = {"actor": state.actor, "critic": state.critic}
        found |= {name: metrics[name] for name in ("critic_loss", "actor_loss", "entropy")}
        expected = their_weights() | {
            "critic_loss": logged["train/value_loss"],
            "actor_loss": logged["train/policy_gradient_loss"] + 0.01 * logged["train/entropy_loss"],
            "entropy": -logged["train/entropy_loss"],
        }
        steps.append((found, expected))
    return testing.compare(*map(list, zip(*steps, strict=True)), tolerance=1e-4)
