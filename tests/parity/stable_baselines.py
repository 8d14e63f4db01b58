"""Runs Stable-Baselines3's own `train()` beside fnrl's `sb3-*` presets."""

from unittest import mock

import gymnasium
import jax
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples

import fnrl
from fnrl import testing
from fnrl.algorithms.common.noise import Noise
from tests.batches import batch_for
from tests.parity.cases import PENDULUM, preset
from tests.parity.pair import precision, tensors

BATCH = 256
MLP = {"hidden_0": "0", "hidden_1": "2", "head": "4"}
GAUSSIAN = {"hidden_0": "latent_pi.0", "hidden_1": "latent_pi.2", "head": ["mu", "log_std"]}


def _networks(model, algorithm):
    critics = {
        "critic": (model.critic.q_networks, MLP),
        "target_critic": (model.critic_target.q_networks, MLP),
    }
    if algorithm == "sac":
        return critics | {"actor": (model.actor, GAUSSIAN)}
    return critics | {"actor": (model.actor.mu, MLP), "target_actor": (model.actor_target.mu, MLP)}


def draws_after(seed):
    """The two noises that `train()` will draw after this seed."""
    torch.manual_seed(seed)
    return [torch.empty(BATCH, 1).normal_().numpy() for _ in range(2)]


def keep_dtype():
    """Its observations are cast to float32, which is the one thing taken out."""
    return mock.patch("stable_baselines3.common.policies.preprocess_obs", lambda obs, *_, **__: obs)


def train_once(model, batch, seed):
    rows = tensors(batch)
    ended, reward = rows.terminated[:, None].double(), rows.reward[:, None]
    samples = ReplayBufferSamples(rows.observation, rows.action / 2, rows.next_observation, ended, reward)
    model.replay_buffer.sample = lambda *_, **__: samples
    torch.manual_seed(seed)
    model.train(gradient_steps=1, batch_size=BATCH)


def against_stable_baselines(algorithm, updates=50, **changes):
    with precision("float64"), keep_dtype():
        model = getattr(stable_baselines3, algorithm.upper())(
            "MlpPolicy", gymnasium.make("Pendulum-v1"), buffer_size=1, seed=0, device="cpu"
        )
        model.set_logger(Logger(None, []))
        agent = getattr(fnrl, algorithm)(
            *PENDULUM, **preset(f"sb3-{algorithm}", *PENDULUM).settings | changes
        )
        update, networks = jax.jit(agent.update), _networks(model, algorithm)
        state = jax.jit(agent.init)(jax.random.key(0))._replace(
            **{role: testing.from_torch(*own) for role, own in networks.items()}
        )

        def batch(step):
            return batch_for(agent, *PENDULUM, BATCH, step, np.float64)

        def ours(step):
            nonlocal state
            first, second = draws_after(step)  # SAC draws for its actor first
            noise = Noise(second, first) if algorithm == "sac" else Noise(first, second)
            state, _ = update(state, batch(step), noise=noise)
            alpha = {"alpha": np.exp(state.log_alpha)} if algorithm == "sac" else {}
            return {role: getattr(state, role) for role in networks} | alpha

        def theirs(step):
            train_once(model, batch(step), step)
            alpha = {"alpha": model.log_ent_coef.exp()[0]} if algorithm == "sac" else {}
            return {role: testing.from_torch(*own) for role, own in networks.items()} | alpha

        return testing.compare_updates(ours, theirs, updates)
