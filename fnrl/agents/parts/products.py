"""A policy over an action's factors, which are independent given the observation; and a masked actor."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from fnrl.agents.parts.distributions import Distribution
from fnrl.agents.parts.windows import Windows
from fnrl.core.types import Array, Hyper, Key, Tree
from fnrl.networks.inputs import NetworkInputs, Step
from fnrl.networks.network import Network
from fnrl.spaces.actions import BoxActions, DiscreteActions
from fnrl.spaces.masks import allowed_entries
from fnrl.spaces.products import Actions, ProductActions, pieces


def policy_for(
    actions: Actions,
    for_box: Callable[[BoxActions], Distribution],
    for_choice: Callable[[DiscreteActions], Distribution],
) -> Distribution:
    if isinstance(actions, ProductActions):
        return _product(actions, [policy_for(factor, for_box, for_choice) for factor in actions.factors])
    return for_choice(actions) if isinstance(actions, DiscreteActions) else for_box(actions)


def _total(terms: Sequence[Array]) -> Array:
    return sum(terms[1:], terms[0])


def _product(actions: ProductActions, factors: Sequence[Distribution]) -> Distribution:
    """Outputs, noise and actions are the factors', end to end. Log-probabilities and entropies add up."""
    widths = [factor.outputs for factor in factors]

    def outputs_of(output: Tree) -> list[Tree]:
        if not isinstance(output, tuple):
            return pieces(output, widths)
        # PPO's pair, of which a choice reads only the logits.
        pairs = zip(pieces(output[0], widths), pieces(output[1], widths), strict=True)
        return [pair[0] if own.discrete else pair for own, pair in zip(actions.factors, pairs, strict=True)]

    def entries_of(vector: Array) -> list[Array]:
        return pieces(vector, actions.sizes)

    def each(name: str, *arguments: Sequence[Tree]) -> list[Tree]:
        return [getattr(factor, name)(*own) for factor, *own in zip(factors, *arguments, strict=True)]

    def joined(name: str, *arguments: Sequence[Tree]) -> Array:
        return jnp.concatenate(each(name, *arguments), -1)

    def noise(key: Key, batch: tuple[int, ...]) -> Array:
        keys = jax.random.split(key, len(factors))
        return joined("noise", list(keys), [batch] * len(factors))

    def sample(output: Tree, noise: Array, hyper: Hyper) -> tuple[Array, Array]:
        samples = each("sample", outputs_of(output), entries_of(noise), [hyper] * len(factors))
        return jnp.concatenate([action for action, _ in samples], -1), _total([own for _, own in samples])

    def bar(output: Tree, allowed: Array) -> Tree:
        if isinstance(output, tuple):
            return bar(output[0], allowed), output[1]
        return joined("bar", pieces(output, widths), entries_of(allowed))

    return Distribution(
        outputs=sum(widths),
        noise=noise,
        sample=sample,
        mode=lambda output: joined("mode", outputs_of(output)),
        uniform=lambda noise: joined("uniform", entries_of(noise)),
        perturb=lambda action, offset: joined("perturb", entries_of(action), entries_of(offset)),
        penalty=lambda output: _total(each("penalty", outputs_of(output))) / len(factors),
        log_prob=lambda output, executed: _total(
            each("log_prob", outputs_of(output), actions.split(executed))
        ),
        entropy=lambda output: _total(each("entropy", outputs_of(output))),
        bar=bar,
    )


def masked(actor: Network, policy: Distribution, actions: Actions, windows: Windows) -> Network:
    """`actor`, with a logit of `-inf` for each barred choice. So no loss, target or entropy has to know."""

    def barred(output: Tree, mask: Array | None) -> Tree:
        return output if mask is None else policy.bar(output, allowed_entries(mask, actions))

    def stored_mask(inputs: NetworkInputs) -> Array | None:
        return windows.trained(inputs.steps.features.action_mask)

    def step(params: Tree, memory: Array | None, step: Step, action: Array | None = None) -> Tree:
        memory, output = actor.step(params, memory, step, action)
        return memory, barred(output, step.features.action_mask)

    def train(params: Tree, inputs: NetworkInputs, mask: Array | None, key: Key | None) -> tuple[Array, Tree]:
        output, statistics = actor.train(params, inputs, mask, key)
        return barred(output, stored_mask(inputs)), statistics

    def now(
        params: Tree, inputs: NetworkInputs, action: Array | None = None, key: Key | None = None
    ) -> Array:
        return barred(actor.now(params, inputs, action, key), stored_mask(inputs))

    def following(
        params: Tree, inputs: NetworkInputs, action: Array | None = None, key: Key | None = None
    ) -> Array:
        return barred(actor.next(params, inputs, action, key), inputs.next_steps.features.action_mask)

    return actor._replace(step=step, train=train, now=now, next=following)
