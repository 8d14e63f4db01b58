"""What a user might plug in."""

import flax.linen as nn
import jax.numpy as jnp
from flax import nnx


class Residual(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(6)(x)
        return nn.Dense(self.outputs)(x + nn.gelu(nn.Dense(6)(nn.LayerNorm()(x)), approximate=False))


def linen(inputs, outputs, key):
    return Residual(outputs)


def with_nnx(inputs, outputs, key):
    rngs = nnx.Rngs(key)
    return nnx.Sequential(nnx.Linear(inputs, 5, rngs=rngs), nnx.gelu, nnx.Linear(5, outputs, rngs=rngs))


def batch_norm(inputs, outputs, key):
    return nn.Sequential([nn.BatchNorm(use_running_average=False), nn.Dense(outputs)])


def nnx_dropout(inputs, outputs, key):
    rngs = nnx.Rngs(key)
    return nnx.Sequential(nnx.Linear(inputs, outputs, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))


def too_wide(inputs, outputs, key):
    return nn.Dense(outputs + 1)


def small_q(terms):
    size = terms.mean(jnp.square(terms.q))
    return terms.loss + terms.hyper["weight"] * size, {"size": size}


def cloning(terms):
    gap = terms.mean(jnp.square(terms.action - terms.stored_action).sum(-1))
    return terms.loss + terms.hyper["weight"] * gap, {"gap": gap}
