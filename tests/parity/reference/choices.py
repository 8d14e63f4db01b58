"""Actions of several parts, action masks, and SAC over both. A space is a list of Box and Discrete parts."""

import copy
import math

import torch
from torch import nn
from torch.distributions import Categorical
from torch.nn import functional as F

from .parts import Net, Optimizer, action_size, hard_gumbel, polyak, tanh_gaussian, unit_action


def is_choice(part):
    return hasattr(part, "n")


def encoded(parts, actions, dtype):
    return torch.cat([unit_action(part, own, dtype) for part, own in zip(parts, actions, strict=True)], -1)


def with_masks(parts, outputs, mask):
    """Each part's output. An illegal logit is so low that its probability is exactly 0."""
    if mask is None:
        return outputs
    masks = iter(mask.split([int(part.n) for part in parts if is_choice(part)], -1))
    pairs = zip(parts, outputs, strict=True)
    return [own.masked_fill(next(masks) == 0, -1e30) if is_choice(part) else own for part, own in pairs]


class ChoosingSAC:
    """One Discrete part has a Q for each choice. Among several parts, a choice is a Gumbel-softmax sample."""

    def __init__(self, s, inputs, parts):
        self.s, self.parts, self.updates = s, parts, 0
        self.sizes = [action_size(part) for part in parts]
        self.widths = [action_size(part) * (1 if is_choice(part) else 2) for part in parts]
        self.lists = len(parts) == 1
        shape = {"outputs": self.sizes[0]} if self.lists else {"outputs": 1, "action": sum(self.sizes)}
        self.actor = Net(s, inputs, sum(self.widths))
        self.critics = nn.ModuleList(Net(s, inputs, critic=True, **shape) for _ in range(s.critics))
        self.target_critics = copy.deepcopy(self.critics)
        self.log_alpha = torch.tensor(math.log(s.alpha), requires_grad=True)
        self.actor_optimizer = Optimizer(s, "actor", self.actor.parameters())
        self.critic_optimizer = Optimizer(s, "critic", self.critics.parameters())
        self.alpha_optimizer = Optimizer(s, "alpha", [self.log_alpha])

    def soft_value(self, critics, observation, mask, noise):
        outputs = with_masks(self.parts, self.actor(observation).split(self.widths, -1), mask)
        actions, entropy = [], 0
        for part, output, own in zip(self.parts, outputs, noise.split(self.sizes, -1), strict=True):
            if is_choice(part):
                action, log_prob = hard_gumbel(output, own), -Categorical(logits=output).entropy()
            else:
                action, log_prob = tanh_gaussian(output, own)
            actions.append(action)
            entropy = entropy - log_prob
        q = torch.stack(
            [critic(observation, None if self.lists else torch.cat(actions, -1)) for critic in critics]
        )
        q = (q.amin(0) * outputs[0].softmax(-1)).sum(-1) if self.lists else q.amin(0)[:, 0]
        return q + self.log_alpha.exp().detach() * entropy, entropy

    def update(self, rows, target_noise, actor_noise):
        s, observation = self.s, rows["observation"]
        with torch.no_grad():
            value, _ = self.soft_value(
                self.target_critics, rows["following"], rows["next_mask"], target_noise
            )
            target = rows["reward"] + s.gamma * value * ~rows["terminated"]
        action = encoded(self.parts, rows["actions"], target.dtype)
        each = [
            (critic(observation) * action).sum(-1) if self.lists else critic(observation, action)[:, 0]
            for critic in self.critics
        ]
        loss = sum(F.mse_loss(q, target) for q in each)
        report = {"critic_loss": loss, "critic_grad_norm": self.critic_optimizer.step(loss, self.updates)}

        value, entropy = self.soft_value(self.critics, observation, rows["mask"], actor_noise)
        loss = -value.mean()
        report |= {"actor_loss": loss, "actor_grad_norm": self.actor_optimizer.step(loss, self.updates)}
        counts = rows["mask"].split([int(part.n) for part in self.parts if is_choice(part)], -1)
        wanted = sum(0.5 * own.sum(-1).to(loss.dtype).log().mean() for own in counts)
        wanted = wanted - sum(action_size(part) for part in self.parts if not is_choice(part))
        report["alpha_loss"] = self.log_alpha * (entropy.mean().detach() - wanted)
        self.alpha_optimizer.step(report["alpha_loss"], self.updates)
        polyak(self.target_critics, self.critics, s.tau)
        self.updates += 1
        return report
