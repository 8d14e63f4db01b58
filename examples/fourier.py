"""A part from outside the package: learned Fourier features (Li and Pathak, 2021) as TQC's critics.

fnrl train examples/fourier-pendulum.yaml
"""

import flax.linen as nn
import jax
import jax.numpy as jnp


class FourierCritic(nn.Module):
    outputs: int
    width: int = 64

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        # Small weights start as low frequencies, so the critic is slow to fit the noise in its targets.
        phase = 2 * jnp.pi * nn.Dense(self.width // 2, kernel_init=nn.initializers.normal(0.05))(x)
        x = jnp.concatenate([jnp.sin(phase), jnp.cos(phase), x], -1)
        return nn.Dense(self.outputs)(nn.relu(nn.Dense(self.width)(x)))


def critic(inputs: int, outputs: int, key: jax.Array) -> nn.Module:
    """fnrl asks for as many `outputs` as the critic's head needs: here, one for each quantile."""
    return FourierCritic(outputs)
