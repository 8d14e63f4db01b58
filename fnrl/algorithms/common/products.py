"""A policy over an action's factors, which are independent given the observation; and a masked actor."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from fnrl.algorithms.common.distributions import Distribution
from fnrl.core.types import Array, Hyper, Key, Tree
from fnrl.networks.inputs import Encoded
from fnrl.networks.network import Network, Params, with_outputs
from fnrl.spaces.actions import BoxActions, DiscreteActions
from fnrl.spaces.masks import allowed_entries
from fnrl.spaces.products import Actions, Layout, ProductActions


def policy_for(
    actions: Actions,
    for_box: Callable[[BoxActions], Distribution],
    for_choice: Callable[[DiscreteActions], Distribution],
) -> Distribution:
    if isinstance(actions, ProductActions):
        return _product(actions, [policy_for(own.factor, for_box, for_choice) for own in actions.blocks])
    return for_choice(actions) if isinstance(actions, DiscreteActions) else for_box(actions)


def _total(terms: Sequence[Array]) -> Array:
    """Over the factors of all blocks."""
    return jnp.concatenate(list(terms), -1).sum(-1)


def _product(actions: ProductActions, blocks: Sequence[Distribution]) -> Distribution:
    """Outputs, noise and actions are the factors', end to end. Log-probabilities and entropies add up."""
    outputs = Layout(actions.blocks, [(block.outputs,) for block in blocks])
    entries = actions.encoded

    def outputs_of(output: Tree) -> list[Tree]:
        if not isinstance(output, tuple):
            return outputs.split(output)
        # PPO's pair, of which a choice reads only the logits.
        pairs = zip(*map(outputs.split, output), strict=True)
        return [
            pair[0] if own.factor.discrete else pair for own, pair in zip(actions.blocks, pairs, strict=True)
        ]

    def each(name: str, *arguments: Sequence[Tree]) -> list[Tree]:
        return [getattr(block, name)(*own) for block, *own in zip(blocks, *arguments, strict=True)]

    def noise(key: Key, batch: tuple[int, ...]) -> Array:
        shapes = [(*batch, len(block.members)) for block in actions.blocks]
        return entries.join(each("noise", list(jax.random.split(key, len(blocks))), shapes))

    def sample(output: Tree, noise: Array, hyper: Hyper) -> tuple[Array, Array]:
        samples = each("sample", outputs_of(output), entries.split(noise), [hyper] * len(blocks))
        return entries.join([action for action, _ in samples]), _total([own for _, own in samples])

    def mask(output: Tree, allowed: Array) -> Tree:
        if isinstance(output, tuple):
            return mask(output[0], allowed), output[1]
        return outputs.join(each("mask", outputs.split(output), entries.split(allowed)))

    return Distribution(
        outputs=outputs.size,
        noise=noise,
        sample=sample,
        mode=lambda output: entries.join(each("mode", outputs_of(output))),
        uniform=lambda noise: entries.join(each("uniform", entries.split(noise))),
        perturb=lambda action, offset: entries.join(
            each("perturb", entries.split(action), entries.split(offset))
        ),
        penalty=lambda output: _total(each("penalty", outputs_of(output))) / len(actions.factors),
        log_prob=lambda output, executed: _total(
            each("log_prob", outputs_of(output), actions.stack(executed))
        ),
        entropy=lambda output: _total(each("entropy", outputs_of(output))),
        kl=lambda p, q: _total(each("kl", outputs_of(p), outputs_of(q))),
        mask=mask,
    )


def masked(actor: Network, policy: Distribution, actions: Actions) -> Network:
    """`actor`, with a logit of `-inf` for each illegal action. So no loss, target or entropy has to know."""

    def only_legal(params: Params, features: Encoded, output: Tree) -> Tree:
        mask = features.action_mask
        return output if mask is None else policy.mask(output, allowed_entries(mask, actions))

    return with_outputs(actor, only_legal)
