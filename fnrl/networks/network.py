"""A network is encoder, memory, hidden layers and head, behind pure functions."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fnrl.core.trees import take
from fnrl.core.types import Array, Features, Key, Tree
from fnrl.errors import ConfigError
from fnrl.networks.cells import Cell, memory_width
from fnrl.networks.config import NetworkConfig
from fnrl.networks.custom import custom_layers
from fnrl.networks.layers import ImageEncoder, Linear, activate, layer_norm
from fnrl.tuning import cpu_kernels

_NARROW = 32  # features


class Inputs(NamedTuple):
    """`previous` is the previous action and reward, as far as the memory reads them."""

    features: Features
    previous: Array | None = None


class View(NamedTuple):
    """Stored steps as one network sees them: `[B]` rows, or `[T, B]` with memory."""

    inputs: Inputs
    next_inputs: Inputs
    action: Array | None = None
    first: Array | None = None


class Network(NamedTuple):
    """`step` acts. `now` and `next` train, and leave out the rows of the burn-in.

    `now(params, view, action)` gives the output at each stored observation, and `next` at each true
    next observation. The memory's history always holds the stored actions: another `action` is
    scored as a one-step branch from that history, and is never written into it.
    """

    init: Callable[[Key], Tree]
    step: Callable[..., tuple[Array | None, Array]]
    now: Callable[..., Array]
    next: Callable[..., Array]


def _join(*parts: Array | None) -> Array:
    return jnp.concatenate([part for part in parts if part is not None], -1)


class _Layers(nn.Module):
    """With no `outputs` it has no head, and gives what a head would read."""

    config: NetworkConfig
    outputs: int | None
    head_gain: float
    image_count: int
    action_layer: int
    burn_in: int
    dtype: Any = None

    def setup(self) -> None:
        config = self.config
        encoder = config.encoder if config.recurrent else ()
        self.image = [ImageEncoder(config.conv_channels, self.dtype) for _ in range(self.image_count)]
        self.encoder = [Linear(width, config.init, dtype=self.dtype) for width in encoder]
        self.encoder_norm = [layer_norm() for _ in encoder if config.layer_norm]
        self.hidden = [Linear(width, config.init, dtype=self.dtype) for width in config.hidden]
        self.hidden_norm = [layer_norm() for _ in config.hidden if config.layer_norm]
        self.head = Linear(self.outputs, config.init, self.head_gain) if self.outputs else _join
        if config.recurrent:
            self.cell = Cell(config.memory, config.memory_size, self.dtype)

    def __call__(self, memory: Any, inputs: Inputs, action: Array | None = None) -> tuple[Any, Array]:
        seen = self._see(inputs)
        if self.config.recurrent:
            memory = self.cell(memory, self._encode(seen, inputs.previous, action))
        return memory, self._read(memory, seen, action)

    def now(self, view: View, action: Array | None = None) -> Array:
        if not self.config.recurrent:
            return self(None, view.inputs, view.action if action is None else action)[1]
        seen, before, after = self._history(view)
        inputs, stored = take((view.inputs, view.action), slice(self.burn_in, None))
        if action is not None and self.action_layer < len(self.encoder):
            after = self.cell(before, self._encode(seen, inputs.previous, action))
        return self._read(after, seen, stored if action is None else action)

    def next(self, view: View, action: Array | None = None) -> Array:
        if not self.config.recurrent:
            return self(None, view.next_inputs, action)[1]
        _, _, after = self._history(view)
        return self(after, take(view.next_inputs, slice(self.burn_in, None)), action)[1]

    def _history(self, view: View) -> tuple[Array, Array, Array]:
        """For each row after the burn-in: its features, and the memory before and after it."""

        def unroll(memory: Array, rows: slice) -> tuple[Array, Array, Array]:
            inputs, action, first = take((view.inputs, view.action, view.first), rows)
            seen = self._see(inputs)
            return seen, first, self.cell.unroll(memory, self._encode(seen, inputs.previous, action), first)

        vector = view.inputs.features.vector
        width = memory_width(self.config.memory, self.config.memory_size)
        start = jnp.zeros((vector.shape[1], width), vector.dtype)
        if self.burn_in:
            start = jax.lax.stop_gradient(unroll(start, slice(self.burn_in))[2][-1])
        seen, first, after = unroll(start, slice(self.burn_in, None))
        return seen, jnp.where(first[..., None], 0, jnp.concatenate([start[None], after[:-1]])), after

    def _see(self, inputs: Inputs) -> Array:
        vector, images = inputs.features
        return _join(vector, *(encode(image) for encode, image in zip(self.image, images, strict=True)))

    def _encode(self, seen: Array, previous: Array | None, action: Array | None) -> Array:
        x = _join(seen, previous)
        for index, layer in enumerate(self.encoder):
            x = layer(_join(x, action if index == self.action_layer else None))
            x = self.encoder_norm[index](x) if self.config.layer_norm else x
            if self.config.encoder_activation or index < len(self.encoder) - 1:
                x = activate(self.config.activation, x)
        return x

    def _read(self, memory: Array | None, seen: Array, action: Array | None) -> Array:
        x = seen
        if memory is not None:
            x = _join(memory[..., : self.config.memory_size], seen if self.config.bypass else None)
        joins_at = self.action_layer - len(self.encoder)
        for index, layer in enumerate(self.hidden):
            x = layer(_join(x, action if index == joins_at else None))
            x = self.hidden_norm[index](x) if self.config.layer_norm else x
            x = activate(self.config.activation, x)
        return self.head(_join(x, action if joins_at == len(self.hidden) else None))


def initial_memory(config: NetworkConfig, batch: tuple[int, ...], dtype: Any) -> Array | None:
    if not config.recurrent:
        return None
    return jnp.zeros((*batch, memory_width(config.memory, config.memory_size)), dtype)


def make_network(
    config: NetworkConfig,
    role: str,
    inputs: Inputs,
    outputs: int,
    *,
    action_size: int = 0,
    burn_in: int = 0,
) -> Network:
    """The `actor` or a `critic` for `inputs`, which holds the shapes of one row."""
    custom = getattr(config, role)
    config = config.for_critic() if role == "critic" else config
    config = config.model_copy(update={"hidden": ()}) if custom else config
    encoder_depth = len(config.encoder) if config.recurrent else 0
    action_layer = encoder_depth if config.action_layer is None else config.action_layer
    if action_size and action_layer > encoder_depth + len(config.hidden):
        raise ConfigError(
            f"`network.action_layer` should be at most {encoder_depth + len(config.hidden)}, "
            f"the critic's head, but is {action_layer}"
        )
    head_gain, images = 0.01 if role == "actor" else 1.0, len(inputs.features.images)
    acting = _Layers(config, None if custom else outputs, head_gain, images, action_layer, burn_in)
    learning = acting.clone(dtype=jnp.bfloat16) if config.compute_dtype == "bfloat16" else acting

    def first_call(key: Key) -> tuple[Any, Tree]:
        dtype = inputs.features.vector.dtype
        zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), inputs)
        action = jnp.zeros(action_size, dtype) if action_size else None
        return acting.init_with_output(key, initial_memory(config, (), dtype), zeros, action)

    if custom:
        width = jax.eval_shape(lambda: first_call(jax.random.key(0))[0][1]).shape[-1]
        init_custom, apply_custom = custom_layers(custom, f"network.{role}", width, outputs)

    def init(key: Key) -> Tree:
        params = first_call(key)[1].get("params", {})
        return params | {"custom": init_custom(jax.random.fold_in(key, 1))} if custom else params

    def pure(layers: nn.Module, method: str) -> Callable[..., Any]:
        def apply(params: Tree, *arguments: Any) -> Any:
            with _precision(config.matmul_precision):
                result: Any = layers.apply({"params": params}, *arguments, method=method)
                if custom and method == "__call__":
                    return result[0], apply_custom(params["custom"], result[1])
                return apply_custom(params["custom"], result) if custom else result

        return apply

    return Network(init, pure(acting, "__call__"), pure(learning, "now"), pure(learning, "next"))


def _precision(name: str) -> Any:
    """By default, the caller's own JAX setting holds."""
    return contextlib.nullcontext() if name == "default" else jax.default_matmul_precision(name)


def ensemble(network: Network, count: int) -> Network:
    """`count` copies, as a leading axis of the parameters and of every output."""

    def each(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda params, *arguments: jax.vmap(lambda own: function(own, *arguments))(params)

    def each_on_view(function: Callable[..., Array]) -> Callable[..., Array]:
        """On CPU, copying narrow inputs costs less than transposing one wide first layer's result."""

        def apply(params: Tree, view: View, action: Array | None = None) -> Array:
            vector, images = view.inputs.features
            if images or vector.shape[-1] > _NARROW or not cpu_kernels.are_faster(vector):
                return each(function)(params, view, action)
            members = len(jax.tree.leaves(params)[0])  # TD3's actor asks only the first
            copies = jax.tree.map(lambda x: jnp.broadcast_to(x, (members, *x.shape)), (view, action))
            return jax.vmap(function)(params, *copies)

        return apply

    def init(key: Key) -> Tree:
        return jax.vmap(network.init)(jax.random.split(key, count))

    return Network(init, each(network.step), each_on_view(network.now), each_on_view(network.next))
