"""Runs TD3+BC, ReBRAC, LAP or DrQ-v2 in fnrl and in torch, from the same weights, batches and draws."""

import jax
import numpy as np
import torch

from fnrl import testing
from fnrl.agents.transforms.augmentation import draw_offsets
from fnrl.core.trees import take
from tests.batches import batch_for
from tests.parity.method_pair import members
from tests.parity.pair import agent_and_settings, networks, tensors
from tests.parity.reference import data_and_pixels


def weights(net, read=lambda parameter: parameter.data):
    """Views of a reference network's tensors, with fnrl's names and axes."""

    def of(layer):
        weight = read(layer.weight)
        if weight.ndim == 1:
            return {"scale": weight, "bias": read(layer.bias)}
        return {
            "kernel": weight.t() if weight.ndim == 2 else weight.permute(2, 3, 1, 0),
            "bias": read(layer.bias),
        }

    return {name: of(layer) for name, layer in net.layers.items()}


class DataPair:
    def __init__(self, case, dtype):
        self.case, self.dtype = case, dtype
        self.agent, self.s = agent_and_settings(case)
        self.state = jax.jit(self.agent.init)(jax.random.key(1))
        kind = data_and_pixels.DrQv2 if self.s.shared_encoder else data_and_pixels.Cloner
        self.reference = kind(self.s, case.observations, case.actions)
        for role, nets in networks(self.reference).items():
            for own, net in members(self.state_of(role)[1], nets):
                jax.tree.map(torch.Tensor.copy_, weights(net), tensors(own))
        if self.s.normalize_observations:
            seen = np.random.default_rng(0).normal(1, 3, (40, 3)).astype(dtype)
            self.state = jax.jit(self.agent.observe)(self.state, seen)
            self.reference.seen = torch.tensor(seen)
        self._update = jax.jit(
            lambda s, b, k, w: (*self.agent.update(s, b, k, weight=w), self.agent.draw_noise(k, b))
        )

    def state_of(self, role):
        """A state in which the shared encoder is a network like any other, and that role's weights."""
        state = self.state
        if role == "encoder":
            encoder = state.auxiliary["shared_encoder"]["image_0"]
            return state._replace(
                critic=encoder, critic_optimizer=state.auxiliary["shared_encoder_optimizer"]
            ), encoder
        return state, getattr(state, role)

    def update(self, number):
        case, generator = self.case, np.random.default_rng(number)
        batch = batch_for(self.agent, case.observations, case.actions, case.batch_size, number, self.dtype)
        weight = generator.uniform(0.2, 1, case.batch_size).astype(self.dtype)
        if self.s.shared_encoder:
            now, then = generator.integers(0, 256, (2, *batch.observation.shape), np.uint8)
            batch, weight = batch._replace(observation=now, next_observation=then), None
        self.state, ours, noise = self._update(self.state, batch, jax.random.key(number), weight)
        last = weight
        if self.s.shared_encoder:
            noise, last = (
                noise.noise,
                draw_offsets(jax.random.split(noise.key)[0], case.batch_size, self.s.random_shift),
            )
        batch = batch if self.agent.window else take(batch, None)
        theirs = self.reference.update(tensors(batch._asdict()), *tensors((*noise, last)))
        return {key: ours[key] for key in theirs}, theirs

    def both_sides(self, params, role, read=lambda parameter: parameter.data):
        pairs = members(params, networks(self.reference)[role])
        return [own for own, _ in pairs], [weights(net, read) for _, net in pairs]

    def gradients(self, role):
        roles = [role, "encoder"] if role == "critic" and self.s.shared_encoder else [role]
        sides = [
            self.both_sides(testing.first_gradient(self.state_of(each)[0], role), each, lambda p: p.grad)
            for each in roles
        ]
        return tuple(zip(*sides, strict=True))

    def everything(self):
        """Parameters, targets and optimiser moments, on each side."""
        sides = {}
        for role in networks(self.reference):
            state, params = self.state_of(role)
            sides[role] = self.both_sides(params, role)
            if optimizer := getattr(self.reference, f"{role}_optimizer", None):
                moments = testing.adam_moments(state, role.replace("encoder", "critic"))
                for moment, name in zip(moments, ("exp_avg", "exp_avg_sq"), strict=True):
                    adam = optimizer.adam.state
                    sides[f"{role} {name}"] = self.both_sides(moment, role, lambda p, a=adam, n=name: a[p][n])
        return tuple({name: both[side] for name, both in sides.items()} for side in (0, 1))
