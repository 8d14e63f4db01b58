"""A network's first stage: images, encoder and recurrent cell. Attribute names are those of parameters."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from fnrl.core.trees import take, take_rows
from fnrl.core.types import Array
from fnrl.networks.cells import Cell
from fnrl.networks.config import NetworkConfig
from fnrl.networks.images import ImageEncoder
from fnrl.networks.inputs import Encoded, NetworkInputs, Step
from fnrl.networks.layers import Linear, activate, joined, layer_norm
from fnrl.networks.own_cell import OwnCell
from fnrl.settings.user_code import names_code


class FeatureLayers(nn.Module):
    config: NetworkConfig
    image_encoder: type[ImageEncoder]
    image_count: int
    memory_width: int
    action_layer: int | None  # None for a network that has no action input, and so ignores one
    burn_in: int
    dtype: DTypeLike | None = None

    def setup(self) -> None:
        config = self.config
        encoder = config.encoder if config.recurrent else ()
        inputs = range(self.image_count)
        self.image = [self.image_encoder(config, self.dtype) for _ in inputs if not config.shared_encoder]
        if config.image_features:
            self.image_trunk = [Linear(config.image_features, config.init, dtype=self.dtype) for _ in inputs]
            self.image_norm = [layer_norm() for _ in inputs]
        self.encoder = [Linear(width, config.init, dtype=self.dtype) for width in encoder]
        self.encoder_norm = [layer_norm() for _ in encoder if config.layer_norm]
        if config.recurrent:
            kind = config.memory, config.memory_size
            self.cell = OwnCell(*kind) if names_code(config.memory) else Cell(*kind, self.dtype)

    def __call__(
        self, memory: Array | None, step: Step, action: Array | None
    ) -> tuple[Array | None, Encoded]:
        """One step: the new recurrent state, and the features."""
        embedding = self._embed(step)
        if memory is not None:
            memory = self.cell(memory, self._encode(embedding, step.previous, action))
        return memory, self._features(memory, embedding, action, step.features.action_mask)

    def now(self, inputs: NetworkInputs, action: Array | None) -> Encoded:
        """At each trained step, for the stored action unless another is given."""
        if not self.config.recurrent:
            return self(None, inputs.steps, inputs.action if action is None else action)[1]
        trained = slice(self.burn_in, self.burn_in + len(inputs.next_steps.features.vector))
        embedding, before, after = self._history(inputs, trained)
        steps, stored = take((inputs.steps, inputs.action), trained)
        if action is not None and self._cell_reads_action:
            after = self.cell(before, self._encode(embedding, steps.previous, action))
        return self._features(
            after, embedding, stored if action is None else action, steps.features.action_mask
        )

    def next(self, inputs: NetworkInputs, action: Array | None) -> Encoded:
        """Where each trained step's target bootstraps."""
        if not self.config.recurrent:
            return self(None, inputs.next_steps, action)[1]
        _, _, after = self._history(inputs, slice(self.burn_in, None))
        return self(take_rows(after, inputs.bootstrap_row), inputs.next_steps, action)[1]

    def memories(self, inputs: NetworkInputs) -> tuple[Array, Array]:
        return self._history(inputs, slice(self.burn_in, None))[1:]

    def _history(self, inputs: NetworkInputs, rows: slice) -> tuple[Array, Array, Array]:
        """For `rows`, which start after the burn-in: the embedding, and the memory before and after each."""

        def unroll(memory: Array, rows: slice) -> tuple[Array, Array, Array]:
            steps, action, first = take((inputs.steps, inputs.action, inputs.first), rows)
            embedding = self._embed(steps)
            encoded = self._encode(embedding, steps.previous, action)
            return embedding, first, self.cell.unroll(memory, encoded, first)

        vector = inputs.steps.features.vector
        start = (
            jnp.zeros((vector.shape[1], self.memory_width), vector.dtype)
            if inputs.memory is None
            else inputs.memory[0]
        )
        if self.burn_in:
            _, _, warmed = unroll(start, slice(self.burn_in))
            start = jax.lax.stop_gradient(warmed[-1])
        embedding, first, after = unroll(start, rows)
        before = jnp.where(first[..., None], 0, jnp.concatenate([start[None], after[:-1]]))
        return embedding, before, after

    def _embed(self, step: Step) -> Array:
        vector, images, _ = step.features
        return joined(vector, *(self._embed_image(index, image) for index, image in enumerate(images)))

    def _embed_image(self, index: int, image: Array) -> Array:
        x = image if self.config.shared_encoder else self.image[index](image)  # that one has encoded it
        return (
            jnp.tanh(self.image_norm[index](self.image_trunk[index](x))) if self.config.image_features else x
        )

    def _encode(self, embedding: Array, previous: Array | None, action: Array | None) -> Array:
        x = joined(embedding, previous)
        for index, layer in enumerate(self.encoder):
            x = layer(joined(x, action if index == self.action_layer else None))
            if self.config.layer_norm:
                x = self.encoder_norm[index](x)
            if self.config.encoder_activation or index < len(self.encoder) - 1:
                x = activate(self.config.activation, x)
        return x

    def _features(
        self, memory: Array | None, embedding: Array, action: Array | None, action_mask: Array | None
    ) -> Encoded:
        x = embedding
        if memory is not None:
            x = joined(memory[..., : self.config.memory_size], embedding if self.config.bypass else None)
        return Encoded(
            x, None if self.action_layer is None or self._cell_reads_action else action, action_mask
        )

    @property
    def _cell_reads_action(self) -> bool:
        return self.action_layer is not None and self.action_layer < len(self.encoder)
