"""SAC and TD3 with the parts of the named methods, for Box actions."""

import copy
import math

import torch
from torch import nn
from torch.distributions import Normal
from torch.nn import functional as F

from .parts import Optimizer, polyak
from .single import ActorCritic
from .torsos import KINDS


class Scalar:
    def __init__(self, s):
        self.s, self.outputs = s, 1

    def q(self, output):
        return output.squeeze(-1)

    def target(self, outputs, reward, discount, bonus):
        each = self.q(outputs)
        return reward + discount * ((each.mean(0) if self.s.target_q == "mean" else each.amin(0)) + bonus)

    def loss(self, output, target):
        return F.mse_loss(self.q(output), target)


class Quantiles:
    def __init__(self, s):
        self.s, self.outputs = s, s.quantiles

    def q(self, output):
        return output.mean(-1)

    def target(self, outputs, reward, discount, bonus):
        pool = outputs.permute(1, 0, 2).flatten(1).sort().values
        kept = pool[:, : len(outputs) * (self.outputs - self.s.dropped_quantiles)]
        return reward[:, None] + discount[:, None] * (kept + bonus[:, None])

    def loss(self, output, target):
        total = 0
        for m in range(self.outputs):
            predicted = output[:, m, None].expand_as(target)
            side = ((m + 0.5) / self.outputs - (target < predicted).to(target.dtype)).abs()
            total = total + (side * F.huber_loss(predicted, target, reduction="none")).mean()
        return total / self.outputs


class Categorical:
    def __init__(self, s):
        self.s, self.outputs = s, s.atoms
        self.support = torch.linspace(s.value_min, s.value_max, s.atoms)

    def q(self, output):
        return (output.softmax(-1) * self.support).sum(-1)

    def target(self, outputs, reward, discount, bonus):
        s, each = self.s, outputs.softmax(-1)
        if s.target_q == "mean":
            mass = each.mean(0)
        else:
            mass = each[self.q(outputs).argmin(0), torch.arange(len(reward))]
        atoms = reward[:, None] + discount[:, None] * (self.support + bonus[:, None])
        b = (
            (atoms.clamp(s.value_min, s.value_max) - s.value_min)
            / (s.value_max - s.value_min)
            * (s.atoms - 1)
        )
        lower = b.floor().long()
        upper = (lower + 1).clamp(max=s.atoms - 1)
        projected = torch.zeros_like(mass).scatter_add(1, lower, mass * (1 - b.frac()))
        return projected.scatter_add(1, upper, mass * b.frac())

    def loss(self, output, target):
        return F.cross_entropy(output, target)


def reward_divisor(s, rewards, dones):
    """After `[steps, envs]` of rewards."""
    returns, seen = torch.zeros_like(rewards[0]), []
    for reward, done in zip(rewards, dones, strict=True):
        returns = s.gamma * ~done * returns + reward
        seen.append(returns)
    seen = torch.cat(seen)
    spread = (seen.var(correction=0) + 1e-8).sqrt()
    return spread if s.return_bound is None else torch.maximum(spread, seen.abs().max() / s.return_bound)


class Method(ActorCritic):
    """`drawn` holds an update's other random numbers: dropout masks by pass and critic, and the subset."""

    def __init__(self, s, observation_space, action_space):
        self.s, self.space, self.updates, self.seen, self.divisor = s, action_space, 0, None, 1.0
        self.soft = hasattr(s, "alpha")
        inputs, size = observation_space.shape[0], action_space.shape[0]
        self.head = {"scalar": Scalar, "quantile": Quantiles, "categorical": Categorical}[s.critic_head](s)
        self.actor = KINDS[s.torso](s, s.hidden, inputs, size * (1 + self.soft), critic=False)
        kind, widths = KINDS[s.critic_torso or s.torso], s.critic_hidden or s.hidden
        self.joint = "batch" in (s.critic_torso or s.torso)
        self.critics = nn.ModuleList(
            kind(s, widths, inputs + size, self.head.outputs, critic=True) for _ in range(s.critics)
        )
        if s.target_critic:
            self.target_critics = copy.deepcopy(self.critics)
        if not self.soft and s.target_actor:
            self.target_actor = copy.deepcopy(self.actor)
        self.actor_optimizer = Optimizer(s, "actor", self.actor.parameters())
        self.critic_optimizer = Optimizer(s, "critic", self.critics.parameters())
        if self.soft:
            self.log_alpha = torch.tensor(math.log(s.alpha), requires_grad=True)
            self.alpha_optimizer = Optimizer(s, "alpha", [self.log_alpha])
            self.target_entropy = size * s.target_entropy_per_dimension

    def sample(self, output, noise):
        s = self.s
        mean, log_std = output.chunk(2, -1)
        if s.soft_log_std:
            log_std = s.log_std_min + (s.log_std_max - s.log_std_min) * 0.5 * (1 + log_std.tanh())
        else:
            log_std = log_std.clamp(s.log_std_min, s.log_std_max)
        raw = mean + log_std.exp() * noise
        # The density of the noise: `raw - mean` would lose its digits when the deviation is tiny.
        log_prob = Normal(0, 1).log_prob(noise) - log_std
        # tanh's slope is 1 / cosh². torch's TanhTransform is off by 2e-9 beyond -10, where softplus is cut.
        log_prob = log_prob + 2 * (torch.logaddexp(raw, -raw) - math.log(2))
        return raw.tanh(), log_prob.sum(-1)

    def ask(self, critics, observation, action, masks):
        x = torch.cat([observation, action], 1)
        return torch.stack([critic(x, masks and masks[k]) for k, critic in enumerate(critics)])

    @torch.no_grad()
    def next_action(self, following, noise):
        """The action, and its entropy bonus."""
        s = self.s
        output = getattr(self, "target_actor", self.actor).eval()(following)
        if self.soft:
            action, log_prob = self.sample(output, noise)
            return action, -self.log_alpha.exp() * log_prob
        smoothing = (s.target_noise * noise).clamp(-s.target_noise_clip, s.target_noise_clip)
        return (output.tanh() + smoothing).clamp(-1, 1), torch.zeros(len(output))

    def step_critics(self, rows, noise, drawn):
        observation, action, reward, following, discount = rows
        next_action, bonus = self.next_action(following, noise)
        targets = getattr(self, "target_critics", self.critics)
        if self.joint:
            both = torch.cat([observation, following]), torch.cat([action, next_action])
            predicted, ahead = self.ask(self.critics.train(), *both, None).chunk(2, 1)
            if targets is not self.critics:
                ahead = self.ask(targets.train(), *both, None).chunk(2, 1)[1]
        else:
            predicted = self.ask(self.critics, observation, action, drawn.get("stored"))
            ahead = self.ask(targets, following, next_action, drawn.get("next"))
        ahead = ahead.detach()[drawn.get("subset", slice(None))]
        target = self.head.target(ahead, reward / self.divisor, discount, bonus)
        loss = self.s.critic_loss_weight * sum(self.head.loss(output, target) for output in predicted)
        norm = self.critic_optimizer.step(loss, self.updates)
        for critic in self.critics if self.s.unit_weights else ():
            critic.normalize_weights()
        return {"critic_loss": loss, "critic_grad_norm": norm, "q": self.head.q(predicted).mean()}

    def step_actor(self, observation, noise, drawn):
        s = self.s
        if (self.updates + 1) % s.policy_delay:
            return {}
        tick = self.updates // s.policy_delay if s.lr_schedule_counts == "own_steps" else self.updates
        output = self.actor.train()(observation)
        action, log_prob = self.sample(output, noise) if self.soft else (output.tanh(), None)
        each = self.head.q(self.ask(self.critics.eval(), observation, action, drawn.get("actor")))
        loss = -{"min": each.amin(0), "mean": each.mean(0), "first": each[0]}[s.actor_q].mean()
        if self.soft:
            loss = loss + self.log_alpha.exp().detach() * log_prob.mean()
        report = {"actor_loss": loss, "actor_grad_norm": self.actor_optimizer.step(loss, tick)}
        if s.unit_weights:
            self.actor.normalize_weights()
        if self.soft:
            report["entropy"] = -log_prob.mean().detach()
            factor = self.log_alpha.exp() if s.alpha_loss_factor == "alpha" else self.log_alpha
            self.alpha_optimizer.step(factor * (report["entropy"] - self.target_entropy), tick)
        return report

    def update(self, batch, target_noise, actor_noise, drawn):
        s, rows = self.s, self.read(batch)
        report = self.step_actor(rows[0], actor_noise, drawn) if s.actor_first else {}
        report |= self.step_critics(rows, target_noise, drawn)
        if not s.actor_first:
            report |= self.step_actor(rows[0], actor_noise, drawn)
        self.updates += 1
        if self.updates % (s.target_every or (1 if self.soft else s.policy_delay)) == 0:
            for name in ("actor", "critics"):
                if hasattr(self, f"target_{name}"):
                    polyak(getattr(self, f"target_{name}"), getattr(self, name), s.tau)
        return report
