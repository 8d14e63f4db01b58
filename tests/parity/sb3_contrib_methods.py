"""Runs sb3-contrib's own `train()` of TQC and CrossQ beside fnrl's, with its conventions as settings."""

import contextlib
from functools import partialmethod
from unittest import mock

import gymnasium
import jax
import numpy as np
import sb3_contrib
import torch
from stable_baselines3.common.logger import Logger

import fnrl
from fnrl import testing
from fnrl.algorithms.common.noise import Noise
from tests.batches import batch_for
from tests.parity.cases import PENDULUM
from tests.parity.pair import precision
from tests.parity.stable_baselines import BATCH, GAUSSIAN, MLP, draws_after, keep_dtype, train_once

HIDDEN = [32, 32]
SETTINGS = {
    # Its quantile levels are float32, so their number is one for which they are exact.
    "tqc": {"critics": 2, "critic_loss_weight": 0.5, "quantiles": 16},
    "crossq": {"alpha_loss_factor": "log_alpha"},
}


def _tqc_networks(model):
    return {
        "actor": testing.from_torch(model.actor, GAUSSIAN),
        "critic": testing.from_torch(model.critic.q_networks, MLP),
        "target_critic": testing.from_torch(model.critic_target.q_networks, MLP),
    }


def _renormalised(layers, head):
    """From `nn.Sequential(norm, linear, ReLU, norm, linear, ReLU, norm)` and the head's layers."""
    norms = {"input_norm": layers[0], "hidden_norm_0": layers[3], "hidden_norm_1": layers[6]}
    linears = {"hidden_0": [layers[1]], "hidden_1": [layers[4]], "head": head}
    torso = {name: {"scale": norm.scale, "bias": norm.bias} for name, norm in norms.items()}
    for name, parts in linears.items():
        torso[name] = {
            "kernel": torch.cat([part.weight for part in parts]).T,
            "bias": torch.cat([part.bias for part in parts]),
        }
    statistics = {
        name: {"mean": norm.ra_mean, "variance": norm.ra_var, "passes": norm.steps.int()}
        for name, norm in norms.items()
    }
    return jax.tree.map(lambda x: x.detach().numpy().copy(), {"torso": torso, "statistics": statistics})


def _crossq_networks(model):
    critics = [_renormalised(network, [network[7]]) for network in model.critic.q_networks]
    return {
        "actor": _renormalised(model.actor.latent_pi, [model.actor.mu, model.actor.log_std]),
        "critic": jax.tree.map(lambda *each: np.stack(each), *critics),
    }


def biased_variance():
    """CrossQ's authors use the biased batch variance, as fnrl does, and sb3-contrib the unbiased one."""
    return mock.patch.object(torch.Tensor, "var", partialmethod(torch.Tensor.var, correction=0))


def against_sb3_contrib(algorithm, updates=50, variance=biased_variance):
    kind, networks = {
        "tqc": (sb3_contrib.TQC, _tqc_networks),
        "crossq": (sb3_contrib.CrossQ, _crossq_networks),
    }[algorithm]
    sizes = {"net_arch": HIDDEN} | ({"n_quantiles": 16} if algorithm == "tqc" else {})
    with precision("float64"), keep_dtype(), (variance or contextlib.nullcontext)():
        env = gymnasium.make("Pendulum-v1")
        model = kind("MlpPolicy", env, buffer_size=1, seed=0, device="cpu", policy_kwargs=sizes)
        model.policy.double()  # the running statistics start as float32
        model.set_logger(Logger(None, []))
        agent = getattr(fnrl, algorithm)(*PENDULUM, hidden=HIDDEN, tanh_epsilon=1e-6, **SETTINGS[algorithm])
        state = jax.jit(agent.init)(jax.random.key(0))._replace(**networks(model))
        update = jax.jit(agent.update)

        def batch(step):
            return batch_for(agent, *PENDULUM, BATCH, step, np.float64)

        def ours(step):
            nonlocal state
            first, second = draws_after(step)
            noise = Noise(second, first) if algorithm == "tqc" else Noise(first, second)
            state, _ = update(state, batch(step), noise=noise)
            return {role: getattr(state, role) for role in networks(model)} | {
                "alpha": np.exp(state.log_alpha)
            }

        def theirs(step):
            train_once(model, batch(step), step)
            return networks(model) | {"alpha": model.log_ent_coef.exp()[0]}

        return testing.compare_updates(ours, theirs, updates)
