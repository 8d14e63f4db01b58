"""TD3+BC, ReBRAC and DrQ-v2."""

import copy

import torch
from torch import nn
from torch.nn import functional as F

from .parts import Optimizer, polyak, standardize, unit_action


def hidden_layers(inputs, widths, outputs):
    sizes = [inputs, *widths]
    layers = {f"hidden_{i}": nn.Linear(sizes[i], sizes[i + 1]) for i in range(len(widths))}
    return layers | {"head": nn.Linear(sizes[-1], outputs)}


class Net(nn.Module):
    """An MLP, after DrQ's trunk if it has `features`. The action joins after the trunk."""

    def __init__(self, s, inputs, outputs, action=0):
        super().__init__()
        layers = hidden_layers((s.image_features or inputs) + action, s.hidden, outputs)
        if s.image_features:
            layers["image_trunk_0"] = nn.Linear(inputs, s.image_features)
            layers["image_norm_0"] = nn.LayerNorm(s.image_features)
        self.layers, self.depth = nn.ModuleDict(layers), len(s.hidden)

    def forward(self, x, *action):
        if "image_trunk_0" in self.layers:
            x = self.layers["image_norm_0"](self.layers["image_trunk_0"](x)).tanh()
        x = torch.cat([x, *action], -1)
        for index in range(self.depth):
            x = self.layers[f"hidden_{index}"](x).relu()
        return self.layers["head"](x)


class Convolutions(nn.Module):
    def __init__(self, s, channels):
        super().__init__()
        sizes = [channels, *s.conv_channels]
        self.layers = nn.ModuleDict(
            {f"conv_{i}": nn.Conv2d(*sizes[i : i + 2], 3, 1 if i else 2) for i in range(len(sizes) - 1)}
        )

    def forward(self, pictures):
        x = pictures / 255.0 - 0.5
        for layer in self.layers.values():
            x = layer(x).relu()
        return x.permute(0, 2, 3, 1).flatten(1)


def each_q(critics, features, action):
    return torch.stack([critic(features, action).squeeze(-1) for critic in critics])


def n_steps(s, batch):
    """For `[window, B]` rows: the summed reward, the discount after it, and the row on which it stops."""
    rewards, discounts, stops = [], [], []
    for column in range(batch["reward"].shape[1]):
        total = 0
        for t in range(s.n_step):
            total = total + s.gamma**t * batch["reward"][t, column]
            if batch["terminated"][t, column] or batch["truncated"][t, column]:
                break
        rewards.append(total)
        discounts.append(0.0 if batch["terminated"][t, column] else s.gamma ** (t + 1))
        stops.append(t)
    return torch.stack(rewards), torch.tensor(discounts), (torch.tensor(stops), torch.arange(len(stops)))


class Learner:
    def __init__(self, s, inputs, action_space):
        self.s, self.space, self.updates, self.seen = s, action_space, 0, None
        size = action_space.shape[0]
        self.actor = Net(s, inputs, size)
        self.critics = nn.ModuleList(Net(s, inputs, 1, size) for _ in range(s.critics))
        self.target_critics = copy.deepcopy(self.critics)
        self.actor_optimizer = Optimizer(s, "actor", self.actor.parameters())
        self.critic_optimizer = Optimizer(s, "critic", self.critics.parameters())


class Cloner(Learner):
    """TD3+BC, and ReBRAC where its two weights are set. `weight` is prioritised replay's."""

    def __init__(self, s, observation_space, action_space):
        super().__init__(s, observation_space.shape[0], action_space)
        self.target_actor = copy.deepcopy(self.actor)

    def update(self, batch, target_noise, actor_noise, weight):
        s = self.s
        reward, discount, stop = n_steps(s, batch)
        actions = unit_action(self.space, batch["action"], reward.dtype)
        observation, following = batch["observation"][0], batch["next_observation"][stop]
        if s.normalize_observations:
            observation, following = standardize(observation, self.seen), standardize(following, self.seen)

        with torch.no_grad():
            noise = (s.target_noise * target_noise).clamp(-s.target_noise_clip, s.target_noise_clip)
            next_action = (self.target_actor(following).tanh() + noise).clamp(-1, 1)
            next_q = each_q(self.target_critics, following, next_action).amin(0)
            if s.critic_bc_weight is not None:
                goes_on = ~(batch["terminated"] | batch["truncated"])[stop]
                penalty = (next_action - actions[stop[0] + 1, stop[1]]).square().sum(-1)
                next_q = next_q - s.critic_bc_weight * penalty * goes_on
            target = reward + discount * next_q
        predictions = each_q(self.critics, observation, actions[0])
        error = F.huber_loss if s.huber_loss else F.mse_loss
        loss = sum((weight * error(q, target, reduction="none")).mean() for q in predictions)
        metrics = {"critic_loss": loss, "critic_grad_norm": self.critic_optimizer.step(loss, self.updates)}
        metrics["td_error"] = (predictions - target).abs().amax(0)

        if (self.updates + 1) % s.policy_delay == 0:
            action = self.actor(observation).tanh()
            q = each_q(self.critics, observation, action)
            q = q[0] if s.actor_q == "first" else q.amin(0)
            if s.bc_alpha is None:
                loss = -q.mean()
            elif s.actor_bc_weight is None:
                loss = -s.bc_alpha / q.abs().mean().detach() * q.mean() + F.mse_loss(action, actions[0])
            else:
                penalty = (action - actions[0]).square().sum(-1)
                loss = (s.actor_bc_weight * penalty - s.bc_alpha * q / q.abs().mean().detach()).mean()
            metrics |= {"actor_loss": loss, "actor_grad_norm": self.actor_optimizer.step(loss, self.updates)}
            polyak(self.target_actor, self.actor, s.tau)
            polyak(self.target_critics, self.critics, s.tau)
        self.updates += 1
        return metrics


class DrQv2(Learner):
    """For pictures of `[channels, height, width]`."""

    def __init__(self, s, observation_space, action_space):
        encoder = Convolutions(s, observation_space.shape[0])
        super().__init__(s, encoder(torch.zeros(1, *observation_space.shape)).shape[1], action_space)
        self.encoder = encoder
        self.encoder_optimizer = Optimizer(s, "critic", encoder.parameters())

    def shifted(self, pictures, offsets):
        height, width = pictures.shape[-2:]
        padded = F.pad(pictures.to(torch.get_default_dtype()), [self.s.random_shift] * 4, "replicate")
        return torch.stack(
            [x[:, i : i + height, j : j + width] for x, (i, j) in zip(padded, offsets, strict=True)]
        )

    def noisy_action(self, features, noise):
        s = self.s
        mix = min(self.updates / s.noise_decay_updates, 1)
        sigma = s.target_noise * ((1 - mix) + mix * s.noise_final_fraction)
        action = self.actor(features).tanh() + (sigma * noise).clamp(
            -s.target_noise_clip, s.target_noise_clip
        )
        return action - action.detach() + action.detach().clamp(-1, 1)

    def update(self, batch, target_noise, actor_noise, offsets):
        s = self.s
        reward, discount, stop = n_steps(s, batch)
        features = self.encoder(self.shifted(batch["observation"][0], offsets[0]))
        with torch.no_grad():
            following = self.encoder(self.shifted(batch["next_observation"][stop], offsets[1]))
            next_q = each_q(self.target_critics, following, self.noisy_action(following, target_noise))
            target = reward + discount * next_q.amin(0)

        def critic_loss(features):
            action = unit_action(self.space, batch["action"][0], reward.dtype)
            return sum(F.mse_loss(q, target) for q in each_q(self.critics, features, action))

        metrics = {"encoder_grad_norm": self.encoder_optimizer.step(critic_loss(features), self.updates)}
        features = features.detach()
        loss = critic_loss(features)
        metrics |= {"critic_loss": loss, "critic_grad_norm": self.critic_optimizer.step(loss, self.updates)}
        loss = -each_q(self.critics, features, self.noisy_action(features, actor_noise)).amin(0).mean()
        metrics |= {"actor_loss": loss, "actor_grad_norm": self.actor_optimizer.step(loss, self.updates)}
        polyak(self.target_critics, self.critics, s.tau)
        self.updates += 1
        return metrics
