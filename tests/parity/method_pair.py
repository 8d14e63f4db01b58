"""Runs a named method in fnrl and in torch, from the same weights, batches, noise and dropout masks."""

import jax
import numpy as np
import torch

from fnrl import testing
from fnrl.algorithms.common.noise import Keys, NoiseAndKey
from fnrl.core.trees import take
from fnrl.networks.cpu_layers import kept_units
from tests.batches import batch_for
from tests.parity.pair import agent_and_settings, networks, tensors
from tests.parity.reference import methods


def weights(net, read=lambda parameter: parameter.data):
    """Views of a reference network's tensors, by fnrl's names."""

    def of(layer):
        own = {"kernel" if isinstance(layer, torch.nn.Linear) else "scale": read(layer.weight).t()}
        return own if getattr(layer, "bias", None) is None else own | {"bias": read(layer.bias)}

    return {name: of(layer) for name, layer in net.layers.items()}


def statistics(net):
    return {name: dict(layer.named_buffers()) for name, layer in net.layers.items() if list(layer.buffers())}


def members(params, nets):
    """fnrl's parameters and the reference network, for each of an ensemble."""
    if not isinstance(nets, list):
        return [(params, nets)]
    return [(take(params, index), net) for index, net in enumerate(nets)]


def by_layer(layers):
    """One vector for each layer. Alone, some biases and means next to batch norm are 0 but for rounding."""
    return {name: np.concatenate([np.ravel(own[key]) for key in sorted(own)]) for name, own in layers.items()}


def both_sides(params, nets, read=lambda parameter: parameter.data):
    pairs = members(params, nets)
    ours = [by_layer(own.get("torso", own)) for own, _ in pairs]
    return ours, [by_layer(weights(net, read)) for _, net in pairs]


class MethodPair:
    def __init__(self, case, dtype):
        self.case, self.dtype = case, dtype
        self.agent, self.s = agent_and_settings(case)
        self.state = jax.jit(self.agent.init)(jax.random.key(1))
        self.reference = methods.Method(self.s, case.observations, case.actions)
        for role, nets in networks(self.reference).items():
            for own, net in members(getattr(self.state, role), nets):
                jax.tree.map(torch.Tensor.copy_, weights(net), tensors(own.get("torso", own)))
        generator = np.random.default_rng(0)
        if self.s.normalize_observations:
            seen = generator.normal(1, 3, (40, 3)).astype(dtype)
            self.state = jax.jit(self.agent.observe)(self.state, seen)
            self.reference.seen = torch.tensor(seen)
        if self.s.normalize_rewards:
            rewards, dones = generator.normal(0.5, 1, (30, 4)).astype(dtype), generator.random((30, 4)) < 0.1
            returns, observe = np.zeros(4, dtype), jax.jit(self.agent.observe_rewards)
            for reward, done in zip(rewards, dones, strict=True):
                self.state, returns = observe(self.state, returns, reward, done)
            self.reference.divisor = methods.reward_divisor(self.s, *tensors((rewards, dones)))
        self._update = jax.jit(lambda s, b, k: (*self.agent.update(s, b, k), self.agent.draw_noise(k, b)))

    def drawn_from(self, key):
        """The masks and the subset that fnrl draws from its networks' key."""
        s, fold = self.s, jax.random.fold_in
        named = Keys.split(jax.random.split(key)[1])
        keys = {"stored": named.critic, "next": named.target, "actor": named.actor_q}
        drawn = {}
        for name, own in keys.items() if s.critic_dropout else ():
            drawn[name] = [
                [
                    kept_units(fold(critic, index), (self.case.batch_size, width), s.critic_dropout)
                    for index, width in enumerate(s.hidden)
                ]
                for critic in jax.random.split(own, s.critics)
            ]
        if s.target_q == "subset":
            drawn["subset"] = jax.random.permutation(named.subset, s.critics)[: s.subset_size]
        return tensors(drawn)

    def update(self, number):
        case = self.case
        batch = batch_for(self.agent, case.observations, case.actions, case.batch_size, number, self.dtype)
        self.state, ours, noise = self._update(self.state, batch, jax.random.key(number))
        noise, drawn = (
            (noise.noise, self.drawn_from(noise.key)) if isinstance(noise, NoiseAndKey) else (noise, {})
        )
        theirs = self.reference.update(tensors(batch._asdict()), *tensors(noise), drawn)
        return {key: ours[key] for key in theirs}, theirs

    def gradients(self, role):
        ours = testing.first_gradient(self.state, role, beta1=self.s.adam_beta1)
        return both_sides(ours, networks(self.reference)[role], lambda parameter: parameter.grad)

    def everything(self):
        """Parameters, targets, running statistics, optimiser moments and alpha, on each side."""
        sides = {}
        for role, nets in networks(self.reference).items():
            params = getattr(self.state, role)
            sides[role] = both_sides(params, nets)
            if role.startswith("target"):
                continue
            for index, (own, net) in enumerate(members(params, nets)):
                sides[f"{role} {index} statistics"] = (
                    by_layer(own.get("statistics", {})),
                    by_layer(statistics(net)),
                )
            adam = getattr(self.reference, f"{role}_optimizer").adam.state
            for moment, name in zip(
                testing.adam_moments(self.state, role), ("exp_avg", "exp_avg_sq"), strict=True
            ):
                sides[f"{role} {name}"] = both_sides(
                    moment, nets, lambda p, adam=adam, name=name: adam[p][name]
                )
        if self.state.log_alpha is not None:
            sides["alpha"] = np.exp(self.state.log_alpha), self.reference.log_alpha.exp()
        return tuple({name: both[side] for name, both in sides.items()} for side in (0, 1))
